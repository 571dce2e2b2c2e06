import csv
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from support import s3
from support.command import refusal, run, run_json
from support.fields import WIND_CHUNKS, speed_of, wind_store, with_formulas, write_wind
from support.files import read_store, snapshot, write_netcdf

GALE = "speed > 25 and t < 270"


@pytest.fixture(scope="module")
def wind(tmp_path_factory):
    return wind_store(tmp_path_factory.mktemp("wind"), "stats")


@pytest.fixture
def store(wind):
    """A copy that keeps its files' times, and so its statistics."""
    return Path(shutil.copytree(wind, "s.zarr"))


@pytest.fixture(scope="module")
def gale(wind):
    """The points that match GALE, by pandas."""
    data = read_store(wind)
    table = data.assign(speed=speed_of(data)).to_dataframe(["time", "lat", "lon"]).reset_index()
    return table[(table.speed > 25) & (table.t < 270)]


def test_it_prints_the_matches_their_extent_and_what_it_skipped(wind, gale):
    lines = run("query", wind, GALE).stdout.splitlines()
    assert lines[0] == f"{len(gale)} matches"
    assert "2018-01-01T04:00 to 2018-01-01T05:00 (indices 4:6)" in lines[1]
    assert "Read 3 of 48 chunks (480 B) and skipped 45" in lines[-1]


def test_chunks_that_are_ruled_out_are_never_opened(store, gale):
    for path in (store / "u/c/0").rglob("*"):
        if path.is_file():
            status = path.stat()
            path.write_bytes(bytes(status.st_size))
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert run_json("query", store, GALE)["matches"] == len(gale)
    assert "damaged" in refusal("query", store, "speed > 0")


def test_select_narrows_the_search_by_label(wind, gale):
    found = run_json("query", wind, GALE, "--select", "time=2018-01-01T05,lat=-60:0")
    kept = gale[(gale.time == "2018-01-01T05") & (gale.lat >= -60)]
    assert found["matches"] == len(kept) > 0
    found = run_json("query", wind, "t > 0", "--select", "time=2018-01")
    assert found["matches"] == 8 * (8 * 12 - 1)


def test_csv_has_each_point_with_its_coordinates(wind, gale):
    found = run_json("query", wind, GALE, "--variables", "v", "--output", "hits.csv")
    header, *rows = csv.reader(Path("hits.csv").read_text().splitlines())
    assert header == ["time", "lat", "lon", "speed", "t", "v"]
    for name, cells in zip(header, zip(*rows, strict=True), strict=True):
        np.testing.assert_array_equal(np.array(cells, gale[name].dtype), gale[name])
    assert np.array_equal(np.float32(found["ranges"]["v"]), [gale.v.min(), gale.v.max()])
    assert "--overwrite" in refusal("query", wind, GALE, "--output", "hits.csv")


def test_netcdf_has_each_point_with_its_coordinates(wind, gale):
    run("query", wind, GALE, "--output", "hits.nc")
    hits = xr.load_dataset("hits.nc")
    assert (set(hits.coords), hits.speed.units) == ({"time", "lat", "lon"}, "m s-1")
    for name in hits.variables:
        np.testing.assert_array_equal(hits[name], gale[name])


def test_no_match_reads_nothing_and_still_writes_a_file(wind):
    found = run_json("query", wind, "speed > 1000", "--output", "hits.nc")
    assert (found["matches"], found["chunks_read"], found["extent"]) == (0, 0, {})
    assert xr.load_dataset("hits.nc").sizes == {"point": 0}


def test_station_names_stay_text_in_a_spreadsheet():
    variables = {
        "name": ("station", ["Oslo", "=1+1", "Rome"]),
        "rain": ("station", [0.0, 7.5, 9], {"coordinates": "name"}),
    }
    run("convert", write_netcdf("in.nc", variables), "s.zarr")
    run("query", "s.zarr", "rain > 1", "--output", "hits.csv")
    assert Path("hits.csv").read_text() == "station,name,rain\n1,'=1+1,7.5\n2,Rome,9.0\n"


def test_dask_workers_give_the_same_file(wind):
    run("query", wind, "speed > 2", "-o", "threads.csv")
    run("query", wind, "speed > 2", "-o", "dask.csv", "--executor", "dask", "--workers", 1)
    assert Path("dask.csv").read_text() == Path("threads.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sped > 1"], "Did you mean 'speed'?"),
        (["speed"], "not a condition"),
        (["speed > 1 & t < 2"], "Write 'and'"),
        (["1 < 2"], "uses no variable"),
        (["t > 1", "--variables", "q"], "no variable 'q'"),
        (["lat > 1", "--variables", "t"], "no one number"),
        (["t > 1", "--select", "tim=2018"], "Did you mean 'time'?"),
        (["t > 1", "--output", "hits.txt"], ".csv or .nc"),
        (["t > 1", "--output", "no/hits.csv"], "folder that exists"),
    ],
)
def test_a_bad_query_is_refused(wind, arguments, message):
    assert message in refusal("query", wind, *arguments)


