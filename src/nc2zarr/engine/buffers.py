"""Buffers that each thread keeps from task to task, since fresh pages cost more than codecs."""

import math
import threading

import numpy as np

from nc2zarr.model.box import Shape
from nc2zarr.model.schema import Array, DType

_HELD = threading.local()


def borrow(purpose: str, shape: Shape, dtype: DType) -> Array:
    """Return a contiguous array that is good until this thread borrows for the same purpose."""
    if dtype.hasobject:
        return np.empty(shape, dtype)
    held, nbytes = vars(_HELD), math.prod(shape) * dtype.itemsize
    if purpose not in held or held[purpose].size < nbytes:
        held.pop(purpose, None)
        held[purpose] = np.empty(nbytes, "u1")
    return np.ndarray(shape, dtype, held[purpose])
