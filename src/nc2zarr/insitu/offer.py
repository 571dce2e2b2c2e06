"""How ranks find their workers: the consumer leaves an offer with the Dask scheduler."""

import asyncio
import base64
import hmac
import json
import os
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from nc2zarr.errors import Nc2zarrError, RefusedError
from nc2zarr.insitu.link import Link, LinkError
from nc2zarr.model.sizes import format_duration

OFFER_KEY = "nc2zarr-insitu"
# Both ends of a link must speak the same version of its messages.
PROTOCOL = 1


@dataclass(frozen=True)
class Door:
    """Where one Dask worker listens for one run. Only holders of the secret are let in."""

    worker: str
    host: str
    port: int
    timeout: float
    secret: str = field(repr=False)

    def sign(self, data: bytes) -> str:
        return hmac.new(self.secret.encode(), data, "sha256").hexdigest()

    def is_signed(self, data: bytes, signature: object) -> bool:
        plain = isinstance(signature, str) and signature.isascii()
        return plain and hmac.compare_digest(self.sign(data), str(signature))

    def pack(self, value: object) -> list[str]:
        """Return a signed pickle that fits in a message. Proxies have no other form."""
        data = pickle.dumps(value)
        return [base64.b64encode(data).decode(), self.sign(data)]

    def unpack(self, packed: list[str]) -> Any:
        data = base64.b64decode(packed[0])
        if not self.is_signed(data, packed[1]):
            raise LinkError("A message was changed on its way between a rank and a worker.")
        return pickle.loads(data)

    def enter(self, role: str, timeout: float) -> Link:
        link = Link.connect(self.host, self.port, f"The Dask worker {self.worker}", timeout)
        link.tell({"op": role, "signature": self.sign(role.encode()), "timeout": timeout})
        return link


def scheduler_address(scheduler: str, timeout: float) -> str:
    """Return the address in a scheduler file, waiting for the file; or the address itself."""
    host, _, port = scheduler.rpartition(":")
    if "://" in scheduler or (host and port.isdigit() and not os.path.exists(scheduler)):
        return scheduler
    deadline = time.monotonic() + timeout
    while True:
        try:
            with open(scheduler, "rb") as file:
                text = file.read(2**24)
            return str(json.loads(text)["address"])
        except FileNotFoundError:
            problem, may_come = "does not exist", True
        except OSError as error:
            problem, may_come = f"can't be read ({error.strerror})", False
        except (ValueError, KeyError, TypeError) as error:
            half_written = isinstance(error, ValueError) and text[:1] in (b"", b"{")
            problem, may_come = "holds no address", half_written
        if not may_come or time.monotonic() > deadline:
            raise RefusedError(
                f"The scheduler file {scheduler} {problem}. "
                "Start a scheduler with: dask scheduler --scheduler-file FILE"
            )
        time.sleep(0.1)


def find_worker(scheduler: str, rank: int, timeout: float) -> tuple[Door, Link]:
    """Wait for a consumer's offer, and connect to the worker that serves this rank."""
    # A thread of its own, because the caller may be running an event loop.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, _find(scheduler, rank, timeout)).result()


async def _find(scheduler: str, rank: int, timeout: float) -> tuple[Door, Link]:
    deadline, pause = time.monotonic() + timeout, 0.02
    while True:
        # The file is read again each time: it may be a stale one that is about to be replaced.
        address = scheduler_address(scheduler, deadline - time.monotonic())
        try:
            door = _door(await _ask(address, min(timeout, 10)), address, rank)
            return door, door.enter("rank", timeout)
        except LinkError as error:
            if time.monotonic() > deadline:
                waited = format_duration(timeout)
                raise Nc2zarrError(f"Rank {rank} gave up after {waited}. {error}") from error
        await asyncio.sleep(pause)
        pause = min(pause * 1.5, 1)


async def _ask(address: str, timeout: float) -> Any:
    """Make one call. A Dask client would stay, and send the scheduler heartbeats from each rank."""
    from distributed.core import rpc
    from distributed.security import Security

    try:
        security = Security().get_connection_args("client")
        async with rpc(address, timeout=timeout, connection_args=security) as scheduler:
            question = scheduler.get_metadata(keys=[OFFER_KEY], default=None)
            return await asyncio.wait_for(question, timeout)
    except OSError as error:
        raise LinkError(f"No Dask scheduler answers at {address}. Start it first.") from error
    except ValueError as error:
        raise RefusedError(f"'{address}' is not the address of a scheduler: {error}") from error


def _door(offer: Any, address: str, rank: int) -> Door:
    if not offer:
        raise LinkError(
            f"No consumer has asked the scheduler at {address} for data. Start `nc2zarr ingest` "
            "or an Adapter, or raise the time-out."
        )
    if offer["protocol"] != PROTOCOL:
        raise RefusedError(
            "The consumer and the simulation run versions of nc2zarr that can't talk to each "
            "other. Install the same one for both."
        )
    return Door(**offer["doors"][rank % len(offer["doors"])])