@pytest.mark.parametrize(
    "layout", [{"zarr_format": 2}, {"shards": (4, 8, 12)}, {"consolidated": False}], ids=str
)
def test_a_foreign_store_is_scanned_in_full_until_it_is_indexed(layout):
    data = xr.load_dataset(write_wind("in.nc"))
    data.u[6:] = np.nan  # xarray writes no such chunk
    options = {key: value for key, value in layout.items() if key != "shards"}
    encoding = {"chunks": (2, 4, 6)} | {key: layout[key] for key in layout.keys() - options}
    with warnings.catch_warnings(action="ignore"):
        data.to_zarr("s.zarr", encoding={"u": encoding}, **options)
    assert "nc2zarr index" in run("query", "s.zarr", "u > 25").stderr
    found = run_json("query", "s.zarr", "u > 25")
    assert (found["matches"], found["chunks_read"]) == (48, 16)
    before = snapshot("s.zarr")
    run("index", "s.zarr")
    assert before.items() <= snapshot("s.zarr").items()
    found = run_json("query", "s.zarr", "u > 25 or isnan(u)")
    assert (found["matches"], found["chunks_read"]) == (48 + 2 * 8 * 12, 5)
    run("verify", "s.zarr")
    with warnings.catch_warnings(action="error"):
        xr.testing.assert_identical(read_store("s.zarr", consolidated=False), data)


def test_a_boolean_array_is_not_ruled_out():
    group = zarr.create_group("s.zarr")
    group.create_array("land", data=np.array([True, False, True]), dimension_names=["x"])
    run("index", "s.zarr")
    assert run_json("query", "s.zarr", "land == 1")["matches"] == 2


def write_a_value(group):
    group["u"][0, 7, 7] = 99


def delete_a_chunk(group):
    (Path(group.store.root) / "u/c/2/0/0").unlink()


def append_steps(group):
    more = read_store(group.store.root).isel(time=[4, 5, 6])
    more["time"] = more.time + np.timedelta64(4, "h")
    more.to_zarr(group.store.root, append_dim="time")


def rescale(group):
    group["u"].attrs["scale_factor"] = -10.0


def mark_a_value_missing(group):
    group["u"].attrs["missing_value"] = float(group["u"][0, 0, 0])


def rechunk_in_place(group):
    data = read_store(group.store.root)[["u"]].drop_encoding()
    del group["u"]
    zarr.consolidate_metadata(group.store)
    data.to_zarr(group.store.root, mode="a", encoding={"u": {"chunks": (2, 5, 7)}})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "edit",
    [write_a_value, delete_a_chunk, append_steps, rescale, mark_a_value_missing, rechunk_in_place],
)
def test_another_tools_edit_never_gives_a_wrong_answer(store, edit):
    edit(zarr.open_group(store, use_consolidated=False))
    zarr.consolidate_metadata(store)
    data = read_store(store)
    expected = {
        "speed > 25": speed_of(data) > 25,
        "not speed >= 0": ~(speed_of(data) >= 0),
        "u > 25": data.u > 25,
        "isnan(u)": data.u.isnull(),
    }
    for is_indexed in (False, True):
        assert ("nc2zarr index" in run("query", store, "speed > 25").stderr) != is_indexed
        for condition, mask in expected.items():
            assert run_json("query", store, condition)["matches"] == mask.sum(), condition
        run("index", store)
    assert run_json("query", store, "speed > 1000 or u > 1000")["chunks_read"] == 0


def test_a_stale_chunk_costs_its_neighbours_statistics_only_within_a_halo(store):
    run("derive", store, "rise=gradient(u,time)", "--derive-strategy", "stats")
    zarr.open_array(store / "u")[1, 7, 7] = -999
    assert "of 1 chunk of 'speed'" in run("query", store, "speed > 900").stderr
    result = run("query", store, "rise > 400")
    assert "of 2 chunks of 'rise'" in result.stderr
    assert "1 match\n  time  2018-01-01T02:00" in result.stdout


def test_statistics_of_a_derivative_go_stale_with_its_coordinate(store):
    run("derive", store, "slope=gradient(u,lat)", "--derive-strategy", "stats")
    zarr.open_array(store / "lat")[:] = np.linspace(-0.07, 0.07, 8)
    slope = read_store(store).u.differentiate("lat")
    assert run_json("query", store, "slope > 50")["matches"] == (slope > 50).sum() > 0


def test_index_says_which_values_changed_and_nothing_of_a_plain_copy(store):
    shutil.copytree(store, "copy.zarr", copy_function=shutil.copy)
    assert "stale" in run("query", "copy.zarr", GALE).stderr
    assert "Warning" not in run("index", "copy.zarr").stderr
    assert run_json("query", "copy.zarr", GALE)["chunks_read"] == 3
    write_a_value(zarr.open_group(store))
    assert "Values in 1 chunk of 'u' have changed" in run("index", store).stderr
    indexed = snapshot(store)
    run("index", store)
    assert snapshot(store) == indexed


def test_a_bucket_is_derived_queried_and_indexed(gale):
    url, flags = s3.new_url(), s3.flags()
    run("convert", write_wind("in.nc"), url, *WIND_CHUNKS, "--shards", "none", *flags)
    run("derive", url, "speed=magnitude(u,v)", *flags)
    run("derive", url, "twice=2*u", "--derive-strategy", "stats", *flags)
    found = run_json("query", url, GALE, *flags)
    assert (found["matches"], found["chunks_read"]) == (len(gale), 2)
    assert run_json("query", url, "twice > 50", *flags)["chunks_read"] == 1

    zarr.open_array(s3.zarr_store(url).with_read_only(False), path="u")[0, 7, 7] = 99
    for warnings_given in (1, 0):
        found = run_json("query", url, "twice > 50", *flags)
        assert (found["matches"], found["chunks_read"]) == (49, 2)
        assert len(found["warnings"]) == warnings_given
        run("index", url, *flags)
    assert with_formulas(url, storage_options=s3.options()).twice[0, 7, 7] == 198
