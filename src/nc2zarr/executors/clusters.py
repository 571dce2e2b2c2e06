"""Put a Dask executor together: a scheduler, the workers that we start for it, and the checks."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from nc2zarr import machine
from nc2zarr.errors import Nc2zarrError
from nc2zarr.executors import dashboard
from nc2zarr.executors.dask import DaskExecutor
from nc2zarr.executors.demands import open_demands
from nc2zarr.executors.fleet import Fleet
from nc2zarr.executors.interrupts import unwinding
from nc2zarr.executors.processes import ProcessCarrier
from nc2zarr.executors.queues.carrier import QueueCarrier, expanded
from nc2zarr.executors.queues.queue import Queue
from nc2zarr.executors.reference import open_references
from nc2zarr.executors.rendezvous import open_rendezvous
from nc2zarr.executors.venue import Attached, Nodes, Venue
from nc2zarr.executors.watch import Watch
from nc2zarr.model.events import Listener, Notice
from nc2zarr.model.sizes import counted
from nc2zarr.options.cluster import Cluster
from nc2zarr.storage.open import local_path


@contextmanager
def open_cluster(
    venue: Venue, cluster: Cluster, listen: Listener, paths: Sequence[str], *, remote: bool
) -> Iterator[DaskExecutor]:
    """Yield an executor once its first worker has passed the checks."""
    with unwinding(), ExitStack() as stack:
        demands = stack.enter_context(open_demands(paths, remote=remote))
        references = stack.enter_context(open_references(cluster.passing, _beside_output(paths)))
        if isinstance(venue, Attached):
            client, watch = _attach(venue, cluster, listen, stack)
        else:
            assert isinstance(venue, Nodes | Queue)
            client, watch = _start(venue, cluster, listen, stack)
        executor = DaskExecutor(client, watch, demands, references)
        executor.check()
        yield executor


def _beside_output(paths: Sequence[str]) -> str | None:
    output = local_path(paths[-1]) if paths else None
    return str(machine.nearest_folder(os.path.dirname(output))) if output else None


def _attach(
    venue: Attached, cluster: Cluster, listen: Listener, stack: ExitStack
) -> tuple[Any, Watch]:
    from nc2zarr.executors.scheduler import connected

    client = venue.client or stack.enter_context(connected(cluster.scheduler or ""))

    def census() -> dict[str, int]:
        try:
            return dict(client.nthreads())
        except (OSError, AttributeError) as error:
            raise Nc2zarrError(f"Lost the connection to the Dask scheduler: {error}") from error

    if venue.client is None and client.scheduler_info().get("services", {}).get("dashboard"):
        for line in dashboard.directions(client.dashboard_link, ours=False):
            listen(Notice(line))
    return client, Watch(census, None, cluster.wait_timeout, listen)


def _start(
    venue: Nodes | Queue, cluster: Cluster, listen: Listener, stack: ExitStack
) -> tuple[Any, Watch]:
    queue = venue if isinstance(venue, Queue) else None
    local = isinstance(venue, Nodes) and venue.allocation is None
    rendezvous = stack.enter_context(open_rendezvous(None if local else _shared_folder(queue)))
    if isinstance(venue, Queue):
        venue.require_commands()
        fleet = Fleet(QueueCarrier(venue, rendezvous), listen)
    else:
        carrier = ProcessCarrier(rendezvous, venue.placed, venue.allocation, cluster.prologue)
        fleet = Fleet(carrier, listen)
    stack.callback(fleet.stop)
    if not queue:
        # The workers import Dask while we do.
        fleet.launch()
    from nc2zarr.executors.scheduler import listening_host, own_scheduler

    options = dict(queue.setting("scheduler-options") or {}) if queue else {}
    interface = (
        None if local else cluster.interface or (queue.setting("interface") if queue else None)
    )
    ours = options.get("interface", interface)
    host = options.get("host") or listening_host(ours, local=local)
    client, scheduler = stack.enter_context(own_scheduler(rendezvous, host, interface, options))
    # Stop the workers first. A scheduler that closes waits for each of them.
    stack.callback(fleet.stop)
    if queue:
        fleet.launch()
        jobs = counted(len(queue.jobs()), f"{queue.dialect.title} job")
        listen(Notice(f"Submitted {jobs} for {counted(fleet.workers, 'worker')}."))
    server: Any = scheduler.http_server
    for line in dashboard.directions(f"http://{server.address}:{server.port}/status", ours=True):
        listen(Notice(line))

    async def count() -> dict[str, int]:
        return {str(worker.name): worker.nthreads for worker in scheduler.workers.values()}

    return client, Watch(lambda: client.sync(count), fleet, cluster.wait_timeout, listen)


def _shared_folder(queue: Queue | None) -> str:
    """Choose a folder that every node can write to. Some sites mount homes read-only there."""
    if queue and (configured := queue.setting("shared-temp-directory")):
        return expanded(configured)
    return os.getcwd() if os.access(".", os.W_OK) else os.path.expanduser("~")
