"""Turn what the user named as input into one source."""

from collections.abc import Collection, Sequence

from nc2zarr.errors import RefusedError
from nc2zarr.model.events import Listener
from nc2zarr.options.reading import Reading
from nc2zarr.options.running import Remote
from nc2zarr.sources.base import Source
from nc2zarr.sources.netcdf import open_netcdf


def open_inputs(
    inputs: Sequence[str],
    reading: Reading,
    remote: Remote,
    listen: Listener,
    *,
    keep: Collection[str] = (),
) -> Source:
    """Open one file."""
    if len(inputs) != 1 or reading != Reading():
        raise RefusedError("Only one file, read whole, is supported so far.")
    return open_netcdf(inputs[0], remote, listen)
