"""A depot: the part of a run that lives in one Dask worker.

It receives the blocks of its ranks, tells the consumer when they have all finished a step, and
keeps the blocks until the consumer takes that step. Only then does Dask learn of them.
"""

import contextlib
import dataclasses
import importlib
import secrets
import socket
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from nc2zarr.buffers import bytes_of
from nc2zarr.errors import Nc2zarrError, RefusedError
from nc2zarr.executors.shelf import Reference, Shelf
from nc2zarr.insitu.link import Link, LinkError, Message, failure_message, start_thread
from nc2zarr.insitu.offer import Door
from nc2zarr.insitu.pool import Pool
from nc2zarr.insitu.residence import BlockKey, block_key, move_in, move_out
from nc2zarr.insitu.tally import StepNotice, Tally
from nc2zarr.model.schema import Array

if TYPE_CHECKING:
    from distributed import Worker

_GREETING_BYTES = 1024
_depots: dict[Door, "Depot"] = {}


def open_depot(
    run: str, shelf: Shelf | None, timeout: float, modules: Iterable[str], dask_worker: "Worker"
) -> Door:
    """Start a run's depot. `Client.run` calls this on every worker."""
    if any(depot.awaits_ranks(dask_worker) for depot in list(_depots.values())):
        raise RefusedError(
            "Another consumer is already waiting for a simulation on this cluster. "
            "Close it, or start its simulation first."
        )
    for module in modules:
        importlib.import_module(module)
    return Depot(run, shelf, timeout, dask_worker).door


def local_depot(door: Door) -> "Depot | None":
    return _depots.get(door)


@dataclass(frozen=True)
class _Parcel:
    """A block as it arrived: its bytes, or the reference to them."""

    content: Array | Reference
    shape: tuple[int, ...]
    dtype: str
    order: Any

    def open(self, shelf: Shelf | None) -> Array:
        data: Any = self.content
        if isinstance(data, Reference) and shelf:
            data = np.frombuffer(shelf.get(data), np.uint8)
        block: Array = data.view(self.dtype).reshape(self.shape, order=self.order)
        return block


