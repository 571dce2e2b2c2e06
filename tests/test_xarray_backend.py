import pickle

import numpy as np
import pytest
import xarray as xr
import zarr
from support.command import run
from support.fields import speed_of, wind_store, with_formulas, write_wind

from nc2zarr.derived import source


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return wind_store(tmp_path_factory.mktemp("backend"), "expression")


def test_only_what_is_asked_for_is_computed(store, monkeypatch):
    compute, boxes = source.compute, []
    monkeypatch.setattr(source, "compute", lambda *given: boxes.append(given[1]) or compute(*given))
    speed = with_formulas(store).speed
    assert (speed.units, speed.dtype, boxes) == ("m s-1", "f4", [])
    speed.isel(time=3, lat=slice(2, 4)).load()
    assert sum(box.size for box in boxes) == 2 * 12


@pytest.mark.parametrize(
    "key",
    [
        {"time": -1, "lat": 0, "lon": 5},
        {"time": slice(None, None, -3), "lon": slice(1, None, 5)},
        {"time": [7, 0, 0, 3], "lat": [1, 2]},
        {"time": slice(3, 3)},
        {"lat": xr.DataArray([0, 7], dims="site"), "lon": xr.DataArray([11, 2], dims="site")},
    ],
)
def test_any_indexing_gives_the_right_values(store, key):
    dataset = with_formulas(store)
    xr.testing.assert_equal(dataset.speed.isel(key), speed_of(dataset).isel(key))


def test_it_works_with_dask_and_survives_pickling(store):
    dataset = with_formulas(store, chunks={})
    assert dataset.speed.chunks == dataset.u.chunks
    xr.testing.assert_equal(pickle.loads(pickle.dumps(dataset.speed)), speed_of(dataset))


def test_it_takes_the_options_of_open_zarr(store):
    dataset = with_formulas(store, drop_variables=["speed", "v"], decode_cf=False)
    assert (set(dataset.data_vars), dataset.t.dtype) == ({"u", "t"}, "i2")


def test_a_formula_in_a_group_is_found_there_and_in_a_tree():
    inner = xr.Dataset({"a": ("x", [1.0, 2])})
    xr.DataTree.from_dict({"": xr.Dataset({"k": 10.0}), "g": inner}).to_netcdf("in.nc")
    run("convert", "in.nc", "s.zarr", "--derive", "g/b=a*k", "--derive-strategy", "stats")
    assert "b" not in with_formulas("s.zarr")
    np.testing.assert_array_equal(with_formulas("s.zarr", group="g").b, [10, 20])
    np.testing.assert_array_equal(xr.open_datatree("s.zarr", engine="nc2zarr")["g/b"], [10, 20])


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_a_formula_whose_input_is_gone_is_left_out_with_a_warning():
    flags = ("--derive", "speed=magnitude(u,v)", "--derive-strategy", "stats")
    run("convert", write_wind("in.nc"), "s.zarr", *flags)
    del zarr.open_group("s.zarr", use_consolidated=False)["v"]
    zarr.consolidate_metadata("s.zarr")
    with pytest.warns(UserWarning, match="'speed' is left out"):
        assert set(with_formulas("s.zarr").data_vars) == {"u", "t"}
