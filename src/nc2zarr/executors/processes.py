"""Carry workers in child processes: directly on this machine, or through a job's launcher."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from nc2zarr.executors.allocation import Allocation, Node, launch_environment
from nc2zarr.executors.fleet import Group
from nc2zarr.executors.queues.base import Status
from nc2zarr.executors.rendezvous import Rendezvous
from nc2zarr.executors.worker import worker_command

_GRACE_SECONDS = 5


class ProcessCarrier:
    """With no allocation, the nodes are all this machine."""

    poll_seconds = (0.1, 0.1)

    def __init__(
        self,
        rendezvous: Rendezvous,
        placed: Sequence[tuple[Node, int]],
        allocation: Allocation | None = None,
        prologue: Sequence[str] = (),
    ) -> None:
        self.sizes = [count for _, count in placed]
        self._rendezvous = rendezvous
        self._nodes = [node for node, _ in placed]
        self._allocation = allocation
        self._prologue = prologue
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, place: int, prefix: str) -> Group:
        node = self._nodes[place]
        command = worker_command(self._rendezvous.folder, self.sizes[place], prefix)
        if self._prologue:
            command = ["bash", "-c", "\n".join([*self._prologue, 'exec "$@"']), "bash", *command]
        title = "The workers' process"
        if self._allocation:
            command = self._allocation.command(node, command)
            title = f"{self._allocation.launcher} on {node.name}"
        log = os.path.join(self._rendezvous.folder, f"{prefix}.log")
        with open(log, "wb") as file:
            # In a group of its own, so that Ctrl-C reaches only us and one signal ends it all.
            self._processes[prefix] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=launch_environment(),
                process_group=0,
            )
        return Group(prefix, title, log, prefix)

    def alive(self, handles: Sequence[str]) -> Mapping[str, Status]:
        return {each: Status(True) for each in handles if self._processes[each].poll() is None}

    def stop(self, handles: Sequence[str]) -> None:
        processes = [self._processes[handle] for handle in handles]
        # A launcher needs the chance to end what it started on other nodes.
        for number in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + _GRACE_SECONDS
            running = [process for process in processes if process.returncode is None]
            for process in running:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, number if self._allocation else signal.SIGKILL)
            for process in running:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, deadline - time.monotonic()))
