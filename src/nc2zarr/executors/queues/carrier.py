"""Carry workers in batch jobs."""

import os
from collections.abc import Mapping, Sequence

from nc2zarr.executors.fleet import Group
from nc2zarr.executors.queues.base import Status
from nc2zarr.executors.queues.queue import Queue, own_settings
from nc2zarr.executors.queues.shell import quote
from nc2zarr.executors.rendezvous import Rendezvous
from nc2zarr.executors.worker import worker_command


class QueueCarrier:
    poll_seconds = (1.0, 30.0)

    def __init__(self, queue: Queue, rendezvous: Rendezvous) -> None:
        self._queue = queue
        self._rendezvous = rendezvous
        self._shapes = queue.jobs()
        self.sizes = [shape.workers for shape in self._shapes]

    def start(self, place: int, prefix: str) -> Group:
        queue, shape, folder = self._queue, self._shapes[place], self._rendezvous.folder
        command = worker_command(folder, shape.workers, prefix, queue.setting("python"))
        launcher = queue.cluster.site.launcher
        if queue.needs_launcher(shape):
            command += ["--across", *([f"--launcher={launcher}"] if launcher else [])]
        # The log is named relative to where the job is submitted from, since a header can't quote.
        configured = queue.setting("log-directory")
        logs = os.path.abspath(expanded(configured)) if configured else folder
        os.makedirs(logs, exist_ok=True)
        log = f"{os.path.basename(folder).lstrip('.')}-{prefix}.log"
        name = own_settings(queue.dialect.name).get("name") or "nc2zarr-worker"
        script = queue.script(name, shape, f"exec {' '.join(map(quote, command))}", log=log)
        job = queue.submit(script, folder=logs)
        return Group(job, f"{queue.dialect.title} job {job}", os.path.join(logs, log), prefix)

    def alive(self, handles: Sequence[str]) -> Mapping[str, Status] | None:
        return self._queue.dialect.statuses(handles)

    def stop(self, handles: Sequence[str]) -> str | None:
        return self._queue.cancel(handles)


def expanded(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))
