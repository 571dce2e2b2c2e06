"""A link: one TCP connection that carries JSON messages, raw blocks and heartbeats.

Dask's own connections copy through an event loop, and fall silent while that loop is busy. A
link moves a block in one system call, and tells a slow peer from a dead one.
"""

import contextlib
import json
import socket
import struct
import threading
from collections.abc import Callable
from typing import Any

from nc2zarr.errors import Nc2zarrError, RefusedError
from nc2zarr.model.sizes import MIB, format_duration

Message = dict[str, Any]

MESSAGE_LIMIT = 256 * MIB
# macOS refuses a transfer of 2 GiB or more in one call.
_CALL_BYTES = 1024 * MIB
_LENGTH = struct.Struct("!I")


class LinkError(Nc2zarrError):
    """The other end has died, fallen silent, or can't be reached."""


def failure_message(error: BaseException) -> Message:
    return {"op": "fail", "text": str(error), "refused": isinstance(error, RefusedError)}


def failure_from(message: Message) -> Nc2zarrError:
    return (RefusedError if message["refused"] else Nc2zarrError)(message["text"])


def start_thread(target: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name="nc2zarr-insitu", daemon=True)
    thread.start()
    return thread


class Link:
    """Any thread may send; one receives. `peer` starts a sentence, such as 'Rank 3'."""

    def __init__(self, connection: socket.socket, peer: str, timeout: float) -> None:
        self.peer = peer
        self._socket = connection
        self._timeout = timeout
        self._sending = threading.Lock()
        self._ended = threading.Event()
        # Python's time-outs would poll, and take the GIL back for every few megabytes.
        connection.settimeout(None)
        limit = struct.pack("ll", int(timeout), int(timeout % 1 * 1e6))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, limit)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @classmethod
    def connect(cls, host: str, port: int, peer: str, timeout: float) -> "Link":
        try:
            return cls(socket.create_connection((host, port), timeout), peer, timeout)
        except OSError as error:
            raise LinkError(
                f"{peer} can't be reached at {host}:{port} ({error}). Ranks and the consumer "
                "need a direct route to every worker."
            ) from error

    def send(self, message: Message, payload: memoryview | bytes = b"") -> None:
        text = json.dumps(message).encode()
        try:
            with self._sending:
                self._socket.sendall(_LENGTH.pack(len(text)) + text)
                for start in range(0, len(payload), _CALL_BYTES):
                    self._socket.sendall(payload[start : start + _CALL_BYTES])
        except OSError as error:
            raise self._lost(error) from error

    def tell(self, message: Message) -> None:
        """Send, and leave it to the receiving thread to report a lost peer."""
        with contextlib.suppress(LinkError):
            self.send(message)

    def receive(self, limit: int = MESSAGE_LIMIT) -> Message:
        length = bytearray(_LENGTH.size)
        self.receive_into(memoryview(length))
        (size,) = _LENGTH.unpack(length)
        if size <= limit:
            text = bytearray(size)
            self.receive_into(memoryview(text))
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(message := json.loads(text), dict) and "op" in message:
                    return message
        raise LinkError(f"{self.peer} sent something that is not a message of nc2zarr's.")

    def receive_into(self, view: memoryview) -> None:
        while view:
            try:
                count = self._socket.recv_into(view[:_CALL_BYTES], 0, socket.MSG_WAITALL)
            except OSError as error:
                raise self._lost(error) from error
            if not count:
                raise self._lost(None)
            view = view[count:]

    def beat(self, peer_timeout: float, pulse: Callable[[], Message] = dict) -> None:
        """Send heartbeats, with whatever `pulse` adds, often enough for the peer's time-out."""

        def run() -> None:
            while not self._ended.wait(min(peer_timeout / 5, 2)):
                self.tell({"op": "beat", **pulse()})

        start_thread(run)

    def drain(self) -> None:
        """Wait for the peer to close. Closing first could destroy what it has yet to read."""
        with contextlib.suppress(LinkError):
            while True:
                self.receive()

    def close(self) -> None:
        self._ended.set()
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with self._sending:
            self._socket.close()

    def _lost(self, error: OSError | None) -> LinkError:
        if isinstance(error, BlockingIOError):
            return LinkError(
                f"{self.peer} has been silent for {format_duration(self._timeout)}. Look at its "
                "log, or raise the time-out if it was only busy."
            )
        return LinkError(f"{self.peer} died, or ended without closing. Look at its log.")
