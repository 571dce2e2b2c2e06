import numpy as np
import pytest

from nc2zarr.model.schema import Schema, Variable
from nc2zarr.planners.axes import axis_roles

LETTERS = {"time": "T", "vertical": "Z", "horizontal": "H", "other": "o", "inner": "i"}


def roles(dims, others=(), dtype="f4", **attrs):
    def variable(name, spelt, own, dtype="f4"):
        dims = tuple(spelt.split())
        return Variable(name, dims, (4,) * len(dims), np.dtype(dtype), own)

    variables = {name: variable(name, spelt, own) for name, spelt, own in others}
    data = variable("data", dims, attrs, dtype)
    return "".join(LETTERS[role] for role in axis_roles(Schema(variables | {"data": data}), data))


@pytest.mark.parametrize(
    ("dims", "expected"),
    [
        ("time level lat lon", "TZHH"),
        ("valid_time pressure_level latitude longitude", "TZHH"),
        ("Time bottom_top south_north west_east", "TZHH"),
        ("ocean_time s_rho eta_rho xi_rho", "TZHH"),
        ("time_counter deptht y x", "TZHH"),
        ("Time nCells nVertLevels", "THZ"),
        ("station time", "HT"),
        ("member time lon lat", "oTHH"),
        ("time bnds", "Ti"),
        ("a b c", "oHH"),
        ("", ""),
    ],
)
def test_common_names(dims, expected):
    assert roles(dims) == expected


def test_attributes_beat_names():
    coordinates = [
        ("x", "x", {"units": "days since 1850-01-01"}),
        ("time", "time", {"axis": "Y"}),
        ("a", "a", {"positive": "down"}),
        ("b", "b", {"standard_name": "longitude"}),
    ]
    assert roles("x time a b", coordinates) == "THZH"


def test_auxiliary_coordinates_describe_a_mesh():
    others = [("where", "a", {"units": "degrees_north"}), ("when", "b", {"axis": "T"})]
    assert roles("a b c", others, coordinates="where when") == "HTo"


def test_the_characters_of_a_string_are_inside_one_value():
    assert roles("station length", dtype="S1") == "Hi"


def test_attributes_that_are_not_text_are_ignored():
    odd = {"units": np.arange(3), "axis": 7, "standard_name": ["a"], "positive": np.zeros(2)}
    assert roles("time lat", [("time", "time", odd)], coordinates=np.float32(1)) == "TH"
