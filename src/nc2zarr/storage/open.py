"""From a path or URL to its storage."""

import os

from nc2zarr.options.running import Remote
from nc2zarr.storage.base import Storage
from nc2zarr.storage.local import LocalStorage


def open_storage(location: str, remote: Remote | None = None) -> Storage:
    return LocalStorage(os.path.abspath(location))


def locate(location: str, remote: Remote | None = None) -> tuple[Storage, str]:
    """Return the storage that holds one file, and the file's key in it."""
    folder, name = os.path.split(os.path.abspath(location))
    return LocalStorage(folder), name
