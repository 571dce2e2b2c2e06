"""The consumer's end of a run: gathers the ranks, then yields whole steps in order."""

import contextlib
import copy
import dataclasses
import os
import threading
import uuid
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from distributed import Client

from nc2zarr.derived.parse import parse
from nc2zarr.errors import Nc2zarrError, RefusedError, did_you_mean
from nc2zarr.executors.shelf import open_shelf
from nc2zarr.insitu.catalog import Catalog
from nc2zarr.insitu.claim import BlockRef, Claim
from nc2zarr.insitu.depot import open_depot
from nc2zarr.insitu.link import Link, Message, failure_from, failure_message, start_thread
from nc2zarr.insitu.offer import OFFER_KEY, PROTOCOL, Door
from nc2zarr.insitu.residence import block_key
from nc2zarr.insitu.roll import Roll, name_ranks
from nc2zarr.insitu.tally import StepNotice, Tally
from nc2zarr.options.streaming import Passing, Streaming


@dataclass(frozen=True)
class Step:
    """A step that was taken: each array's blocks by rank. Workers keep them while it lives."""

    number: int
    blocks: Mapping[str, Mapping[int, BlockRef]]


class Stream:
    """One thread calls `take`. Others, one for each worker, listen.

    The workers import `modules` first, so that no rank has to wait for that.
    """

    def __init__(
        self, client: Client, streaming: Streaming, passing: Passing, modules: Sequence[str]
    ) -> None:
        self.run = uuid.uuid4().hex[:16]
        self.dropped: list[int] = []
        self._client, self._streaming = client, streaming
        self._changed = threading.Condition()
        self._roll = Roll()
        self._catalog: Catalog | None = None
        self._tally: Tally | None = None
        self._ready: deque[StepNotice] = deque()
        self._awaited: set[int] = set()
        self._error: Nc2zarrError | None = None
        self._lost: dict[int, Nc2zarrError] = {}
        self._links: list[Link] = []
        self._listeners: list[threading.Thread] = []
        self._offered = self._closed = False
        self._cleanup = contextlib.ExitStack()
        try:
            self._open(passing, modules)
        except BaseException as error:
            self.close(error)
            raise

    def _open(self, passing: Passing, modules: Sequence[str]) -> None:
        client, timeout = self._client, self._streaming.timeout
        if self._streaming.when:
            parse(self._streaming.when)
        # A direct block already avoids the scheduler, so only `file` falls back on this folder.
        shared = passing.transport == "file" and client.scheduler_file
        folder = os.path.dirname(os.path.abspath(shared)) if shared else None
        shelf = self._cleanup.enter_context(open_shelf(passing, folder, timeout))
        try:
            client.wait_for_workers(1, timeout)
            doors = client.run(open_depot, self.run, shelf, timeout, modules)
        except (OSError, ImportError) as error:
            raise Nc2zarrError(
                f"No Dask worker is ready ({error}). Start one, with nc2zarr installed."
            ) from error
        self.doors: list[Door] = [doors[worker] for worker in sorted(doors)]
        for index, door in enumerate(self.doors):
            self._links.append(link := door.enter("consumer", timeout))
            link.receive()
            link.beat(timeout)
            self._listeners.append(start_thread(self._listen, index, link))
        self._offered = True
        offer = {"protocol": PROTOCOL, "doors": list(map(dataclasses.asdict, self.doors))}
        client.set_metadata([OFFER_KEY], offer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.close(error)

    def door_of(self, rank: int) -> Door:
        return self.doors[rank % len(self.doors)]

    def check_workers(self) -> None:
        """Raise if a worker has been lost, and with it its share of the steps that were taken."""
        for error in list(self._lost.values()):
            raise copy.copy(error)

    def catalog(self) -> Catalog:
        """Wait for every rank's description."""
        with self._changed:
            # The time-out starts again with each rank: thousands take a while to launch.
            while not (self._catalog or self._error):
                joined = len(self._roll)
                if not self._changed.wait(self._streaming.timeout) and joined == len(self._roll):
                    self._fail(self._roll.absence(self._streaming.timeout))
        self._withdraw()
        if self._catalog is None:
            raise self._error or AssertionError
        return self._catalog

    def start(self, names: Collection[str]) -> None:
        """Let the ranks run, and send these arrays."""
        arrays, streaming = self.catalog().arrays, self._streaming
        for name in set(names) - arrays.keys():
            raise RefusedError(
                f"The simulation has no array '{name}'. {did_you_mean(name, arrays)}"
            )
        conditions = self._roll.conditions(names, streaming.when)
        senders: dict[int, list[int]] = {}
        for rank in sorted({rank for name in names for rank in arrays[name].blocks}):
            senders.setdefault(rank % len(self.doors), []).append(rank)
        with self._changed:
            self._tally = Tally(senders)
        order = {"op": "start", "arrays": conditions, "every": streaming.every}
        for index, link in enumerate(self._links):
            link.tell(order | {"senders": senders.get(index, [])})

    def _wait(self) -> None:
        with self._changed:
            while not (self._ready or self._error or (self._tally and self._tally.finished)):
                self._changed.wait(self._streaming.timeout / 5)
                if not self._ready and (late := self._roll.straggler(self._streaming.timeout)):
                    self._fail(late)

    def take(self) -> Step | None:
        """Return the next step, or None at the end. Whole steps come before a failure does."""
        self._wait()
        with self._changed:
            if not self._ready:
                if self._error:
                    # A traceback on the one that is kept would keep its frames' steps alive.
                    raise copy.copy(self._error)
                return None
            notice = self._ready.popleft()
            holders = {rank % len(self.doors) for held in notice.ranks.values() for rank in held}
            self._awaited = set(holders)
        for index in holders:
            self._links[index].tell({"op": "take", "step": notice.step})
        with self._changed:
            self._changed.wait_for(lambda: self._awaited <= self._lost.keys())
            for index in self._awaited:
                raise copy.copy(self._lost[index])
        step = self._claim(notice)
        for index in holders:
            self._links[index].tell({"op": "claimed"})
        self._roll.progress()
        return step

    def _claim(self, notice: StepNotice) -> Step:
        arrays = self.catalog().arrays
        keys = {
            name: {rank: block_key(self.run, name, notice.step, rank) for rank in ranks}
            for name, ranks in notice.ranks.items()
        }
        places = {
            key: (self.door_of(rank).worker, arrays[name].block_bytes(rank))
            for name in keys
            for rank, key in keys[name].items()
        }
        try:
            claim = Claim(self._client, places, self._streaming.timeout)
        except Exception as error:
            failure = Nc2zarrError(
                f"The Dask scheduler did not accept step {notice.step} ({error!r}). "
                "It, or a worker, has gone."
            )
            self._fail(failure)
            raise failure from error
        blocks = {n: {rank: BlockRef(key, claim) for rank, key in keys[n].items()} for n in keys}
        return Step(notice.step, blocks)

    def _listen(self, index: int, link: Link) -> None:
        try:
            while True:
                message = link.receive()
                if message["op"] == "beat":
                    self._roll.hear(index, message)
                    continue
                with self._changed:
                    try:
                        self._hear(index, message)
                    except Nc2zarrError as error:
                        self._fail(error)
                    self._changed.notify_all()
        except Nc2zarrError as error:
            with self._changed:
                self._fail(error)
                self._lost[index] = self._error or error
                self._changed.notify_all()
        finally:
            link.close()

    def _hear(self, index: int, message: Message) -> None:
        match message["op"], self._tally:
            case "join", _:
                self._catalog = self._roll.join(message)
            case "notice", Tally() as tally:
                self._queue(tally.add(index, StepNotice(**message["notice"])))
            case "end", Tally() as tally:
                self._queue(tally.finish(index))
            case "taken", _:
                self._awaited.discard(index)
            case "fail", _:
                raise failure_from(message)

    def _queue(self, notices: list[StepNotice]) -> None:
        for notice in notices:
            for name, ranks in notice.ranks.items():
                if self._catalog and (absent := self._catalog.arrays[name].blocks.keys() - ranks):
                    self._tally = None  # later steps must not follow the hole
                    raise RefusedError(
                        f"Step {notice.step} of '{name}' lacks the block of {name_ranks(absent)}. "
                        "Every rank must publish the same steps."
                    )
            if notice.ranks and not notice.dropped:
                self._ready.append(notice)
                continue
            if notice.ranks:
                self.dropped.append(notice.step)
            self._tell_all({"op": "free", "step": notice.step})

    def _tell_all(self, message: Message) -> None:
        for link in self._links:
            link.tell(message)

    def _fail(self, error: Nc2zarrError) -> None:
        with self._changed:
            if self._error is None:
                self._error = error
                self._tell_all(failure_message(error))
                self._changed.notify_all()

    def _withdraw(self) -> None:
        # A closed client would try to connect again, until its own time-out.
        if self._offered and self._client.status == "running":
            self._offered = False
            # Ranks pass over a stale offer, because nothing answers at its doors.
            with contextlib.suppress(Exception):
                self._client.set_metadata([OFFER_KEY], None)

    def close(self, error: BaseException | None = None) -> None:
        """End the run. Ranks fail with the error, or without one go on and send nothing."""
        if self._closed:
            return
        self._closed = True
        if error is not None:
            kind = RefusedError if isinstance(error, RefusedError) else Nc2zarrError
            self._fail(kind(f"The consumer stopped with {type(error).__name__}: {error}"))
        with self._changed:
            self._error = self._error or RefusedError("The consumer is closed.")
            self._ready.clear()
            self._changed.notify_all()
        with self._cleanup:
            self._withdraw()
            self._tell_all({"op": "bye"})
            for listener in self._listeners:
                listener.join(self._streaming.timeout)
            for link in self._links:
                link.close()
