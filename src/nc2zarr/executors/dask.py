"""Run tasks on a Dask cluster: in batches, through a bounded window, as workers come and go."""

import asyncio
import itertools
import pickle
import queue
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from nc2zarr.errors import Nc2zarrError, RefusedError
from nc2zarr.executors.base import Task
from nc2zarr.executors.batch import Call, Outcome
from nc2zarr.executors.batching import Batcher
from nc2zarr.executors.reference import References
from nc2zarr.executors.watch import Watch

if TYPE_CHECKING:
    from distributed import Client, Future

T = TypeVar("T")

_BATCHES_A_WORKER = 2
"""One running and one waiting, so that a worker never idles for a round trip."""
_SETTLE_SECONDS = 3


class WorkerTraceback(Exception):
    """Where on a worker a failure arose. `--debug` shows it."""


@dataclass(frozen=True)
class _Flight:
    future: "Future[Outcome]"
    tasks: Sequence[Task[Any]]
    calls: Sequence[Any]


class DaskExecutor:
    in_process = False

    def __init__(
        self, client: "Client", watch: Watch, demands: dict[str, Any], references: References
    ) -> None:
        self.client = client
        self.watch = watch
        self._demands = demands
        self._references = references
        self._keys = (f"nc2zarr-{demands['token']}{n:08x}" for n in itertools.count())

    @property
    def slots(self) -> int:
        return self.watch.slots

    def check(self) -> None:
        """Wait for the first worker, and see that it can do the work."""
        list(self.run([_Nothing()]))

    def run(self, tasks: Iterable[Task[T]], *, at_once: int | None = None) -> Iterator[T]:
        batcher = Batcher(tasks, self.slots, at_once or 1)
        landed: queue.SimpleQueue[tuple[str, Outcome | BaseException]] = queue.SimpleQueue()
        flights: dict[str, _Flight] = {}
        try:
            while True:
                window = _BATCHES_A_WORKER * max(1, self.watch.look())
                while len(flights) < window and (batch := batcher.take()):
                    flight = self._launch(batch, at_once or 1, landed)
                    flights[str(flight.future.key)] = flight
                if not flights:
                    return
                with suppress(queue.Empty):
                    key, outcome = landed.get(timeout=0.1)
                    yield from self._land(flights.pop(key), outcome, batcher)
        except (Exception, GeneratorExit):
            self._settle(len(flights), landed)
            raise
        finally:
            for flight in flights.values():
                flight.future.release()

    def _launch(self, tasks: Sequence[Task[T]], at_once: int, landed: Any) -> _Flight:
        calls = [self._references.wrap(task) for task in tasks]
        message = pickle.dumps(Call(self._demands, calls, at_once))
        key = next(self._keys)
        future = self.client.submit(pickle.loads, message, key=key)

        async def collect() -> None:
            # On the client's loop: a result that is lost with its worker holds up no other.
            try:
                landed.put((key, await future._result()))
            except (Exception, asyncio.CancelledError) as error:
                landed.put((key, error))

        assert self.client.loop is not None
        self.client.loop.add_callback(collect)
        return _Flight(future, tasks, calls)

    def _land(
        self, flight: _Flight, outcome: Outcome | BaseException, batcher: Batcher[T]
    ) -> Iterator[T]:
        flight.future.release()
        if isinstance(outcome, BaseException):
            raise _explained(outcome) from outcome
        self.watch.progressed()
        for call, result in zip(flight.calls, outcome.results, strict=False):
            yield self._references.unwrap(call, result)
        if outcome.failure:
            raise outcome.failure from WorkerTraceback(outcome.trace)
        batcher.learn(flight.tasks, outcome.seconds)

    def _settle(self, running: int, landed: "queue.SimpleQueue[Any]") -> None:
        """Dask can't stop a running task. Let them end before the caller cleans up after them."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        with suppress(queue.Empty):
            for _ in range(running if self.watch.present else 0):
                landed.get(timeout=max(0, deadline - time.monotonic()))


class _Nothing:
    nbytes = 0

    def __call__(self) -> None:
        return None


def _explained(error: BaseException) -> Nc2zarrError:
    from distributed import KilledWorker

    if isinstance(error, KilledWorker):
        return Nc2zarrError(
            f"One region was running on {error.allowed_failures + 1} workers in turn when they "
            "died. They most likely ran out of memory or time: raise --worker-memory or "
            "--walltime, or lower --max-memory."
        )
    if isinstance(error, ImportError | AttributeError):
        return RefusedError(
            f"A worker has no nc2zarr, or one of another release ({error}). "
            "Install this release in the cluster's environment."
        )
    return Nc2zarrError(f"The Dask cluster failed: {type(error).__name__}: {error}")
