import netCDF4
import numpy as np
import pytest
import xarray
from support.command import refusal, run, run_json

SMALL = ["--grid", "8x16", "--levels", "3"]


def test_the_default_sample_looks_like_weather(tmp_path):
    report = run_json("sample", tmp_path / "new" / "a.nc")
    data = xarray.load_dataset(tmp_path / "new" / "a.nc")
    assert report["dims"] == dict(data.sizes) == {"time": 48, "level": 13, "lat": 32, "lon": 64}
    assert report["nbytes"] == sum(data[name].nbytes for name in "tuv")
    assert 1.2 < report["nbytes"] / report["file_bytes"] < 2
    assert data.time[0] == np.datetime64("2018-01-01")
    surface = data.t.sel(level=1000)
    assert surface.sel(lat=0, method="nearest").mean() > surface.isel(lat=-1).mean() + 30
    assert 180 < data.t.min() < data.t.max() < 330
    assert 0 < abs(data.u.diff("time")).mean() < data.u.std() / 5


@pytest.mark.parametrize(
    ("storage", "format", "dtype", "chunks"),
    [
        ("plain", "NETCDF4", "f4", "contiguous"),
        ("classic", "NETCDF3_64BIT_OFFSET", "f4", None),
        ("packed", "NETCDF3_64BIT_OFFSET", "i2", None),
    ],
)
def test_every_storage_holds_the_same_weather(tmp_path, storage, format, dtype, chunks):
    run("sample", tmp_path / "a.nc", *SMALL)
    run("sample", tmp_path / "b.nc", *SMALL, "--storage", storage)
    with netCDF4.Dataset(tmp_path / "a.nc") as deflated, netCDF4.Dataset(tmp_path / "b.nc") as file:
        assert deflated["t"].filters()["zlib"]
        assert (file.file_format, file["t"].dtype, file["t"].chunking()) == (format, dtype, chunks)
        for name in "tuv":
            np.testing.assert_allclose(file[name][:].filled(), deflated[name][:], atol=0.003)


def test_samples_with_other_starts_continue_each_other(tmp_path):
    run("sample", tmp_path / "both.nc", *SMALL, "--start", "2020-02-28")
    run(
        "sample",
        tmp_path / "last.nc",
        *SMALL,
        "--start",
        "2020-02-29",
        "--days",
        1,
        "--step-hours",
        6,
        "--variables",
        "v",
    )
    both, last = (xarray.load_dataset(tmp_path / name) for name in ("both.nc", "last.nc"))
    xarray.testing.assert_allclose(last, both[["v"]].isel(time=slice(24, None, 6)), atol=1e-4)


def test_a_size_sets_the_steps_and_an_odd_grid_has_the_poles(tmp_path):
    report = run_json("sample", tmp_path / "a.nc", "--size", "1MB", "--grid", "19x36")
    assert report["nbytes"] == pytest.approx(1e6, rel=0.06)
    assert xarray.load_dataset(tmp_path / "a.nc").lat[[0, -1]].values.tolist() == [90, -90]


def test_only_a_sample_is_ever_replaced(tmp_path):
    path, own = tmp_path / "a.nc", tmp_path / "own.nc"
    run("sample", path, *SMALL)
    assert "--overwrite" in refusal("sample", path)
    assert run_json("sample", path, *SMALL, "--days", 1, "--overwrite")["dims"]["time"] == 24
    own.write_text("precious")
    assert "not a sample" in refusal("sample", own, "--overwrite")
    assert own.read_text() == "precious"
    assert sorted(tmp_path.iterdir()) == [path, own]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--grid", "64"], "like 64x128"),
        (["--grid", "99999x99999"], "limit"),
        (["--start", "2018-02-30"], "not a date"),
        (["--start", "9999-12-31"], "year 9999"),
        (["--variables", "q"], "t, u, v"),
        (["--days", "1", "--size", "1MB"], "Give one of them"),
        (["--size", "900PB"], "free"),
    ],
)
def test_bad_wishes_are_refused(tmp_path, flags, words):
    assert words in refusal("sample", tmp_path / "a.nc", *flags)
    assert not list(tmp_path.iterdir())
