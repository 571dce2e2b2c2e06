"""Run tasks on an executor, with progress and timing."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from nc2zarr.executors.base import Executor, Task
from nc2zarr.model.events import Listener, Progress
from nc2zarr.pulse import watching
from nc2zarr.timing import Meter, Span, metering

T = TypeVar("T")

_REPORT_SECONDS = 0.1
# Tasks or threads that wait on a network, in a lone process and in each of a cluster's workers.
_REMOTE_LANES, _REMOTE_LANES_OF_WORKER = 16, 4


@dataclass(frozen=True)
class _Metered(Generic[T]):
    task: Task[T]
    trace: bool

    @property
    def nbytes(self) -> int:
        return self.task.nbytes

    def __call__(self) -> tuple[T, int, Meter]:
        with metering(trace=self.trace) as meter:
            return self.task(), self.task.nbytes, meter


class Tally:
    """The progress of one step. Any thread may add to it."""

    def __init__(self, listen: Listener, step: str, total: int) -> None:
        self._listen, self._step, self._total = listen, step, total
        self._done, self._due = 0, 0.0
        self._lock = threading.Lock()

    def add(self, nbytes: int) -> None:
        with self._lock:
            self._done = min(self._done + nbytes, self._total)
            if (now := time.monotonic()) >= self._due or (nbytes and self._done == self._total):
                self._due = now + _REPORT_SECONDS
                self._listen(Progress(self._step, self._done, self._total))


@dataclass
class Runner:
    """`memory` bounds a process's buffers. `is_remote` says that tasks wait on a network."""

    executor: Executor
    listen: Listener
    memory: int
    is_remote: bool = False
    trace: bool = False
    seconds: dict[str, float] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)

    @property
    def lanes(self) -> int:
        """How many threads one process should keep busy."""
        if self.executor.in_process:
            return max(self.executor.slots, _REMOTE_LANES * self.is_remote)
        return _REMOTE_LANES_OF_WORKER if self.is_remote else 1

    def at_once(self, task_memory: int) -> int:
        return max(min(self.lanes, self.memory // max(task_memory, 1)), 1)

    @contextmanager
    def step(self, name: str, total: int) -> Iterator[Tally]:
        tally = Tally(self.listen, name, total)
        tally.add(0)
        with watching(tally.add if self.executor.in_process else lambda _: None):
            yield tally

    def run(
        self, tasks: Iterable[Task[T]], at_once: int, tally: Tally, take: Callable[[T], None]
    ) -> None:
        """Hand each result to `take`, in this thread. When it returns, no task is running."""
        metered = (_Metered(task, self.trace) for task in tasks)
        results: Any = self.executor.run(metered, at_once=at_once)
        with closing(results):
            for result, nbytes, meter in results:
                for phase, seconds in meter.seconds.items():
                    self.seconds[phase] = self.seconds.get(phase, 0.0) + seconds
                self.spans += meter.spans
                tally.add(0 if self.executor.in_process else nbytes)
                take(result)


def spans_network(locations: Iterable[str]) -> bool:
    return any("://" in location for location in locations)
