"""Stores that were damaged or edited after we wrote them, read again by our own commands."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import zarr
from support.command import refusal, run, run_json
from support.files import read_store, snapshot, write_netcdf, write_weather
from support.stores import flip, objects

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COPIES = {
    "append": ["convert", "next.nc", "out.zarr", "--append"],
    "rechunk": ["rechunk", "out.zarr", "copy.zarr", "--chunks", "time=3"],
}


@pytest.fixture(autouse=True)
def _store():
    write_weather("in.nc", 6)
    write_weather("next.nc", range(6, 9))
    run("convert", "in.nc", "out.zarr", "--chunks", "time=4,lat=-1,lon=-1", "--codec", "none")


def edit_metadata(change):
    path = Path("out.zarr/t/zarr.json")
    change(document := json.loads(path.read_text()))
    path.write_text(json.dumps(document))


@pytest.mark.parametrize("command", COPIES)
def test_rot_does_not_get_a_fresh_checksum(command):
    last = objects("out.zarr", "t")[-1]
    status = last.stat()
    flip(last, at=0.1)
    os.utime(last, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "t/c/1/0/0 is damaged" in refusal(*COPIES[command])
    run("verify", "out.zarr", status=1)


@pytest.mark.parametrize("command", COPIES)
def test_an_edit_is_carried_on_with_a_warning(command):
    zarr.open_array("out.zarr/t", mode="r+")[5, 0, 0] = 777
    assert "have been changed" in run(*COPIES[command], "--quiet").stderr
    assert read_store(COPIES[command][2]).t[5, 0, 0] == 777


def test_a_chunk_that_was_masked_away_is_accepted_after_index():
    zarr.open_array("out.zarr/t", mode="r+")[:4] = np.nan
    assert "nc2zarr index" in refusal(*COPIES["rechunk"])
    run("index", "out.zarr")
    run(*COPIES["rechunk"])
    assert read_store("copy.zarr").t[:4].isnull().all()


def test_an_append_does_not_erase_an_attribute_that_is_not_consolidated():
    zarr.open_array("out.zarr/t", mode="r+").attrs["note"] = "mine"
    before = snapshot("out.zarr")
    assert "consolidate_metadata" in refusal(*COPIES["append"])
    assert snapshot("out.zarr") == before


def test_a_copy_says_that_the_consolidated_metadata_is_stale():
    zarr.open_array("out.zarr/t", mode="r+").resize((7, 6, 8))
    assert "out of date for 't'" in run(*COPIES["rechunk"], "--quiet").stderr


@pytest.mark.parametrize(
    "change",
    [
        lambda meta: meta["codecs"][0]["configuration"].update(endian="big"),
        lambda meta: meta.update(fill_value=1.0),
        lambda meta: meta["chunk_key_encoding"]["configuration"].update(separator="."),
    ],
)
def test_verify_looks_at_an_array_s_own_coding(change):
    edit_metadata(change)
    assert "consolidated copy" in run("verify", "out.zarr", "in.nc", status=1).stdout


def test_a_marker_that_was_set_later_beats_the_manifest_s_note():
    write_netcdf("nan.nc", {"v": ("x", [1.0, 2.0], {"missing_value": np.nan})})
    run("convert", "nan.nc", "nan.zarr")
    zarr.open_array("nan.zarr/v", mode="r+").attrs["missing_value"] = 1.0
    zarr.consolidate_metadata("nan.zarr")
    run("rechunk", "nan.zarr", "copy.zarr")
    assert read_store("copy.zarr").v.isnull().values.tolist() == [True, False]


def test_a_published_template_is_no_input():
    run("template", "in.nc", "open.zarr", "--publish")
    assert "unfinished" in refusal("rechunk", "open.zarr", "copy.zarr")


def test_a_damaged_gzip_chunk_is_named():
    run("convert", "in.nc", "gzip.zarr", "--codec", "gzip:1")
    objects("gzip.zarr", "t")[0].write_bytes(b"no gzip")
    assert run_json("verify", "gzip.zarr", "in.nc", status=1)["faults"][0]["variable"] == "t"
