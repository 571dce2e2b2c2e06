# Readers that we did not write: Debian's ncdump and GDAL, a recent ncdump, and zarr-python 2.
if ! command -v ncdump >/dev/null || ! command -v gdalmdiminfo >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        netcdf-bin gdal-bin >/dev/null
fi
micromamba create --yes --quiet --prefix "$WORK/netcdf" -c conda-forge 'libnetcdf=4.10' >/dev/null
export NC2ZARR_TEST_NCDUMP=$WORK/netcdf/bin/ncdump

python3 -m venv "$WORK/zarr2"
"$WORK/zarr2/bin/pip" install --quiet 'zarr>=2.18.7,<3'
export NC2ZARR_TEST_ZARR2_PYTHON=$WORK/zarr2/bin/python
