import numpy as np
import pytest
import zarr
from support.command import refusal, run, run_json
from support.files import write_netcdf, write_weather
from support.stores import objects

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_a_netcdf_file():
    write_weather("in.nc", zlib=True, chunksizes=(1, 6, 8))
    described = run_json("info", "in.nc")
    t = described["variables"]["t"]
    assert (described["kind"], t["shape"], t["chunks"]) == ("netcdf", [12, 6, 8], [1, 6, 8])
    assert t["codec"] == "shuffle+deflate"
    assert "time=12, lat=6, lon=8" in run("info", "in.nc").stdout


def test_our_own_store():
    source = write_weather("in.nc")
    run(
        "convert",
        source,
        "out.zarr",
        "--chunks",
        "time=2",
        "--shards",
        "time=6",
        "--codec",
        "small",
    )
    described = run_json("info", "out.zarr")
    t = described["variables"]["t"]
    assert (t["chunks"][0], t["shards"][0], t["codec"], t["files"]) == (2, 6, "blosc-zstd:3", 2)
    assert t["stored_bytes"] == sum(path.stat().st_size for path in objects("out.zarr", "t"))
    assert (described["sources"], described["warnings"]) == ([str(source.resolve())], [])


@pytest.mark.parametrize("version", [2, 3])
def test_what_is_amiss_in_another_tool_s_store(version):
    group = zarr.open_group("other.zarr", mode="w", zarr_format=version)
    group.create_array("tiny", shape=(1000, 10), chunks=(1, 10), dtype="f4")
    group.create_array("huge", shape=(2**30,), chunks=(2**29,), dtype="f8")
    said = run("info", "other.zarr").stdout
    assert "'tiny' has 1,000 chunks of 40 B, which is far too small" in said
    assert "'huge' has chunks of 4.0 GiB, which is far too large" in said
    assert "no consolidated metadata" in said


def test_a_lone_array():
    zarr.create_array("lone.zarr", data=np.arange(6), chunks=(2,))
    assert run_json("info", "lone.zarr")["variables"]["data"]["files"] == 3


def test_how_far_an_unfinished_store_got():
    write_weather("in.nc", 400, 30, 40)
    run("template", "in.nc", "out.zarr", "--chunks", "time=1")
    assert run_json("info", "out.zarr")["unfinished"]["regions_done"] == 0
    run("write", "out.zarr", "--part", "1/2")
    job = run_json("info", "out.zarr")["unfinished"]
    assert 0.3 < job["bytes_done"] / job["bytes"] < 0.7
    assert "--resume" in run("info", "out.zarr").stdout


def test_names_stay_text():
    write_netcdf("in.nc", {"a[bold]b": ("x", [1.0])})
    assert "a[bold]b" in run("info", "in.nc").stdout


def test_a_missing_path():
    assert "nothing.zarr" in refusal("info", "nothing.zarr")
