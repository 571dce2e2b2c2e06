"""Find a node's own flash."""

import contextlib
import os
import string
import tempfile
from collections.abc import Callable, Iterator, Mapping

from nc2zarr.errors import RefusedError

# What centres call a job's node-local space. SCRATCH is absent: it is nearly always shared.
_VARIABLES = ("SLURM_TMPDIR", "PBS_JOBFS", "LOCAL_SCRATCH", "L_SCRATCH", "LSCRATCH", "LOCAL")
_MOUNT_POINTS = (
    "/mnt/bb/$USER",
    "/lscratch/$SLURM_JOB_ID",
    "/local/scratch",
    "/scratch/local",
    "/mnt/nvme",
    "/nvme",
    "/local",
)


def _candidates(environment: Mapping[str, str]) -> Iterator[str]:
    for pattern in (*(f"${name}" for name in _VARIABLES), *_MOUNT_POINTS, "$TMPDIR", "/tmp"):
        with contextlib.suppress(KeyError):
            yield string.Template(pattern).substitute(environment)


def find_scratch(given: str | None, is_shared: Callable[[str], bool]) -> str:
    """Return the folder to stage in. Call it on the worker: `$VARIABLES` differ between nodes."""
    if given:
        folder = os.path.expanduser(os.path.expandvars(given))
        if "$" in folder and not os.path.isdir(folder):
            raise RefusedError(
                f"The scratch folder {given} names a variable that is not set on "
                f"{os.uname().nodename}. Ask the queue for local disk, or give another --scratch."
            )
        return _usable(os.path.abspath(folder))
    for folder in _candidates(os.environ):
        if os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK) and not is_shared(folder):
            return folder
    raise RefusedError(
        f"Found no node-local folder to stage in on {os.uname().nodename}. "
        "Name one with --scratch DIR, or leave out --fs nvme."
    )


def _usable(folder: str) -> str:
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise RefusedError(
            f"Can't stage in {folder} on {os.uname().nodename}: {error.strerror}. "
            "Give another --scratch."
        ) from None
    return folder
