"""The receipts of a job, saved in batches as it runs.

A file is a checksum, a line of JSON that lists the receipts, and their records. One that a crash
has torn is passed over, and its regions are done again.
"""

import json
import os
import time
from collections.abc import Iterator

import numpy as np
import xxhash

from nc2zarr.model.box import Box
from nc2zarr.model.records import RECORD, Receipt
from nc2zarr.storage.base import Storage
from nc2zarr.store.catalog import OURS, dump
from nc2zarr.store.many import each

RECEIPTS = f"{OURS}/receipts"

# A crash loses the receipts of about a hundredth of the run, within these bounds in seconds.
_SOONEST, _LATEST = 0.05, 30.0
_DIGEST = 8


class Journal:
    def __init__(self, storage: Storage, job_id: str) -> None:
        self._storage, self._folder = storage, f"{RECEIPTS}/{job_id}"
        self._waiting: list[Receipt] = []
        self._began = self._saved = time.monotonic()

    def add(self, receipt: Receipt) -> None:
        self._waiting.append(receipt)
        now = time.monotonic()
        if now - self._saved >= min(max((now - self._began) / 100, _SOONEST), _LATEST):
            self.save()

    def save(self) -> None:
        if not self._waiting:
            return
        listed = [[r.name, *r.region, r.records.shape, r.stored_bytes] for r in self._waiting]
        body = b"".join([dump(listed), b"\n", *(r.records.tobytes() for r in self._waiting)])
        key = f"{self._folder}/{time.time_ns():020d}-{os.urandom(6).hex()}"
        self._storage.write(key, xxhash.xxh3_64_digest(body) + body)
        self._waiting, self._saved = [], time.monotonic()

    def read(self) -> list[Receipt]:
        """Return the latest receipt of each region."""
        keys = sorted(entry.key for entry in self._storage.walk(self._folder))
        files = each(self._storage, self._read, keys)
        return list({(r.name, r.region): r for data in files for r in _parse(data)}.values())

    def _read(self, key: str) -> bytes:
        try:
            return bytes(self._storage.read(key))
        except FileNotFoundError:  # another part's file, on its way to its final name
            return b""


def _parse(data: bytes) -> Iterator[Receipt]:
    if xxhash.xxh3_64_digest(data[_DIGEST:]) != data[:_DIGEST]:
        return
    listed, _, rest = data[_DIGEST:].partition(b"\n")
    records = np.frombuffer(rest, RECORD)
    for name, start, stop, grid, stored_bytes in json.loads(listed):
        count = Box.whole(grid).size
        own, records = records[:count].reshape(grid).copy(), records[count:]
        yield Receipt(name, Box(tuple(start), tuple(stop)), own, stored_bytes)
