"""Send the large parts of tasks and results around the Dask scheduler, not through it."""

import contextlib
import pickle
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import cloudpickle
import xxhash

from nc2zarr.errors import Nc2zarrError
from nc2zarr.executors.shelf import Reference, Shelf, open_shelf
from nc2zarr.model.sizes import MIB
from nc2zarr.options.streaming import Passing

# How much a worker keeps of the arguments that it fetched, for the next tasks that share them.
CACHE_BYTES = 128 * MIB

_cache: dict[str, memoryview] = {}
_cache_lock = threading.Lock()


@dataclass(frozen=True)
class _Shared:
    """Bytes on the shelf, known by a digest of their content."""

    digest: str
    reference: Reference


@dataclass(frozen=True)
class _Result:
    """A pickle and its large buffers."""

    parts: tuple[bytes | Reference, ...]

    @property
    def references(self) -> list[Reference]:
        return [part for part in self.parts if isinstance(part, Reference)]


@dataclass(frozen=True)
class _Call:
    """A small `task`, or the `parts` of a large one. `slip` is where it lists what it stored."""

    shelf: Shelf
    task: Callable[[], Any] | None
    parts: tuple[bytes | _Shared, ...]
    slip: Any

    def __call__(self) -> _Result:
        task = self.task or _join([self._fetch(part) for part in self.parts])
        parts = _split(task(), self.shelf.threshold)
        result = _Result(tuple(p if isinstance(p, bytes) else self.shelf.put(p) for p in parts))
        if self.slip and result.references:
            self.shelf.fill_slip(self.slip, result.references)
        return result

    def _fetch(self, part: bytes | _Shared) -> bytes | memoryview:
        if isinstance(part, bytes):
            return part
        with _cache_lock:
            data = _cache.pop(part.digest, None) or self.shelf.get(part.reference).toreadonly()
            while _cache and sum(map(len, _cache.values())) + len(data) > CACHE_BYTES:
                del _cache[next(iter(_cache))]
            if len(data) <= CACHE_BYTES:
                _cache[part.digest] = data
        return data


def _split(value: object, threshold: int) -> list[bytes | memoryview]:
    """Pickle a value, keeping large arrays apart. Views go on the shelf, `bytes` by value."""
    large: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes <= threshold:
            return True
        large.append(buffer.raw())
        return False

    body = cloudpickle.dumps(value, protocol=5, buffer_callback=stays_inside)
    return [memoryview(body) if len(body) > threshold else body, *large]


def _join(parts: list[bytes | memoryview]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


class References:
    """Wraps tasks for the trip to a worker. An array that many hold is stored once."""

    def __init__(self, shelf: Shelf | None) -> None:
        self._shelf = shelf
        self._shared: dict[str, _Shared] = {}
        self._users: Counter[str] = Counter()
        self._slips: set[Any] = set()
        self._lock = threading.Lock()

    def wrap(self, task: Callable[[], Any]) -> Callable[[], Any]:
        """Return what to submit in place of a task. Its large arrays arrive read-only."""
        if (shelf := self._shelf) is None:
            return task
        parts = _split(task, shelf.threshold)
        shared = tuple(p if isinstance(p, bytes) else self._share(shelf, p) for p in parts)
        if slip := shelf.new_slip():
            self._slips.add(slip)
        if all(isinstance(part, bytes) for part in shared):
            # Pickled along with its batch, it sends what the tasks have in common once.
            return _Call(shelf, task, (), slip)
        return _Call(shelf, None, shared, slip)

    def unwrap(self, call: Callable[[], Any], result: Any) -> Any:
        """Return the task's own result, and evict what only this call still needed."""
        if not isinstance(call, _Call):
            return result
        shelf = call.shelf
        try:
            return _join([p if isinstance(p, bytes) else shelf.get(p) for p in result.parts])
        finally:
            self._slips.discard(call.slip)
            if call.slip and result.references:
                shelf.evict_slip(call.slip)
            for reference in () if call.slip else result.references:
                shelf.evict(reference)
            for part in call.parts:
                if isinstance(part, _Shared):
                    self._release(shelf, part.digest)

    def close(self) -> None:
        """Evict the arguments and results of calls that failed or were abandoned."""
        with contextlib.suppress(Nc2zarrError):
            while self._shelf and self._shared:
                self._shelf.evict(self._shared.popitem()[1].reference)
            while self._shelf and self._slips:
                self._shelf.evict_slip(self._slips.pop())

    def _share(self, shelf: Shelf, data: memoryview) -> _Shared:
        digest = xxhash.xxh3_128_hexdigest(data)
        with self._lock:
            if digest not in self._shared:
                self._shared[digest] = _Shared(digest, shelf.put(data))
            self._users[digest] += 1
            return self._shared[digest]

    def _release(self, shelf: Shelf, digest: str) -> None:
        with self._lock:
            self._users[digest] -= 1
            if not self._users[digest]:
                del self._users[digest]
                shelf.evict(self._shared.pop(digest).reference)


@contextlib.contextmanager
def open_references(passing: Passing, folder: str | None) -> Iterator[References]:
    """Pass by reference as the options ask. `folder` is one that every worker sees, if any."""
    with open_shelf(passing, folder) as shelf, contextlib.closing(References(shelf)) as references:
        yield references
