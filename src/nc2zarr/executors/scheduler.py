"""Start a Dask scheduler in this process, or connect to one that someone else runs."""

import logging
import os
import socket
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dask
from distributed import Client, Scheduler, SpecCluster
from distributed.utils import get_ip_interface

from nc2zarr.errors import Nc2zarrError, RefusedError
from nc2zarr.executors import dashboard
from nc2zarr.executors.rendezvous import Rendezvous

_CONNECT_SECONDS = 15
_DASK_SETTINGS = {
    # Jobs reach their wall time together, and a task can pass from one dying worker to the next.
    "distributed.scheduler.allowed-failures": 9,
    "distributed.scheduler.work-stealing-interval": "100ms",
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.scheduler.http.routes": [
        "distributed.http.scheduler.info",
        "distributed.http.health",
        "distributed.http.statics",
    ],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "2s",
    "distributed.admin.tick.interval": "500ms",
    "distributed.diagnostics.nvml": False,
}


def listening_host(interface: str | None, *, local: bool) -> str:
    """With no interface named, workers on other nodes may arrive on any."""
    if interface is None:
        return "127.0.0.1" if local else "0.0.0.0"
    try:
        return str(get_ip_interface(interface))
    except ValueError as error:
        raise RefusedError(f"--interface {interface}: {error}") from None


@contextmanager
def _quiet() -> Iterator[None]:
    """Dask logs every lost worker and closed connection. The user hears of those from us."""
    loggers = [logging.getLogger(name) for name in ("distributed", "tornado", "bokeh")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def own_scheduler(
    rendezvous: Rendezvous, host: str, interface: str | None, options: dict[str, Any]
) -> Iterator[tuple[Client, Scheduler]]:
    """`options` are the `scheduler-options` of jobqueue.yaml."""
    rendezvous.issue_credentials()
    security = rendezvous.security()
    options = {"dashboard_address": "127.0.0.1:8787", **options}
    options |= {"host": host, "protocol": "tls", "security": security, "dashboard": False}
    options.pop("interface", None)
    with dask.config.set(_DASK_SETTINGS), _quiet():
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port .* is already in use")
            cluster = SpecCluster(
                scheduler={"cls": Scheduler, "options": options},
                security=security,
                shutdown_on_close=False,
            )
        with cluster:
            scheduler: Any = cluster.scheduler
            dashboard.serve_on_demand(scheduler)
            name = socket.gethostname() if host == "0.0.0.0" else host
            address = scheduler.contact_address or f"tls://{name}:{scheduler.port}"
            rendezvous.announce(address, interface)
            with Client(cluster, security=security, set_as_default=False) as client:
                yield client, scheduler


@contextmanager
def connected(where: str) -> Iterator[Client]:
    """Connect by address or scheduler file. Closing the client leaves the cluster running."""
    is_address = "://" in where or where.rpartition(":")[2].isdigit()
    if not is_address and not os.path.isfile(where):
        raise RefusedError(
            f"--scheduler {where} is neither a scheduler file nor an address like tcp://host:8786."
        )
    target: dict[str, Any] = {"address" if is_address else "scheduler_file": where}
    with _quiet():
        try:
            client = Client(**target, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise Nc2zarrError(
                f"Can't reach the Dask scheduler at {where}: {error}. Check that it is running, "
                "and that Dask's configuration names its TLS credentials if it has any."
            ) from error
        with client:
            yield client


def survey(client: Client | None, where: str | None) -> tuple[int, int]:
    """Return a running cluster's threads and the least memory for one, or 0 where unknown."""
    if client is None:
        with connected(where or "") as opened:
            return survey(opened, None)
    assert client.scheduler is not None
    identity = client.sync(client.scheduler.identity, n_workers=-1)
    workers = identity["workers"].values()
    shares = [(worker["memory_limit"] or 0) // worker["nthreads"] for worker in workers]
    return sum(worker["nthreads"] for worker in workers), min(shares, default=0)
