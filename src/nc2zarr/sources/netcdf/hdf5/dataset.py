"""One HDF5 dataset: a NetCDF variable, a dimension, or both."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from h5py import h5d, h5t

from nc2zarr.model.box import Shape
from nc2zarr.model.schema import Array, DType
from nc2zarr.sources.netcdf.filters import SHUFFLE, Filter
from nc2zarr.sources.netcdf.hdf5.attributes import BOOKKEEPING, read_attributes

_NO_VARIABLE = "This is a netCDF dimension but not a netCDF variable."
_DEFAULT_FILLS = {
    "i1": -127,
    "u1": 255,
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.9692099683868690e36,
    "f8": 9.9692099683868690e36,
}


class Dataset:
    """`extent` is its shape in HDF5. `marks` are the attributes that netCDF-C keeps to itself."""

    def __init__(self, name: str, hdf5_path: bytes, handle: Any) -> None:
        self.name = name
        self.hdf5_path = hdf5_path
        self.handle = handle
        self.creation = handle.get_create_plist()
        self.storage: int = self.creation.get_layout()
        self.stored_type = handle.get_type()
        self.attrs: dict[str, Any] = {}
        self.marks: dict[str, Any] = {}
        space = handle.get_space()
        extent = space.shape
        self.extent: Shape = extent or ()
        most = space.get_simple_extent_dims(True) or ()
        self.unlimited = tuple(size >= 2**64 - 1 for size in most)
        self.fault = "it has no shape and no values" if extent is None else None
        if self.storage == h5d.VIRTUAL or self.creation.get_external_count():
            self.fault = "its values are in other files"

    def read_attributes(self, label: str, notes: list[str]) -> None:
        self.attrs = read_attributes(self.handle, self.creation, label, notes)
        is_scale = str(self.attrs.get("CLASS")) == "DIMENSION_SCALE"
        hidden = BOOKKEEPING | {"CLASS", "NAME"} if is_scale else BOOKKEEPING
        self.marks = {key: self.attrs.pop(key) for key in hidden & self.attrs.keys()}

    @property
    def is_dimension(self) -> bool:
        return "CLASS" in self.marks and bool(self.extent)

    @property
    def is_variable(self) -> bool:
        return not str(self.marks.get("NAME")).startswith(_NO_VARIABLE)

    @cached_property
    def dtype(self) -> DType:
        """Its type with h5py's notes on it, or a bare `object` if numpy has none like it."""
        try:
            return np.dtype(self.stored_type.dtype)
        except (TypeError, ValueError):
            return np.dtype(object)

    @cached_property
    def is_plain(self) -> bool:
        """Whether it holds numbers, enums or chars."""
        kind, size = self.dtype.kind, self.dtype.itemsize
        return (kind in "iuf" and size <= 8) or (kind, size) == ("S", 1)

    @cached_property
    def chunks(self) -> Shape | None:
        return tuple(self.creation.get_chunk()) if self.storage == h5d.CHUNKED else None

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks or ()) * self.dtype.itemsize

    @cached_property
    def filters(self) -> tuple[Filter, ...]:
        steps = map(self.creation.get_filter, range(self.creation.get_nfilters()))
        return tuple(
            Filter(number, values[0] if number == SHUFFLE and values else 0)
            for number, _, values, _ in steps
        )

    @cached_property
    def padding(self) -> Array | None:
        """What netCDF-C gives past the dataset's end. None stands for zeros or empty rows."""
        declared = self.attrs.get("_FillValue")
        if h5t.check_string_dtype(self.dtype):
            is_text = isinstance(declared, str | bytes)
            return np.array(declared if is_text else b"", "S1" if self.is_plain else object)
        if not self.is_plain:
            return None
        fill = np.zeros(1, self.dtype)
        if self.creation.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED:
            self.creation.get_fill_value(fill)
        elif isinstance(declared, np.number) and declared.dtype.str[1:] == self.dtype.str[1:]:
            fill[0] = declared
        else:
            fill[0] = _DEFAULT_FILLS.get(self.dtype.str[1:], 0)
        return fill.astype(self.dtype.str[1:]).reshape(())
