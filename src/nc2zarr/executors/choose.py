"""Pick the executor that a request asks for, and start it."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nc2zarr import machine
from nc2zarr.executors.base import Executor
from nc2zarr.executors.queues.queue import Queue, buffer_budget
from nc2zarr.executors.threads import ThreadExecutor
from nc2zarr.executors.venue import Attached, Nodes, Threads, Venue, choose_venue
from nc2zarr.model.events import Listener, Notice
from nc2zarr.model.sizes import counted
from nc2zarr.options.cluster import Cluster
from nc2zarr.options.running import Resources


def spans_nodes(cluster: Cluster, resources: Resources, *, client: Any = None) -> bool:
    """Say, without starting anything, whether workers are bound to run on other nodes.

    Someone else's cluster may or may not: its workers are checked as they arrive.
    """
    venue = choose_venue(cluster, resources, client=client)
    if isinstance(venue, Nodes) and venue.allocation:
        return len(venue.placed) > 1 or venue.allocation.launcher == "jsrun"
    return isinstance(venue, Queue) and venue.needs_launcher(venue.one_job())


def planned_resources(cluster: Cluster, resources: Resources, *, client: Any = None) -> Resources:
    """Fill in the workers and the memory of one process, where they are not this machine's."""
    venue = choose_venue(cluster, resources, client=client)
    if isinstance(venue, Threads):
        return resources
    workers, memory = _capacity(venue, cluster.with_site_defaults())
    return dataclasses.replace(
        resources, workers=resources.workers or workers, max_memory=resources.max_memory or memory
    )


def _capacity(venue: Nodes | Queue | Attached, cluster: Cluster) -> tuple[int | None, int | None]:
    given = cluster.worker_memory and buffer_budget(cluster.worker_memory)
    if isinstance(venue, Queue):
        return venue.workers, buffer_budget(venue.worker_memory)
    if isinstance(venue, Nodes):
        sharing = max(count for _, count in venue.placed)
        node = cluster.site.memory_per_node if venue.allocation else None
        share = buffer_budget(node // sharing) if node else machine.default_memory() // sharing
        return venue.workers, given or share
    from nc2zarr.executors.scheduler import survey

    threads, least = survey(venue.client, cluster.scheduler)
    return threads or None, given or (buffer_budget(least) if least else None)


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
    """Start an executor, and stop whatever was started for it on the way out.

    `paths` are what workers must see: the inputs, and last the output.
    """
    venue = choose_venue(cluster, resources, fs=fs, client=client)
    _tell_limits(venue, cluster, resources, listen)
    if isinstance(venue, Threads):
        yield ThreadExecutor(venue.workers)
        return
    from nc2zarr.executors.clusters import open_cluster

    remote = not (isinstance(venue, Nodes) and venue.allocation is None)
    with open_cluster(venue, cluster.with_site_defaults(), listen, paths, remote=remote) as dask:
        yield dask


def _tell_limits(venue: Venue, cluster: Cluster, resources: Resources, listen: Listener) -> None:
    if isinstance(venue, Threads) and venue.advice:
        listen(Notice(venue.advice, warning=True))
    if isinstance(venue, Queue):
        if (cluster.workers_per_node or 0) > venue.per_node:
            listen(Notice(f"A node has room for {counted(venue.per_node, 'worker')}, no more."))
    elif not isinstance(venue, Attached) and (resources.workers or 0) > venue.workers:
        where = "job" if isinstance(venue, Nodes) and venue.allocation else "machine"
        listen(
            Notice(
                f"Planned for {resources.workers} workers; running {venue.workers}, "
                f"which is what this {where} has room for."
            )
        )
