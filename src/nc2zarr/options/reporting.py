"""Options for where a benchmark saves its results."""

import os
from dataclasses import dataclass

from nc2zarr.errors import RefusedError
from nc2zarr.options.declare import option, text


def output_file(value: object) -> str:
    """Parse the path of a file to write, so that a typo is refused before the work, not after."""
    path = text(value)
    folder = os.path.dirname(path) or "."
    if not path or os.path.isdir(path):
        raise RefusedError(f"'{path}' is not the name of a file.")
    if not os.path.isdir(folder):
        raise RefusedError(f"There is no folder '{folder}' to hold '{path}'. Create it first.")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise RefusedError(f"'{path}' can't be written. Choose another place.")
    # `--csv a.nc b.nc` is an easy slip, and would cost a data file.
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with open(path, "rb") as file:
            if file.read(4) in (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF"):
                raise RefusedError(f"'{path}' is a NetCDF file. Give another name to write to.")
    return path


def _image_file(value: object) -> str:
    if not text(value).lower().endswith((".png", ".svg", ".pdf")):
        raise RefusedError(f"'{value}' must end in .png, .svg or .pdf.")
    return output_file(value)


@dataclass(frozen=True)
class Reporting:
    """Reports"""

    csv: str | None = option(None, output_file, "FILE", "Save the results as CSV; - is stdout.")
    plot: str | None = option(None, _image_file, "FILE", "Draw the results: .png, .svg or .pdf.")
    report: str | None = option(
        None, output_file, "FILE.html", "Save one self-contained page with tables and plots."
    )
