"""How stored values stand for physical ones, by the CF rules that xarray applies."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nc2zarr.model.schema import Array, DType, Variable

PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def _numbers(value: object) -> Array:
    """Return an attribute's numbers. Text, which some writers leave there, has none."""
    values = np.atleast_1d(np.asarray(value))
    return values if values.dtype.kind in "iuf" else np.empty(0)


@dataclass(frozen=True)
class Packing:
    """`dtype` is the stored type after `_Unsigned`; `markers` are its values that mean missing."""

    dtype: DType
    markers: tuple[Any, ...] = ()
    scale: float = 1.0
    offset: float = 0.0

    @classmethod
    def of(cls, variable: Variable) -> Self:
        stored, attrs = variable.dtype, variable.attrs
        if stored.kind not in "iuf":
            return cls(stored)
        kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
        dtype = np.dtype(f"{kind}{stored.itemsize}") if kind and stored.kind != "f" else stored
        markers = []
        for name in ("_FillValue", "missing_value"):
            for value in _numbers(attrs.get(name)):
                with np.errstate(all="ignore"):
                    cast = np.asarray(value).astype(stored)
                marker = cast.view(dtype)[()]
                fits = stored.kind == "f" or value in (cast, marker)
                if fits and not np.isnan(value) and marker not in markers:
                    markers.append(marker)
        scale, offset = (_numbers(attrs.get(name)) for name in ("scale_factor", "add_offset"))
        return cls(
            dtype,
            tuple(markers),
            float(scale[0]) if scale.size else 1.0,
            float(offset[0]) if offset.size else 0.0,
        )

    @property
    def is_packed(self) -> bool:
        return (self.scale, self.offset) != (1.0, 0.0)

    @property
    def physical_dtype(self) -> DType:
        """The float type that holds the physical values: what xarray reads from a Zarr store."""
        return np.dtype("f8") if self.is_packed else np.result_type(self.dtype, "f4")

    def missing(self, stored: Array) -> Array:
        """Return which stored numbers are NaN or a marker."""
        values = stored.view(self.dtype)
        mask = np.asarray(np.isnan(values))
        for marker in self.markers:
            mask |= values == marker
        return mask

    def physical(self, stored: Array) -> Array:
        """Unpack stored numbers, with NaN for missing ones. The result may be `stored` itself."""
        if not self.markers and not self.is_packed:
            return stored.view(self.dtype).astype(self.physical_dtype, copy=False)
        values = stored.view(self.dtype).astype(self.physical_dtype)
        if self.is_packed:
            values *= self.scale
            values += self.offset
        if self.markers:
            values[self.missing(stored)] = np.nan
        return values
