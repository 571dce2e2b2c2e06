"""Pick the executor that a request asks for, and start it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nc2zarr import machine
from nc2zarr.executors.base import Executor
from nc2zarr.executors.threads import ThreadExecutor
from nc2zarr.model.events import Listener
from nc2zarr.options.cluster import Cluster
from nc2zarr.options.running import Resources


def spans_nodes(cluster: Cluster, resources: Resources, *, client: Any = None) -> bool:
    """Say, without starting anything, whether workers may run on another node than this one."""
    return client is not None or cluster.executor not in ("auto", "threads", "dask")


@contextmanager
def open_executor(
    cluster: Cluster,
    resources: Resources,
    listen: Listener,
    *,
    paths: Sequence[str] = (),
    fs: str | None = None,
    client: Any = None,
) -> Iterator[Executor]:
    """Start an executor, and stop whatever was started for it on the way out."""
    cores = machine.usable_cores()
    yield ThreadExecutor(min(resources.workers or cores, cores))
