"""An HTTP proxy on loopback that stands for a bad network: it is slow, busy, and drops calls."""

import http.client
import random
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

# busy    answers 503
# drop    closes the connection before the server hears of the request
# lose    lets the server act, then closes the connection without its reply
# cut     closes the connection halfway through the reply
# refuse  answers 403, which no client tries again
FAULTS = ("busy", "drop", "lose", "cut")


class Call(NamedTuple):
    method: str
    path: str
    range: str | None


Chooser = Callable[[Call], str | None]


def at_random(rate: float, seed: int = 0, kinds: tuple[str, ...] = FAULTS) -> Chooser:
    """Give this share of all calls one of the faults."""
    dice = random.Random(seed)
    return lambda _: dice.choice(kinds) if dice.random() < rate else None


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free port of 127.0.0.1 while it is entered as a context."""

    request_queue_size = 256

    def __init__(self, handler: type[BaseHTTPRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address) -> None:
        """Clients that hang up are part of the tests."""


class Proxy(LoopbackServer):
    """Relays `url` to a server on loopback. `latency` and `fault` may be changed as it runs.

    `calls` lists what was asked, `faults` counts what was done to it, and `busiest` is the most
    calls that were ever open at once.
    """

    def __init__(self, upstream: str, *, latency: float = 0, fault: Chooser | None = None) -> None:
        self.upstream = urlsplit(upstream)
        if self.upstream.hostname != "127.0.0.1":
            raise ValueError("The proxy relays to 127.0.0.1 only.")
        super().__init__(_Relay)
        self.latency = latency
        self.fault = fault
        self.calls: list[Call] = []
        self.faults: Counter[str] = Counter()
        self.busiest = 0
        self._open = 0
        self._lock = threading.Lock()

    def admit(self, call: Call) -> str | None:
        """Record a call, delay it, and choose its fault."""
        with self._lock:
            self.calls.append(call)
            self._open += 1
            self.busiest = max(self.busiest, self._open)
            fault = self.fault(call) if self.fault else None
            if fault:
                self.faults[fault] += 1
        time.sleep(self.latency)
        with self._lock:
            self._open -= 1
        return fault


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def setup(self) -> None:
        super().setup()
        self.onward = http.client.HTTPConnection(self.server.upstream.netloc)

    def finish(self) -> None:
        self.onward.close()
        super().finish()

    def log_message(self, *_) -> None:
        pass

    def relay(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return self.hang_up()
        fault = self.server.admit(Call(self.command, self.path, self.headers.get("Range")))
        if fault == "drop":
            return self.hang_up()
        if fault in ("busy", "refuse"):
            self.send_head(503 if fault == "busy" else 403, [("Content-Length", "0")])
            return None
        status, headers, reply = self.ask(body)
        if fault == "lose" or (fault == "cut" and not reply):
            return self.hang_up()
        self.send_head(status, headers)
        self.wfile.write(reply[: len(reply) // 2] if fault == "cut" else reply)
        return self.hang_up() if fault == "cut" else None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def ask(self, body: bytes) -> tuple[int, list[tuple[str, str]], bytes]:
        # The Host header goes on unchanged, since S3 signs it.
        self.onward.request(self.command, self.path, body or None, dict(self.headers))
        response = self.onward.getresponse()
        reply = response.read()
        headers = [pair for pair in response.getheaders() if pair[0] != "Transfer-Encoding"]
        if response.getheader("Content-Length") is None:
            headers.append(("Content-Length", str(len(reply))))
        return response.status, headers, reply

    def send_head(self, status: int, headers: list[tuple[str, str]]) -> None:
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()

    def hang_up(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
