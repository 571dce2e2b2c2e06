"""Tasks that show what an executor did with them. Workers import this module."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from nc2zarr.errors import BadInputError


@dataclass(frozen=True)
class Echo:
    value: int
    seconds: float = 0
    nbytes: int = 0

    def __call__(self):
        time.sleep(self.seconds)
        return self.value, os.getpid()


@dataclass(frozen=True)
class Refuse:
    nbytes: int = 0

    def __call__(self):
        raise BadInputError("a.nc is damaged.")


@dataclass(frozen=True)
class Crash:
    """Kills its worker: every time, or only until the file `once` exists."""

    once: Path | None = None
    nbytes: int = 0

    def __call__(self):
        if self.once and self.once.exists():
            return -1, os.getpid()
        if self.once:
            self.once.touch()
        return os.kill(os.getpid(), signal.SIGKILL)
