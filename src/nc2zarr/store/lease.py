"""One writer at a time, on any storage, with no locks.

A writer puts down its own claim and then looks for others, so of two that start together at least
one sees the other. It renews the claim every few seconds, and one that is not renewed expires.
"""

import contextlib
import functools
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from nc2zarr.errors import BadInputError, Nc2zarrError, RefusedError
from nc2zarr.model.events import Listener, Notice
from nc2zarr.storage.base import Storage
from nc2zarr.store.catalog import OURS, Json, dump, read_json

LEASES = f"{OURS}/leases"
RENEW_SECONDS = 3.0
EXPIRY_SECONDS = 20.0

_POLL_SECONDS = 0.2
# The older of two claims that meet gives the younger this long to withdraw.
_GRACE_SECONDS = 1.0
# A claim whose own time is this old has expired by any clock that is roughly right.
_LONG_AGO_SECONDS = 600.0


@functools.cache
def _process_space() -> str:
    """Name the set of processes whose ids we can look up. Containers may share a host name."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            return boot.read().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return os.uname().nodename


def _is_running(claim: Json) -> bool:
    import psutil

    try:
        process = psutil.Process(claim["pid"])
        return process.status() != psutil.STATUS_ZOMBIE and (
            process.create_time() <= float(claim["since"]) + 2
        )
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


class Lease:
    """Claims that are `shared`, as those of the parts of one plan, do not exclude each other."""

    def __init__(self, storage: Storage, shared: bool) -> None:
        self._storage, self._key = storage, f"{LEASES}/{os.urandom(8).hex()}.json"
        self._claim: dict[str, Any] = {
            "host": os.uname().nodename,
            "space": _process_space(),
            "pid": os.getpid(),
            "since": time.time(),
            "shared": shared,
        }
        self._over = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        self._is_lost = False

    def take(self, listen: Listener) -> None:
        self._write()
        for entry in list(self._storage.walk(LEASES)):
            if entry.key != self._key and entry.key.endswith(".json"):
                self._outlast(entry.key, listen)

    def keep_alive(self) -> None:
        """Start renewing. It takes a thread, so call it once nothing more will be forked."""
        self.renew()
        self._renewer.start()

    def renew(self) -> None:
        """Raise unless the lease is still ours."""
        self._is_lost = self._is_lost or self._storage.stat(self._key) is None
        self.check()
        self._write()

    def check(self) -> None:
        """Raise if a renewal has found the lease gone."""
        if self._is_lost:
            raise LeaseLostError(
                f"Another writer took over {self._storage} while this one was stalled, or its "
                f"{OURS} folder was deleted. This run has stopped without committing."
            )

    def release(self) -> None:
        self._over.set()
        if self._renewer.is_alive():
            self._renewer.join()
        with contextlib.suppress(OSError):  # it expires by itself
            self._storage.delete([self._key])

    def _write(self) -> None:
        self._storage.write(self._key, dump({**self._claim, "renewed": time.time()}))

    def _keep_renewing(self) -> None:
        while not self._over.wait(RENEW_SECONDS) and not self._is_lost:
            with contextlib.suppress(OSError, LeaseLostError):
                self.renew()

    def _read(self, key: str) -> Json | None:
        try:
            claim = read_json(self._storage, key)
        except BadInputError:  # torn by a power loss, which ended its writer too
            claim = {}
        if claim is not None and claim.keys() < {*self._claim, "renewed"}:
            self._storage.delete([key])
            return None
        return claim

    def _outlast(self, key: str, listen: Listener) -> None:
        """Return once another claim is gone, or refuse."""
        first, began = self._read(key), time.monotonic()
        if first is None or (first["shared"] and self._claim["shared"]):
            return
        is_here = first["space"] == self._claim["space"]
        writer = f"process {first['pid']} on {first['host']}"
        is_dead = not _is_running(first) if is_here else _age(first) > _LONG_AGO_SECONDS
        if not (is_here or is_dead):
            listen(Notice(f"Waiting up to {EXPIRY_SECONDS:.0f} s for a sign of {writer}."))
        while not is_dead and (claim := self._read(key)):
            waited = time.monotonic() - began
            may_withdraw = claim["since"] > self._claim["since"] and waited < _GRACE_SECONDS
            if (is_here or claim != first) and not may_withdraw:
                raise RefusedError(
                    f"{self._storage} is being written by {writer}. "
                    "Wait for it to finish, or stop it and try again."
                )
            is_dead = waited > EXPIRY_SECONDS
            time.sleep(_POLL_SECONDS)
        self._storage.delete([key])


class LeaseLostError(Nc2zarrError):
    """The store is another writer's now, so nothing more may be written or removed."""


def _age(claim: Json) -> float:
    return time.time() - float(claim["renewed"])


@contextlib.contextmanager
def leasing(storage: Storage, listen: Listener, *, shared: bool = False) -> Iterator[Lease]:
    """Hold the store. Folders that were made only for the claim go with it."""
    made = [] if shared else _folders_to_tidy(storage)
    lease = Lease(storage, shared)
    try:
        lease.take(listen)
        yield lease
    finally:
        lease.release()
        with contextlib.suppress(OSError):
            for folder in made:
                os.rmdir(folder)


def _folders_to_tidy(storage: Storage) -> list[str]:
    if (path := storage.path) is None:
        return []
    folders = [os.path.join(path, LEASES), os.path.join(path, OURS)]
    while not os.path.lexists(path):
        folders.append(path)
        path = os.path.dirname(path)
    return folders
