"""Give a variable another encoding: its attributes, and `--unpack`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from nc2zarr.model.packing import PACKING_ATTRIBUTES, Packing
from nc2zarr.model.schema import Array, DType, Variable
from nc2zarr.sources.base import Source
from nc2zarr.sources.edits.edited import Entry, name_of, opener, replacing
from nc2zarr.sources.edits.recode import Encoding, Recoding

VALID_ATTRIBUTES = ("valid_range", "valid_min", "valid_max")


def unpack(source: Source) -> Source:
    """Return the source with every packed variable as float64, and NaN where it is missing."""
    changed: dict[str, Entry] = {}
    for name, variable in source.schema.variables.items():
        if Packing.of(variable).is_packed:
            plain = restated(variable, np.dtype("f8"), np.nan)
            subject = f"'{name}' in {name_of(source)}"
            recoding = Recoding(Encoding.of(variable), Encoding.of(plain), subject)
            changed[name] = plain, partial(recoding.open, opener(source, name))
    return replacing(source, changed)


def restated(variable: Variable, dtype: DType, marker: Any, *, packed: bool = False) -> Variable:
    """Return a variable in another type, with one marker or none. `packed` keeps its scale."""
    kept = ("scale_factor", "add_offset") if packed else ()
    attrs = {
        name: value
        for name, value in variable.attrs.items()
        if name in kept or name not in PACKING_ATTRIBUTES
    }
    packing = Packing.of(variable)
    limits = {
        name: found for name in VALID_ATTRIBUTES if (found := _limit(variable, name)) is not None
    }
    for name in limits:
        del attrs[name]
    for name, limit in limits.items():
        if packing.is_packed and limit.dtype.kind == "f" and variable.dtype.kind != "f":
            # A float limit on packed integers is physical already.
            attrs[name] = variable.attrs[name]
            continue
        if packing.is_packed and not packed:
            limit = np.sort(limit.astype("f8") * packing.scale + packing.offset)
            if packing.scale < 0:
                name = {"valid_min": "valid_max", "valid_max": "valid_min"}.get(name, name)
        limit = limit.astype(dtype) if np.can_cast(limit.dtype, dtype) else limit
        attrs[name] = limit if limit.size > 1 else limit[0]
    if marker is not None:
        attrs["_FillValue"] = dtype.type(marker)
    return replace(variable, dtype=dtype, attrs=attrs)


def _limit(variable: Variable, name: str) -> Array | None:
    """Return a validity attribute's numbers, after `_Unsigned`."""
    limit = np.atleast_1d(np.asarray(variable.attrs.get(name, "")))
    if limit.dtype.kind not in "iuf" or limit.size != (2 if name == "valid_range" else 1):
        return None
    meant = Packing.of(variable).dtype
    if meant != variable.dtype and limit.dtype.kind != "f":
        return limit.astype(variable.dtype).view(meant)
    return limit


def valid_limits(variable: Variable) -> tuple[float, float]:
    """Return the least and greatest stored number that the attributes call valid."""
    both, least, most = (_limit(variable, name) for name in VALID_ATTRIBUTES)
    if both is not None:
        return both[0].item(), both[1].item()
    return (
        -np.inf if least is None else least[0].item(),
        np.inf if most is None else most[0].item(),
    )
