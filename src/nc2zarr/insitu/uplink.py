"""A rank's connection to its worker: sends in the background, and counts steps in flight."""

import contextlib
import os
import queue
import sys
import threading
from collections import defaultdict
from typing import Any

import numpy as np

from nc2zarr.errors import Nc2zarrError
from nc2zarr.executors.shelf import Shelf
from nc2zarr.insitu.link import LinkError, Message, failure_from, failure_message, start_thread
from nc2zarr.insitu.offer import find_worker
from nc2zarr.model.schema import Array, DType


class Uplink:
    """Joins a run. `order` is the consumer's: which arrays and steps it wants, and from whom."""

    def __init__(self, scheduler: str, description: Message, buffer: int, timeout: float) -> None:
        self._door, self._link = find_worker(scheduler, description["rank"], timeout)
        self._rank, self._buffer = description["rank"], buffer
        self._changed = threading.Condition()
        self._in_flight: set[int] = set()
        self._outbox: queue.SimpleQueue[tuple[Message, Array | None]] = queue.SimpleQueue()
        # Copies that were sent, by array and order. A fresh one costs more in page faults.
        self._spare: defaultdict[tuple[str, str], list[Array]] = defaultdict(list)
        self._error: Nc2zarrError | None = None
        self._dismissed = False
        self._shelf: Shelf | None = None
        self.order: Message = {}
        self._link.tell(description)
        self._link.beat(self._door.timeout)
        self._listener = start_thread(self._listen)
        self._sender = start_thread(self._send_all)
        try:
            with self._changed:
                self._changed.wait_for(lambda: self.order or not self.wanted())
        except BaseException:
            self._link.close()
            raise

    def wanted(self) -> bool:
        """Return whether a consumer still listens. If the run has failed, raise why."""
        if self._error:
            raise self._error
        return not self._dismissed

    def admit(self, step: int, *, wait: bool) -> bool:
        """Count a step as in flight, if there is room for it or once there is."""
        # Only the caller's thread adds, so room that it has seen stays.
        if wait and len(self._in_flight) >= self._buffer:
            with self._changed:
                self._changed.wait_for(
                    lambda: not self.wanted() or len(self._in_flight) < self._buffer
                )
        if len(self._in_flight) >= self._buffer:
            return False
        self._in_flight.add(step)
        return True

    def send_block(self, name: str, step: int, values: Array, dtype: DType) -> None:
        """Queue a copy. Column-major values stay so, which spares the rank a transposition."""
        order: Any = "C" if values.flags.c_contiguous else _nearest_order(values)
        spare = self._spare[name, order]
        copy = spare.pop() if spare else np.empty(values.shape, dtype, order)
        copy[...] = values
        self._outbox.put(({"op": "block", "name": name, "step": step, "order": order}, copy))

    def seal(self, step: int, names: list[str], dropped: bool) -> None:
        self._outbox.put(({"op": "seal", "step": step, "names": names, "dropped": dropped}, None))

    def close(self, error: Nc2zarrError | None) -> None:
        """Send what is queued, and wait until the worker has it all."""
        self._outbox.put((failure_message(error) if error else {"op": "close"}, None))
        try:
            self._sender.join()
            self._listener.join()
        finally:
            self._link.close()
            self._spare.clear()

    def _send_all(self) -> None:
        _give_way()
        last = False
        while not last:
            message, copy = self._outbox.get()
            last = message["op"] in ("close", "fail")
            try:
                if last or not (self._dismissed or self._error):
                    self._send(message, copy)
            except LinkError:
                return  # the listener finds out why
            except Exception as error:
                self._end(Nc2zarrError(f"Rank {self._rank} could not send a block. {error}"))
                self._link.tell(failure_message(self._error or error))
                return
            del copy

    def _send(self, message: Message, copy: Array | None) -> None:
        if copy is None:
            self._link.send(message)
            return
        data = copy.ravel(message["order"]).view(np.uint8).data
        message |= {"shape": copy.shape, "dtype": copy.dtype.str, "bytes": len(data)}
        if self._shelf and len(data) > self._shelf.threshold:
            self._link.send(message | {"reference": self._door.pack(self._shelf.put(data))})
        else:
            self._link.send(message, data)
        self._spare[message["name"], message["order"]].append(copy)

    def _listen(self) -> None:
        _give_way()
        try:
            while (message := self._link.receive())["op"] != "closed":
                self._hear(message)
        except Nc2zarrError as error:
            self._end(error)
        finally:
            self._link.close()

    def _hear(self, message: Message) -> None:
        with self._changed:
            match message["op"]:
                case "start":
                    self._shelf = self._door.unpack(message["shelf"])
                    self.order = message
                case "free":
                    self._in_flight.discard(message["step"])
                case "bye":
                    self._dismissed = True
                case "fail":
                    self._end(failure_from(message))
            self._changed.notify_all()

    def _end(self, error: Nc2zarrError) -> None:
        with self._changed:
            if not (self._dismissed or self._error):
                self._error = error
            self._changed.notify_all()


def _give_way() -> None:
    """Keep this thread's share of the core, but let it not push the solver aside as it wakes."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _nearest_order(values: Array) -> str:
    strides = [abs(s) for s, n in zip(values.strides, values.shape, strict=True) if n > 1]
    return "F" if strides[0] < strides[-1] else "C"
