"""template, write and finalize."""

import os
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from support.command import refusal, run, run_json, spawn
from support.files import assert_same, field, read_store, snapshot, write_weather

LAYOUT = ("--chunks", "time=2", "--shards", "none", "--workers", 1)


@pytest.fixture
def template():
    write_weather("in.nc", steps=24, names=("t", "u"))
    run("template", "in.nc", "out.zarr", *LAYOUT)


def write(*parts, of=4):
    return [run_json("write", "out.zarr", "--part", f"{part}/{of}") for part in parts]


def test_parts_in_any_order_make_the_store_and_none_is_readable_before(template):
    sizes = [report["raw_bytes"] for report in write(3, 1, 4, 2)]
    assert max(sizes) < 1.5 * min(sizes)
    with pytest.raises(FileNotFoundError):
        zarr.open_array("out.zarr/t", mode="r")
    report = run_json("finalize", "out.zarr")
    assert (report["status"], report["raw_bytes"]) == ("written", sum(sizes))
    assert_same("out.zarr", "in.nc")
    run("verify", "out.zarr", "in.nc")


def test_parts_run_side_by_side(template):
    parts = [spawn("write", "out.zarr", "--part", f"{n}/3") for n in (1, 2, 3)]
    assert [(part.communicate()[1], part.returncode) for part in parts] == [("", 0)] * 3
    run("finalize", "out.zarr", "--verify", "full")
    assert_same("out.zarr", "in.nc")


def test_finalize_lists_the_parts_that_are_missing_or_damaged(template):
    assert "No part has been written" in run("finalize", "out.zarr", status=1).stderr
    write(1, 3)
    assert "Missing parts: 2/4, 4/4." in run("finalize", "out.zarr", status=1).stderr
    write(2, 4)
    Path("out.zarr/u/c/11/0/0").write_bytes(b"torn")
    assert "Missing parts: 4/4." in run("finalize", "out.zarr", status=1).stderr
    write(4)
    run("finalize", "out.zarr")
    assert_same("out.zarr", "in.nc")


def test_the_number_of_parts_may_change_on_the_way(template):
    write(1, of=8)
    write(2, of=2)
    assert "Missing parts: 1/2." in run("finalize", "out.zarr", status=1).stderr
    write(*range(1, 41), of=40)
    run("finalize", "out.zarr")
    assert_same("out.zarr", "in.nc")


def test_every_step_can_be_repeated_before_and_after_the_commit(template):
    write(1, of=1)
    run("template", "in.nc", "out.zarr", *LAYOUT)
    (again,) = write(1, of=1)
    assert again["resumed_bytes"] == again["raw_bytes"] > 0
    run("finalize", "out.zarr")
    finished = snapshot("out.zarr")
    for step in (
        ("template", "in.nc", "out.zarr"),
        ("write", "out.zarr"),
        ("finalize", "out.zarr"),
    ):
        assert run_json(*step)["status"] == "unchanged"
    assert snapshot("out.zarr") == finished


def test_an_overwritten_store_stays_readable_until_finalize(template):
    write(1, of=1)
    run("finalize", "out.zarr")
    run("template", "in.nc", "out.zarr", "--overwrite", "--variables", "u")
    write(1, 2, of=2)
    assert_same("out.zarr", "in.nc")
    run("finalize", "out.zarr")
    assert list(read_store("out.zarr")) == ["u"]


def test_the_steps_append():
    run("convert", write_weather("a.nc", range(5)), "out.zarr", *LAYOUT)
    run("template", write_weather("b.nc", range(5, 12)), "out.zarr", "--append")
    write(2, 1, of=2)
    assert read_store("out.zarr").sizes["time"] == 5
    run("finalize", "out.zarr")
    np.testing.assert_array_equal(read_store("out.zarr").t, field(12))


def test_parts_follow_the_template_s_reading_options_from_another_folder(monkeypatch):
    write_weather("a.nc", range(6))
    write_weather("b.nc", range(6, 12))
    run("template", "*.nc", "out.zarr", "--rename", "t=air", *LAYOUT)
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    run("write", "../out.zarr")
    run("finalize", "../out.zarr")
    np.testing.assert_array_equal(read_store("../out.zarr").air, field(12))


def test_an_input_that_changed_since_the_template_is_refused(template):
    write_weather("in.nc", steps=25, names=("t", "u"))
    assert "in.nc has changed since" in refusal("write", "out.zarr")


@pytest.mark.parametrize("part", ["0/4", "5/4", "1", "1/0", "a/b", "-1/4", "1/2/3", "/4"])
def test_a_bad_part_is_refused(part):
    assert "I from 1 to N" in refusal("write", "out.zarr", f"--part={part}")


@pytest.mark.parametrize("step", ["write", "finalize"])
def test_a_place_without_a_template_is_refused_and_left_alone(step):
    zarr.open_group("theirs.zarr", mode="w")
    for place in ("absent.zarr", "theirs.zarr"):
        assert "no template" in refusal(step, place)
    assert (os.listdir(), os.listdir("theirs.zarr")) == (["theirs.zarr"], ["zarr.json"])


def fill_with_xarray(regions, change=0):
    with xarray.open_dataset("in.nc") as source:
        for edges in regions:
            region = {dim: slice(*pair) for dim, pair in edges.items()}
            piece = source.isel(region).drop_vars(source.coords) + change
            piece.to_zarr("out.zarr", region=region)


@pytest.mark.parametrize("zarr_format", [3, 2])
def test_a_published_template_is_filled_by_xarray_in_its_safe_regions(zarr_format):
    write_weather("in.nc", steps=7)
    flags = ("--publish", "--zarr-format", zarr_format, *LAYOUT)
    assert "region={'time': slice(0, 2)" in run("template", "in.nc", "out.zarr", *flags).stdout
    safe = run_json("template", "in.nc", "out.zarr", *flags)["safe_regions"]["t"]
    assert safe["steps"] == {"time": 2, "lat": 6, "lon": 8}
    assert read_store("out.zarr").time.size == 7
    fill_with_xarray(safe["regions"][1:])
    assert "1 of" in run("finalize", "out.zarr", status=1).stderr
    fill_with_xarray(safe["regions"][:1])
    run("finalize", "out.zarr")
    assert_same("out.zarr", "in.nc")
    run("verify", "out.zarr")


def test_other_values_than_the_source_s_are_committed_only_on_request():
    write_weather("in.nc", steps=4)
    safe = run_json("template", "in.nc", "out.zarr", "--publish", *LAYOUT)["safe_regions"]["t"]
    fill_with_xarray(safe["regions"], change=1)
    assert "--verify none" in run("finalize", "out.zarr", status=1).stderr
    run("finalize", "out.zarr", "--verify", "none")
    np.testing.assert_array_equal(read_store("out.zarr").t, field(4) + 1)
    run("verify", "out.zarr")
