"""A checksum of values and their places that does not depend on how they were cut into pieces.

Each store is streamed in the order that suits its own chunks, so an ordinary hash would not do.
"""

import numpy as np
import xxhash

from nc2zarr.model.box import Box, slab
from nc2zarr.model.schema import Array

_ITEMS_AT_ONCE = 1 << 16  # the temporary arrays stay in the processor's cache
MODULUS = 2**64


def fingerprint(values: Array, box: Box) -> int:
    """Return a number to add, modulo MODULUS, to those of the other pieces.

    Equal numbers of different types count as equal, and so do all NaNs.
    """
    weights = [_weights(axis, *ends) for axis, ends in enumerate(zip(*box, strict=True))]
    total = 0
    for part in box.pieces(slab(box.shape, (1,) * values.ndim, _ITEMS_AT_ONCE)):
        slices = part.within(box)
        summed = _mixed(_bits(values[slices]))
        for weight, span in zip(reversed(weights), reversed(slices), strict=True):
            summed = summed @ weight[span]
        total += int(summed)
    return total % MODULUS


def _weights(axis: int, start: int, stop: int) -> Array:
    # Odd numbers have an inverse, so that one changed value always changes the sum.
    places = np.arange(start + 1, stop + 1, dtype="u8") + np.uint64(axis << 56)
    return _mixed(_mixed(places)) | np.uint64(1)


def _mixed(bits: Array) -> Array:
    """Spread every bit over the word, one to one. The input is overwritten."""
    bits ^= bits >> np.uint64(32)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(29)
    return bits


def _bits(values: Array) -> Array:
    if values.dtype.kind not in "iufb":
        hashes = [xxhash.xxh3_64_intdigest(repr(item).encode()) for item in values.ravel().tolist()]
        return np.array(hashes, "u8").reshape(values.shape)
    with np.errstate(invalid="ignore"):
        numbers = values.astype("f8", order="C")
        numbers += 0.0  # turns -0.0 into 0.0
        numbers[np.isnan(numbers)] = np.nan
        bits = numbers.view("u8")
        if values.dtype.kind in "iu" and values.itemsize == 8:
            bits += (values - numbers.astype(values.dtype)).view("u8") << np.uint64(52)
    return bits
