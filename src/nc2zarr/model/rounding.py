"""Rounding mantissas, and the error bound that a store's attribute promises."""

from collections.abc import Sequence

import numpy as np

from nc2zarr.model.schema import Array

KEEP_BITS = "nc2zarr_keep_bits"


def round_mantissas(
    values: Array,
    bits: int,
    markers: Sequence[float] = (),
    valid: tuple[float, float] = (-np.inf, np.inf),
) -> Array:
    """Return floats rounded to the nearest with `bits` mantissa bits, ties to even.

    A value stays as it is if rounding would change what it means or break the bound: missing
    ones, subnormal ones, and those that would become a marker, infinite or invalid.
    """
    info = np.finfo(values.dtype)
    dropped = info.nmant - bits
    if dropped <= 0:
        return values
    flat = values.reshape(-1)
    pattern = flat.view(f"u{values.dtype.itemsize}")
    pattern = (pattern + ((pattern >> dropped) & 1) + ((1 << (dropped - 1)) - 1)) >> dropped
    rounded = (pattern << dropped).view(values.dtype)
    low, high = max(valid[0], float(info.min)), min(valid[1], float(info.max))
    sound = (np.abs(flat) >= info.smallest_normal) & (flat >= low) & (flat <= high)
    sound &= (rounded >= low) & (rounded <= high)
    for marker in markers:
        sound &= (flat != marker) & (rounded != marker)
    return np.where(sound, rounded, flat).reshape(values.shape)


def within_bound(stored: Array, exact: Array, bits: int) -> Array:
    """Return where `stored` is off by at most 2**-(bits + 1) of `exact`. NaN must stay NaN."""
    with np.errstate(invalid="ignore", over="ignore"):
        wide = exact.astype("f8")
        close = (np.abs(stored - wide) <= np.abs(wide) * 2.0 ** -(bits + 1)) & np.isfinite(wide)
    return np.asarray(close | (stored == exact) | (np.isnan(stored) & np.isnan(exact)))
