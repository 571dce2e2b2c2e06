"""Decide where tasks will run, without starting anything."""

import os
import shlex
import sys
from dataclasses import dataclass
from typing import Any

from nc2zarr import machine
from nc2zarr.errors import RefusedError
from nc2zarr.executors.allocation import Allocation, Node, current_allocation
from nc2zarr.executors.queues.base import Dialect
from nc2zarr.executors.queues.dialects import DIALECTS
from nc2zarr.executors.queues.queue import Queue, own_settings
from nc2zarr.options.cluster import Cluster
from nc2zarr.options.running import Resources


@dataclass(frozen=True)
class Threads:
    """`advice` is for someone who is about to compute on a login node."""

    workers: int
    advice: str | None = None


@dataclass(frozen=True)
class Nodes:
    """Worker processes on the nodes of our job, or with no allocation on this machine."""

    placed: list[tuple[Node, int]]
    allocation: Allocation | None = None

    @property
    def workers(self) -> int:
        return sum(count for _, count in self.placed)


@dataclass(frozen=True)
class Attached:
    """Someone else's cluster: a client of it, or None to connect to `--scheduler`."""

    client: Any


Venue = Threads | Nodes | Queue | Attached


def choose_venue(
    cluster: Cluster, resources: Resources, *, fs: str | None = None, client: Any = None
) -> Venue:
    cluster = cluster.with_site_defaults()
    if client is not None or cluster.scheduler:
        return Attached(client)
    cores = machine.usable_cores()
    here = min(resources.workers or cores, cores)
    if cluster.executor == "threads":
        return Threads(here)
    if cluster.executor == "dask":
        return Nodes(
            [(Node(0, "this machine", cores), min(here, cluster.workers_per_node or here))]
        )
    if cluster.executor in DIALECTS:
        return Queue(DIALECTS[cluster.executor], cluster, resources, fs)
    allocation = current_allocation(cluster.site.launcher)
    if cluster.executor == "allocation" or _reaches_other_nodes(allocation):
        return _placed(allocation, cluster, resources)
    too_many = (resources.workers or 0) > cores
    advice = _login_advice(resources, too_many=too_many)
    if (too_many or advice) and (dialect := prepared_queue(cluster)):
        return Queue(dialect, cluster, resources, fs) if too_many else Threads(here)
    return Threads(here, advice)


def _reaches_other_nodes(allocation: Allocation | None) -> bool:
    if allocation is None or _one_of_many_tasks():
        return False
    return len(allocation.nodes) > 1 or allocation.launcher == "jsrun"


def _one_of_many_tasks() -> bool:
    """If the user has spread this command over the job, each copy must keep to its own node."""
    counts = ("SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "JSM_NAMESPACE_SIZE")
    return any(os.environ.get(name, "1") != "1" for name in counts)


def _placed(allocation: Allocation | None, cluster: Cluster, resources: Resources) -> Nodes:
    if allocation is None or not allocation.nodes:
        raise RefusedError(
            "--executor allocation works only inside a Slurm, LSF, PBS or Grid Engine job, and "
            "this is none. Use --executor slurm, lsf, pbs or sge to submit workers, or "
            "'nc2zarr script' to write the job."
        )
    limits = filter(None, (cluster.workers_per_node, cluster.site.cores_per_node))
    scatter = cluster.placement == "scatter"
    return Nodes(
        allocation.place(resources.workers, min(limits, default=None), scatter=scatter), allocation
    )


def prepared_queue(cluster: Cluster) -> Dialect | None:
    """Return the batch system that a preset or jobqueue.yaml sets up, if it can be used here."""
    preset = DIALECTS.get(cluster.site.defaults.get("executor", ""))
    if preset and preset.installed():
        return preset
    keys = ("cores", "memory", "queue", "account", "project", "walltime", "resource-spec")
    for dialect in DIALECTS.values():
        if dialect.installed() and any(map(own_settings(dialect.name).get, keys)):
            return dialect
    return None


def local_queue(*, certain: bool) -> Dialect | None:
    """Return this machine's batch system. Its commands alone count only when not `certain`."""
    installed = [dialect for dialect in DIALECTS.values() if dialect.installed()]
    configured = [dialect for dialect in installed if dialect.configured()]
    return next(iter(configured if certain or configured else installed), None)


def _login_advice(resources: Resources, *, too_many: bool) -> str | None:
    if any(dialect.job_variable in os.environ for dialect in DIALECTS.values()):
        return None
    dialect = local_queue(certain=not too_many)
    if dialect is None:
        return None
    program, *arguments = sys.argv or [""]
    # Options for buckets, and URLs, can hold secrets.
    private = any("--storage-option" in word or "://" in word for word in arguments)
    ours = os.path.basename(program) == "nc2zarr" and not private
    command = f"nc2zarr {shlex.join(arguments) if ours else 'convert ...'}"
    workers = "" if resources.workers and ours else f" --workers {resources.workers or 32}"
    return (
        f"This looks like a {dialect.title} login node, and the work will run on it. To use "
        f"compute nodes (or add --executor threads to stay here):\n"
        f"  {command} --executor {dialect.name}{workers}"
    )
