"""A rank's connection to its worker: sends in the background, and counts steps in flight."""

import queue
import threading
from typing import Any

import numpy as np

from nc2zarr.errors import Nc2zarrError
from nc2zarr.executors.shelf import Shelf
from nc2zarr.insitu.link import LinkError, Message, failure_from, failure_message, start_thread
from nc2zarr.insitu.offer import find_worker
from nc2zarr.insitu.pool import Pool
from nc2zarr.model.schema import Array, DType

# The allocator itself reuses smaller buffers.
_POOLED_BYTES = 128 * 1024


class Uplink:
    """Joins a run. `order` is the consumer's: which arrays and steps it wants, and from whom."""

    def __init__(self, scheduler: str, description: Message, buffer: int, timeout: float) -> None:
        self._door, self._link = find_worker(scheduler, description["rank"], timeout)
        self._rank, self._buffer = description["rank"], buffer
        self._changed = threading.Condition()
        self._in_flight: set[int] = set()
        self._outbox: queue.SimpleQueue[tuple[Message, Array | None]] = queue.SimpleQueue()
        self._pool = Pool()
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
        with self._changed:
            if wait and len(self._in_flight) >= self._buffer:
                self._changed.wait_for(
                    lambda: not self.wanted() or len(self._in_flight) < self._buffer
                )
            if len(self._in_flight) >= self._buffer:
                return False
            self._in_flight.add(step)
            return True

    def send_block(self, name: str, step: int, values: Array, dtype: DType) -> None:
        """Queue a copy. Column-major values stay so, which spares the rank a transposition."""
        if values.nbytes < _POOLED_BYTES:
            copy = values.astype(dtype, order="K")
        else:
            strides = [abs(s) for s, n in zip(values.strides, values.shape, strict=True) if n > 1]
            order: Any = "F" if strides[0] < strides[-1] else "C"
            copy = self._pool.take(values.nbytes).view(dtype).reshape(values.shape, order=order)
            copy[...] = values
        self._outbox.put(({"op": "block", "name": name, "step": step}, copy))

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
            self._pool = Pool()

    def _send_all(self) -> None:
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
        order: Any = "F" if copy.flags.f_contiguous else "C"
        data = copy.ravel(order).view(np.uint8).data
        message |= {
            "shape": copy.shape,
            "dtype": copy.dtype.str,
            "order": order,
            "bytes": len(data),
        }
        if self._shelf and len(data) > self._shelf.threshold:
            self._link.send(message | {"reference": self._door.pack(self._shelf.put(data))})
        else:
            self._link.send(message, data)

    def _listen(self) -> None:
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
