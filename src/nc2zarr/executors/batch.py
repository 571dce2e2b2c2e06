"""What a Dask worker does with one message: check that it is fit to work, then run some tasks."""

import os
import pickle
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from nc2zarr.errors import Nc2zarrError, RefusedError
from nc2zarr.version import __version__

_SATISFIED: set[str] = set()


@dataclass(frozen=True)
class Outcome:
    """The results of the tasks that finished, and the failure that stopped the rest."""

    results: list[Any]
    seconds: float
    failure: Exception | None = None
    trace: str = ""


class Call:
    """Unpickling this runs a batch, so a scheduler passes on bytes and needs no nc2zarr.

    The arguments are plain values: a worker of another release can still say what it is.
    """

    def __init__(self, demands: dict[str, Any], calls: Sequence[Any], at_once: int) -> None:
        import cloudpickle

        self._arguments = (demands, cloudpickle.dumps(calls), at_once)

    def __reduce__(self) -> tuple[Any, ...]:
        return run_batch, self._arguments


def run_batch(demands: dict[str, Any], pickled: bytes, at_once: int) -> Outcome:
    start = time.perf_counter()
    results: list[Any] = []
    try:
        _check(demands)
        calls = pickle.loads(pickled)
        if at_once > 1 and len(calls) > 1:
            with ThreadPoolExecutor(at_once) as pool:
                results.extend(pool.map(lambda call: call(), calls))
        else:
            results.extend(call() for call in calls)
    except Exception as error:
        trace = f"On {os.uname().nodename}:\n{traceback.format_exc()}"
        return Outcome(results, time.perf_counter() - start, _portable(error), trace)
    return Outcome(results, time.perf_counter() - start)


def _check(demands: dict[str, Any]) -> None:
    if demands["token"] in _SATISFIED:
        return
    node = os.uname().nodename
    if demands["version"] != __version__:
        raise RefusedError(
            f"The worker on {node} runs nc2zarr {__version__}, and this is {demands['version']}. "
            "Install the same release there, or select its environment with --prologue."
        )
    for path, witness in demands["paths"].items():
        if not os.path.exists(witness):
            seen = "another folder at" if os.path.exists(path) else "no"
            raise RefusedError(
                f"The worker on {node} sees {seen} {path}. "
                "Inputs and output must be on a file system that all nodes share."
            )
    _SATISFIED.add(demands["token"])


def _portable(error: Exception) -> Exception:
    """Some exceptions don't survive pickling."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return Nc2zarrError(f"{type(error).__name__}: {error}")
    return error
