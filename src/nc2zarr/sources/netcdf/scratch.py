"""Buffers that each thread reuses, because fresh pages cost more than decoding into them."""

import threading

import numpy as np

from nc2zarr.model.schema import Array

_BUFFERS = threading.local()


def scratch(purpose: str, nbytes: int) -> Array:
    """Return bytes that are this thread's until it next asks for the same purpose."""
    buffers: dict[str, Array] = _BUFFERS.__dict__
    if purpose not in buffers or len(buffers[purpose]) < nbytes:
        buffers.pop(purpose, None)
        # Compressed sizes vary a little, and pages that are never touched cost nothing.
        buffers[purpose] = np.empty(nbytes + nbytes // 4, np.uint8)
    return buffers[purpose][:nbytes]


def bytes_of(values: Array) -> Array:
    """Return a C-contiguous array's own memory as bytes."""
    return values.reshape(-1).view(np.uint8)
