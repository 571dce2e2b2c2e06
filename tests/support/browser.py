"""A real Chromium that can reach nothing but what a test hands it."""

import os
from contextlib import contextmanager

from support.needs import need


@contextmanager
def offline_page(**options):
    chromium = os.environ.get("NC2ZARR_TEST_CHROMIUM")
    need(chromium, "needs the browser of .ci/services/browser.sh")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        try:
            yield browser.new_page(offline=True, **options)
        finally:
            browser.close()
