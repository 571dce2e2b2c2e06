"""Real files, held against their stores by `verify`. CI also runs the corpus's own checks."""

import pytest
from support.command import run
from support.needs import SHARED, need, slow

FILES = sorted((SHARED / "corpus").glob("*.nc"))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("path", FILES or [None], ids=lambda path: path and path.stem)
def test_a_real_file_verifies_in_full_and_after_a_rechunk(path, version):
    need(path, "the corpus in ../shared is not there")
    slow()
    run("convert", path, "out.zarr", "--zarr-format", version)
    run("verify", "out.zarr", path)
    run("rechunk", "out.zarr", "other.zarr", "--zarr-format", 5 - version, "--access", "timeseries")
    run("verify", "other.zarr", path)