class Depot:
    def __init__(self, run: str, shelf: Shelf | None, timeout: float, worker: "Worker") -> None:
        self._run, self._shelf, self._worker = run, shelf, worker
        self._lock = threading.RLock()
        self._consumer: Link | None = None
        self._ranks: list[Link] = []
        self._latest: dict[int, int] = {}
        self._tally: Tally | None = None
        self._parcels: dict[int, dict[BlockKey, _Parcel]] = {}
        self._unclaimed: list[BlockKey] = []
        self._last_word: Message | None = None
        self._pool = Pool()
        # A worker inside the consumer's process has no network address of its own.
        host = "127.0.0.1" if worker.address.startswith("inproc") else worker.ip
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, 0), family=family, backlog=socket.SOMAXCONN)
        port = listener.getsockname()[1]
        self.door = Door(worker.address, host, port, timeout, secrets.token_hex(16))
        _depots[self.door] = self
        start_thread(self._accept, listener)

    def awaits_ranks(self, worker: "Worker") -> bool:
        return worker is self._worker and self._tally is None and self._last_word is None

    def piece(self, key: BlockKey, spans: Iterable[slice]) -> Array:
        """Return a part of a block, at a step that the consumer has taken and still holds."""
        try:
            block: Any = self._worker.data[key]
        except KeyError:
            raise Nc2zarrError(f"The Dask worker {self.door.worker} lost {key}.") from None
        return np.asarray(block[*spans, ...])

    def _accept(self, listener: socket.socket) -> None:
        with listener:
            listener.settimeout(self.door.timeout)
            while self.door in _depots:
                try:
                    link = Link(listener.accept()[0], "A visitor", self.door.timeout)
                    start_thread(self._serve, link)
                except TimeoutError:
                    if self._consumer is None:
                        _depots.pop(self.door, None)
                except OSError as error:
                    self._fail(Nc2zarrError(f"{self.door.worker} can't accept a rank: {error}"))
                    return

    def _serve(self, link: Link) -> None:
        roles = {"rank": self._serve_rank, "consumer": self._serve_consumer, "read": self._read}
        with contextlib.closing(link), contextlib.suppress(LinkError):
            greeting = link.receive(_GREETING_BYTES)
            role = str(greeting["op"])
            if role in roles and self.door.is_signed(role.encode(), greeting.get("signature")):
                roles[role](link, greeting["timeout"])

    def _read(self, link: Link, timeout: float) -> None:
        for key, spans in link.receive()["pieces"]:
            try:
                piece = self.piece(tuple(key), (slice(*span) for span in spans))
            except Nc2zarrError as error:
                return link.send(failure_message(error))
            if not piece.flags.c_contiguous:
                piece = self._gathered(piece)
            link.send({"op": "piece"}, bytes_of(piece).data)
        return None

    def _gathered(self, piece: Array) -> Array:
        """Return a contiguous copy. Its memory's size is rounded up, so that few sizes are kept."""
        memory = self._pool.take(1 << (piece.nbytes - 1).bit_length())
        copy = memory[: piece.nbytes].view(piece.dtype).reshape(piece.shape)
        copy[...] = piece
        return copy

    def _serve_rank(self, link: Link, timeout: float) -> None:
        description = link.receive()
        rank = description["rank"]
        link.peer = f"Rank {rank}"
        link.beat(timeout)
        with self._lock:
            self._ranks.append(link)
            if self._last_word:
                link.tell(self._last_word)
            self._report(description)
        try:
            while (message := link.receive())["op"] not in ("close", "fail"):
                self._from_rank(link, rank, message)
            with self._lock:
                if message["op"] == "fail":
                    self._report(message)
                elif self._tally and self._latest.pop(rank, None) is not None:
                    self._announce(self._tally.finish(rank))
                self._ranks.remove(link)
            link.send({"op": "closed"})
            link.drain()
        except Exception as error:
            self._fail(error)

    def _from_rank(self, link: Link, rank: int, message: Message) -> None:
        if message["op"] == "beat":
            return
        step = self._latest[rank] = message["step"]
        if message["op"] == "seal":
            notice = StepNotice(step, {n: [rank] for n in message["names"]}, message["dropped"])
            with self._lock:
                self._announce(self._tally.add(rank, notice) if self._tally else [])
            return
        if "reference" in message:
            content = self.door.unpack(message["reference"])
        else:
            content = self._pool.take(message["bytes"])
            link.receive_into(content.data)
        parcel = _Parcel(content, tuple(message["shape"]), message["dtype"], message["order"])
        with self._lock:
            key = block_key(self._run, message["name"], step, rank)
            self._parcels.setdefault(step, {})[key] = parcel
            if self.door not in _depots:
                self._discard(step)

    def _announce(self, notices: list[StepNotice]) -> None:
        for notice in notices:
            self._report({"op": "notice", "notice": dataclasses.asdict(notice)})
        if self._tally and self._tally.finished:
            self._report({"op": "end"})

    def _report(self, message: Message) -> None:
        if self._consumer:
            self._consumer.tell(message)

    def _serve_consumer(self, link: Link, timeout: float) -> None:
        link.peer = "The consumer"
        self._consumer = link
        link.beat(timeout, self._pulse)
        try:
            link.send({"op": "welcome"})
            while (message := link.receive())["op"] != "bye":
                self._from_consumer(link, message)
            self._dismiss(message)
        except Exception as error:
            self._fail(error)
        finally:
            self._shut()

    def _pulse(self) -> Message:
        """Tell the consumer which rank is furthest behind, and how far the first has come."""
        if self._worker.status.name in ("closing", "closed", "failed"):
            self._fail(Nc2zarrError(f"The Dask worker {self.door.worker} was shut down."))
            if self._consumer:
                self._consumer.close()
        reached = [(step, rank) for rank, step in list(self._latest.items())]
        return {"last": min(reached), "first": max(reached)} if reached else {}

    def _from_consumer(self, link: Link, message: Message) -> None:
        match message["op"]:
            case "start":
                with self._lock:
                    senders = message.pop("senders")
                    self._latest = dict.fromkeys(senders, -1)
                    self._tally = Tally(senders)
                self._broadcast(message | {"shelf": self.door.pack(self._shelf)})
            case "take":
                self._take(message["step"])
                link.send({"op": "taken"})
                self._broadcast({"op": "free", "step": message["step"]})
            case "claimed":
                self._unclaimed = []
            case "free":
                self._discard(message["step"])
                self._broadcast(message)
            case "fail":
                self._dismiss(message)

    def _take(self, step: int) -> None:
        """Put a step's blocks in the worker's memory, as a scatter would."""
        parcels = self._parcels.get(step, {})
        blocks = {key: p.open(self._shelf) for key, p in parcels.items()}
        self._discard(step)
        self._unclaimed = list(parcels)
        move_in(self._worker, blocks, self.door.timeout)

    def _discard(self, step: int) -> None:
        for parcel in self._parcels.pop(step, {}).values():
            if self._shelf and isinstance(parcel.content, Reference):
                with contextlib.suppress(Nc2zarrError):
                    self._shelf.evict(parcel.content)

    def _broadcast(self, message: Message) -> None:
        for link in list(self._ranks):
            link.tell(message)

    def _fail(self, error: Exception) -> None:
        if not isinstance(error, Nc2zarrError):
            error = Nc2zarrError(f"The Dask worker {self.door.worker} failed: {error!r}")
        self._report(failure_message(error))
        self._dismiss(failure_message(error))

    def _dismiss(self, message: Message) -> None:
        """Tell every rank, once, why no more steps are wanted."""
        with self._lock:
            if self._last_word is None:
                self._last_word = message
                self._broadcast(message)

    def _shut(self) -> None:
        with self._lock:
            _depots.pop(self.door, None)
            for step in list(self._parcels):
                self._discard(step)
            self._pool = Pool()
        if self._unclaimed:
            move_out(self._worker, self._unclaimed)
        with contextlib.suppress(OSError):  # wakes the thread that accepts, so that it ends
            socket.create_connection((self.door.host, self.door.port), 1).close()
