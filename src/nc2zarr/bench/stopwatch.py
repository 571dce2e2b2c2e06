"""Time one read by one client, and find out separately what it fetches and what it returns."""

import functools
import time
from collections.abc import Iterator
from typing import NamedTuple

from nc2zarr.bench.clients import Client
from nc2zarr.bench.fingerprint import MODULUS, fingerprint
from nc2zarr.bench.page_cache import evict
from nc2zarr.bench.patterns import Read
from nc2zarr.bench.peak_memory import with_peak_memory
from nc2zarr.bench.traffic import Traffic
from nc2zarr.model.box import Box, slab
from nc2zarr.model.schema import Array
from nc2zarr.model.sizes import MIB

# A large read is streamed in pieces of this size, or of two chunks for each worker.
PIECE_BYTES = 64 * MIB


class Lap(NamedTuple):
    """`still_cached` says why a cold read may have been served from memory."""

    open_seconds: float
    read_seconds: float
    still_cached: str | None


class Audit(NamedTuple):
    """`traffic` leaves the opening out, and is None where the system can't count it."""

    traffic: Traffic | None
    peak_memory: int
    fingerprint: int


def pieces(client: Client, read: Read) -> Iterator[Box]:
    """Cut a read along the edges of chunks, so that none is decoded twice."""
    chunks, itemsize = client.task_shape, client.variable.itemsize
    most = max(PIECE_BYTES // itemsize, 2 * (client.workers or 0) * Box.whole(chunks).size)
    for box in read.boxes:
        if box.size <= most:
            yield box
        else:
            unit = tuple(map(min, chunks, box.shape))
            counts = (n // u for n, u in zip(slab(box.shape, unit, most), unit, strict=True))
            tile = tuple(count * length for count, length in zip(counts, chunks, strict=True))
            yield from (part for _, part in box.tiles(tile))


def warm_up(client: Client) -> None:
    """Get imports, threads and connections out of the way of the first measurement."""
    with client.session() as session:
        session.open()
        session.load(Box.whole((1,) * len(client.variable.shape)))


def lap(client: Client, read: Read, *, cold: bool) -> Lap:
    boxes = list(pieces(client, read))
    problem = evict(client.target.local_files(client.variable.name, read)) if cold else None
    with client.session() as session:
        began = time.perf_counter()
        session.open()
        opened = time.perf_counter()
        for box in boxes:
            session.load(box)
        return Lap(opened - began, time.perf_counter() - opened, problem)


def audit(client: Client, read: Read) -> Audit:
    """Do the read once more, without a clock. This also fills the page cache for a warm read."""
    requests = nbytes = peak = total = 0
    with client.session(counted=True) as session:
        session.open()

        def counted_load(box: Box) -> tuple[Traffic | None, Array]:
            before, values, after = session.traffic(), session.load(box), session.traffic()
            return (after.since(before) if after and before else None), values

        for box in pieces(client, read):
            (moved, values), rise = with_peak_memory(functools.partial(counted_load, box))
            if moved:
                requests, nbytes = requests + moved.requests, nbytes + moved.nbytes
            # Memory that a reader's thread kept from an earlier read is reused without a rise.
            peak = max(peak, rise, values.nbytes)
            total += fingerprint(client.physical(values), box)
            del values
    return Audit(moved and Traffic(requests, nbytes), peak, total % MODULUS)
