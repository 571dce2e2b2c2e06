"""The private folder where a cluster's workers find its scheduler and its credentials."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nc2zarr.errors import Nc2zarrError, RefusedError

if TYPE_CHECKING:
    from distributed import Security


@dataclass(frozen=True)
class Rendezvous:
    folder: str

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _write(self, name: str, text: str) -> None:
        partial = self._path(name + ".partial")
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(text)
        os.replace(partial, self._path(name))

    def _read(self, name: str) -> str:
        with open(self._path(name)) as file:
            return file.read()

    def is_open(self) -> bool:
        return os.path.isdir(self.folder)

    def issue_credentials(self) -> None:
        """Whoever can talk to a scheduler can run code as its owner, on loopback too."""
        from distributed import Security

        made = Security.temporary()
        self._write("cluster.crt", made.tls_ca_file)
        self._write("cluster.key", made.tls_worker_key)

    def security(self) -> "Security":
        from distributed import Security

        # Given as text: Dask would take a path with a newline in it for a certificate.
        certificate, key = self._read("cluster.crt"), self._read("cluster.key")
        files = {"tls_ca_file": certificate}
        for role in ("client", "scheduler", "worker"):
            files |= {f"tls_{role}_cert": certificate, f"tls_{role}_key": key}
        return Security(require_encryption=True, **files)

    def announce(self, address: str, interface: str | None) -> None:
        self._write("scheduler.json", json.dumps({"address": address, "interface": interface}))

    def wait(self, seconds: float) -> tuple[str, str | None]:
        """Return the scheduler's address and the workers' interface, once they are announced."""
        deadline = time.monotonic() + seconds
        # Listing the folder gets past NFS's memory of a name that was missing.
        while "scheduler.json" not in os.listdir(self.folder):
            if time.monotonic() > deadline:
                raise Nc2zarrError(f"No scheduler appeared in {self.folder}.")
            time.sleep(0.02)
        announced = json.loads(self._read("scheduler.json"))
        return announced["address"], announced["interface"]


@contextmanager
def open_rendezvous(parent: str | None) -> Iterator[Rendezvous]:
    """Make the folder, for its owner alone, in `parent` or else among the temporary files."""
    try:
        folder = os.path.abspath(tempfile.mkdtemp(prefix=".nc2zarr-cluster-", dir=parent))
    except OSError as error:
        raise RefusedError(
            f"Can't keep the cluster's credentials in {parent or 'the temporary folder'}: "
            f"{error.strerror}. Run from a folder that you can write to."
        ) from None
    try:
        yield Rendezvous(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
