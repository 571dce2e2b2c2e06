"""Convert NetCDF to Zarr: planned, fast and verified.

The names in `__all__`, and `nc2zarr.insitu`, are the public API. Everything else may change.
"""

import importlib
from typing import TYPE_CHECKING

from nc2zarr.errors import Nc2zarrError, RefusedError, VerificationError
from nc2zarr.version import __version__

if TYPE_CHECKING:
    from nc2zarr.api import convert, derive, index, info, plan, query, rechunk, sample, verify

__all__ = [
    "Nc2zarrError",
    "RefusedError",
    "VerificationError",
    "__version__",
    "convert",
    "derive",
    "index",
    "info",
    "plan",
    "query",
    "rechunk",
    "sample",
    "verify",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Import the functions on first use, so that `nc2zarr --help` does not wait for numpy."""
        if name not in __all__:
            raise AttributeError(f"module 'nc2zarr' has no attribute {name!r}")
        return getattr(importlib.import_module("nc2zarr.api"), name)

    def __dir__() -> list[str]:
        return __all__
