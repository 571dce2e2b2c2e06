"""What a worker must have before it is given work: our release, and a view of our files."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from nc2zarr import machine
from nc2zarr.storage.open import local_path
from nc2zarr.version import __version__

_MOST_PATHS = 16


@contextmanager
def open_demands(paths: Sequence[str], *, remote: bool) -> Iterator[dict[str, Any]]:
    """Map each local path to a witness: something that exists only if the worker really sees it.

    The last path is the output. Every node has a `/tmp`, so its witness is a new file beside it.
    """
    token = secrets.token_hex(8)
    local = [found for path in paths if remote and (found := local_path(path))]
    one_a_folder = {os.path.dirname(path): path for path in local if os.path.exists(path)}
    witnesses = {path: path for path in list(one_a_folder.values())[:_MOST_PATHS]}
    marker = None
    if local and local_path(paths[-1]):
        folder = str(machine.nearest_folder(os.path.dirname(local[-1])))
        # An output that exists now may be renamed before a late worker looks.
        witnesses.pop(local[-1], None)
        marker = os.path.join(folder, f".nc2zarr-witness-{token}")
        with suppress(OSError), open(marker, "x"):
            witnesses[folder] = marker
    try:
        yield {"token": token, "version": __version__, "paths": witnesses}
    finally:
        if marker:
            with suppress(OSError):
                os.remove(marker)
