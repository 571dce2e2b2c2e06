import json
import shutil
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray
import zarr
from support.command import refusal, run, run_json
from support.files import field, write_netcdf, write_weather
from support.stores import DAMAGE, flip, objects

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

LAYOUTS = {
    "v3": ([], "t/c/1/0/0"),
    "v2": (["--zarr-format", 2], "t/1.0.0"),
    "shards": (["--shards", "time=4"], "t/c/1/0/0"),
}


def convert(*flags):
    write_weather("in.nc", 12, 20, 30)
    run("convert", "in.nc", "out.zarr", "--chunks", "time=2,lat=-1,lon=-1", *flags)


def faults(*sources):
    return run_json("verify", "out.zarr", *sources, status=1)["faults"]


def test_a_sound_store_and_a_copy_of_it():
    convert()
    shutil.copytree("out.zarr", "copy.zarr", copy_function=shutil.copyfile)
    assert run_json("verify", "copy.zarr")["chunks_checked"] == 9
    assert run_json("verify", "copy.zarr", "in.nc")["values_compared"] == 12 * 20 * 30 + 62


@pytest.mark.parametrize("sources", [[], ["in.nc"]], ids=["manifest", "source"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_chunk_is_named(damage, layout, sources):
    flags, key = LAYOUTS[layout]
    convert(*flags)
    DAMAGE[damage](objects("out.zarr", "t"))
    found = faults(*sources)
    assert (found[0]["variable"], found[0]["key"]) == ("t", key)
    assert len({fault["key"] for fault in found}) == (2 if damage == "swap" else 1)


def test_the_first_differing_index_is_named():
    convert()
    zarr.open_array("out.zarr/t", mode="r+")[5, 3:, 7] = 0
    (fault,) = faults("in.nc")
    assert (fault["chunk"], fault["index"]) == ([2, 0, 0], [5, 3, 7])
    assert "t, chunk [2, 0, 0]" in run("verify", "out.zarr", "in.nc", status=1).stdout


def test_a_listed_chunk_of_fill_values_must_be_there():
    write_netcdf("in.nc", {"t": ("time x", np.full((4, 3), np.nan, "f4"))})
    run("convert", "in.nc", "out.zarr", "--chunks", "time=2")
    objects("out.zarr", "t")[1].unlink()
    assert [fault["cause"] for fault in faults("in.nc")] == ["it is missing"]


def test_changed_attributes_are_found():
    convert()
    with netCDF4.Dataset("in.nc", "a") as file:
        file["t"].units, file.title = "degC", "new"
        file["lat"].delncattr("units")
    assert {fault["variable"] for fault in faults("in.nc")} == {"", "lat", "t"}


def test_metadata_that_changes_the_values_is_found_without_the_source():
    convert()
    zarr.open_array("out.zarr/t", mode="r+").attrs["scale_factor"] = 2.0
    assert "consolidated" in faults()[0]["cause"]
    zarr.consolidate_metadata("out.zarr")
    assert "packing" in faults()[0]["cause"]


def test_an_array_that_is_gone_is_found():
    convert()
    shutil.rmtree("out.zarr/t")
    assert {fault["variable"] for fault in faults()} == {"t"}
    zarr.consolidate_metadata("out.zarr")
    assert "no such array" in faults()[0]["cause"]


def test_another_source_is_a_difference():
    convert()
    write_weather("short.nc", 10, 20, 30, names=("t", "u"))
    causes = {fault["variable"]: fault["cause"] for fault in faults("short.nc")}
    assert "10 x 20 x 30" in causes["t"]
    assert "no such variable" in causes["u"]


def test_the_sources_are_read_as_they_were_for_the_conversion():
    convert("--select", "lat=0:90", "--rename", "t=air", "--keep-bits", 5)
    assert run_json("verify", "out.zarr", "in.nc")["ok"]
    zarr.open_array("out.zarr/air", mode="r+")[0, 0, 0] *= 1.1
    assert faults("in.nc")[0]["index"] == [0, 0, 0]


@pytest.mark.parametrize("part", ["manifest.json", "segment"])
def test_a_damaged_manifest_is_named(part):
    convert()
    (folder,) = Path("out.zarr").glob("*/.nc2zarr-manifest")
    files = {path.name == "manifest.json": path for path in folder.iterdir()}
    flip(files[part == "manifest.json"], at=0)
    assert "damaged" in refusal("verify", "out.zarr")


def test_a_manifest_from_a_later_release_asks_for_an_upgrade():
    convert()
    (path,) = Path("out.zarr").glob("*/.nc2zarr-manifest/manifest.json")
    path.write_text(json.dumps({"version": 99}))
    assert "Upgrade" in refusal("verify", "out.zarr")


@pytest.mark.parametrize("version", [2, 3])
class TestAStoreThatXarrayWrote:
    @pytest.fixture(autouse=True)
    def written(self, version):
        values = field(6)
        values[:2] = np.nan
        packing = {"scale_factor": np.float32(0.1), "add_offset": np.float32(3), "_FillValue": -9}
        time = {"units": "hours since 2018-01-01 00:00:0.0", "calendar": "gregorian", "bounds": "b"}
        variables = {
            "time": ("time", np.arange(6.0), time),
            "b": ("time two", np.arange(6.0)[:, None] + [0, 1]),
            "t": ("time lat lon", values, {"third": np.float32(1 / 3), "coordinates": "name"}),
            "packed": ("time", np.array([-9, 0, 1, 2, 3, 30000], "i2"), packing),
            "name": ("two n", np.array([b"ab", b"c"], "S2").view("S1").reshape(2, 2)),
            "text": ("two", ["é", ""]),
        }
        write_netcdf("in.nc", variables, attrs={"title": "test"})
        with xarray.open_dataset("in.nc") as opened:
            self.data = opened.load()
        self.data.t.encoding["chunks"] = (2, 6, 8)
        self.data.to_zarr("out.zarr", zarr_format=version)

    def test_passes_although_chunks_of_fill_are_absent(self):
        assert len(objects("out.zarr", "t")) == 2
        assert run_json("verify", "out.zarr", "in.nc")["values_compared"] > 6 * 6 * 8

    def test_fails_for_an_absent_chunk_of_data(self):
        objects("out.zarr", "t")[0].unlink()
        (fault,) = faults("in.nc")
        assert ("missing" in fault["cause"], fault["index"]) == (True, [2, 0, 0])

    def test_needs_its_source(self):
        assert "no manifest" in refusal("verify", "out.zarr")

    def test_may_have_its_own_encoding(self, version):
        self.data.time.encoding["units"] = "minutes since 2000-01-01"
        self.data.b.encoding["units"] = "minutes since 2000-01-01"
        self.data.packed.encoding = {}
        self.data.to_zarr("out.zarr", zarr_format=version, mode="w")
        run("verify", "out.zarr", "in.nc")
        zarr.open_array("out.zarr/time", mode="r+")[3] += 1
        zarr.open_array("out.zarr/packed", mode="r+")[4] += 0.01
        assert [fault["index"] for fault in faults("in.nc")] == [[4], [3]]
