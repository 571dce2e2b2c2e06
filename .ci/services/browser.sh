# Chromium, for the tests of the HTML report. Playwright starts and stops it.
if ! command -v chromium >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        chromium fonts-dejavu-core >/dev/null
fi
export NC2ZARR_TEST_CHROMIUM="$(command -v chromium)"
