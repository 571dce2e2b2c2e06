"""Options that only `plan` has."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from nc2zarr.errors import RefusedError
from nc2zarr.options.declare import OneOf, option, text
from nc2zarr.options.layout import lengths

_MOST_AXES, _MOST_VALUES = 32, 10**18
_DTYPES = OneOf(
    (
        *("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"),
        *(f"float{bits}" for bits in (16, 32, 64)),
        *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    )
)


def _shape(value: object) -> dict[str, int]:
    shape = lengths(value)
    if len(shape) > _MOST_AXES:
        raise RefusedError(f"It has {len(shape)} dimensions, and the limit is {_MOST_AXES}.")
    if math.prod(shape.values()) > _MOST_VALUES:
        raise RefusedError(f"It has more values than the limit, {_MOST_VALUES:,}.")
    return shape


def _dtype(value: object) -> str:
    return _DTYPES(text(value).lstrip("<>=|"))


@dataclass(frozen=True)
class Previewing:
    """What to plan for"""

    shape: Mapping[str, int] | None = option(
        None, _shape, "DIM=N,...", "Plan one variable of this shape, in place of any input."
    )
    dtype: str | None = option(None, _dtype, "TYPE", "The type for --shape.", shown="f4")
    destination: str = option(
        ".", text, "DIR|URL", "Where the store will live.", shown="the current folder"
    )
