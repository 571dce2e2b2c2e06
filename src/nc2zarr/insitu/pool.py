"""Buffers that are used again. A fresh one costs more in page faults than its copy does."""

import threading
import weakref
from collections import deque

import numpy as np

from nc2zarr.model.schema import Array
from nc2zarr.model.sizes import MIB

# How many idle buffers of one size are kept: those that fill one commit, within these bounds.
_SPARE_BYTES, _LEAST_SPARE, _MOST_SPARE = 256 * MIB, 4, 1024


class Pool:
    """Lends byte arrays. One comes back by itself when the last view of it is gone."""

    def __init__(self) -> None:
        self._free: dict[int, deque[Array]] = {}
        self._lock = threading.Lock()

    def take(self, nbytes: int) -> Array:
        with self._lock:
            if (free := self._free.get(nbytes)) is None:
                spare = min(max(_SPARE_BYTES // nbytes, _LEAST_SPARE), _MOST_SPARE)
                free = self._free[nbytes] = deque(maxlen=spare)
            memory = free.pop() if free else np.empty(nbytes, np.uint8)
        # Through a memoryview, so that numpy makes views refer to `lent` and not past it.
        lent = np.frombuffer(memory.data, np.uint8)
        weakref.finalize(lent, _give_back, weakref.ref(free), memory).atexit = False
        return lent


def _give_back(home: "weakref.ref[deque[Array]]", memory: Array) -> None:
    if (free := home()) is not None:
        free.append(memory)
