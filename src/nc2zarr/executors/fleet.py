"""The jobs or processes that carry a cluster's workers: start, replace and stop them."""

import os
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from nc2zarr.errors import Nc2zarrError
from nc2zarr.executors.interrupts import uninterrupted
from nc2zarr.executors.queues.base import Status
from nc2zarr.model.events import Listener, Notice

_LOG_LINES = 20
_MOST_FRUITLESS = 3
"""How often in a row a place is refilled while the conversion gets nowhere."""


class Carrier(Protocol):
    """Starts groups of workers. Each group has a place, from 0, and its workers' names a prefix."""

    @property
    def sizes(self) -> Sequence[int]:
        """How many workers each place holds."""

    @property
    def poll_seconds(self) -> tuple[float, float]:
        """The least and the most time between two calls of `alive`."""

    def start(self, place: int, prefix: str) -> "Group": ...

    def alive(self, handles: Sequence[str]) -> Mapping[str, Status] | None:
        """Those that have not ended, or None if there is no telling just now."""

    def stop(self, handles: Sequence[str]) -> str | None:
        """End them, and return a complaint if some may be left."""


@dataclass
class Group:
    """`title` is what the user calls it, such as 'Slurm job 12'."""

    handle: str
    title: str
    log: str
    prefix: str
    joined: bool = False
    status: Status | None = None

    def last_words(self) -> str:
        # A shared file system, or PBS's copying, can deliver the log a moment late.
        for _ in range(10):
            if os.path.exists(self.log) and os.path.getsize(self.log):
                break
            time.sleep(0.2)
        else:
            return (
                "It left no log. It was cancelled, or its node can't write to "
                f"{os.path.dirname(os.path.dirname(self.log))}."
            )
        with open(self.log, "rb") as file:
            file.seek(max(0, os.path.getsize(self.log) - 8192))
            lines = file.read().decode(errors="replace").strip().splitlines()
        return "Its log ends:\n" + "\n".join(f"  {line}" for line in lines[-_LOG_LINES:])


class Fleet:
    def __init__(self, carrier: Carrier, listen: Listener) -> None:
        self._carrier = carrier
        self._listen = listen
        self._groups: dict[int, Group] = {}
        self._started = 0
        self._fruitless: dict[int, int] = {}
        self._anyone_joined = False
        self._reasons: set[str] = set()
        self._pause, self._next_poll = carrier.poll_seconds[0], 0.0
        self._present = 0

    @property
    def workers(self) -> int:
        return sum(self._carrier.sizes)

    def launch(self) -> None:
        for place in range(len(self._carrier.sizes)):
            try:
                self._start(place)
            except Nc2zarrError as error:
                if not self._groups:
                    raise
                # Most often a limit on the jobs that one user may queue.
                self._listen(Notice(f"Going on with fewer workers. {error}", warning=True))
                return

    def _start(self, place: int) -> None:
        self._started += 1
        with uninterrupted():
            self._groups[place] = self._carrier.start(place, f"g{self._started}")

    def stop(self) -> None:
        with uninterrupted():
            groups, self._groups = list(self._groups.values()), {}
            if complaint := self._carrier.stop([group.handle for group in groups]):
                titles = ", ".join(group.title for group in groups)
                self._listen(Notice(f"Could not stop {titles}: {complaint}", warning=True))

    def progressed(self) -> None:
        self._fruitless.clear()

    def describe(self) -> str:
        return " ".join(map(_described, list(self._groups.values())[:3]))

    def tend(self, names: Collection[str]) -> None:
        """Given the workers that are connected, replace the groups that have ended."""
        prefixes = {str(name).partition("-")[0] for name in names}
        absent = {}
        for place, group in self._groups.items():
            if group.prefix in prefixes:
                group.joined = self._anyone_joined = True
            else:
                absent[place] = group
        if not self._poll_is_due(len(names)) or not absent:
            return
        alive = self._carrier.alive([group.handle for group in absent.values()])
        if alive is None:
            return
        for place, group in absent.items():
            group.status = alive.get(group.handle)
            if group.status is None:
                self._replace(place, group)
        self._tell_reasons(absent.values())

    def _poll_is_due(self, present: int) -> bool:
        """Ask the batch system soon after a change, and then less and less often."""
        least, most = self._carrier.poll_seconds
        now = time.monotonic()
        if present < self._present:
            self._pause, self._next_poll = least, now + least
        self._present = present
        if now < self._next_poll:
            return False
        self._next_poll = now + self._pause
        self._pause = min(self._pause * 1.3, most)
        return True

    def _replace(self, place: int, group: Group) -> None:
        # Should we have misread the batch system, the job must still not outlive us.
        self._carrier.stop([group.handle])
        del self._groups[place]
        tries = self._fruitless[place] = self._fruitless.get(place, 0) + (1 if group.joined else 2)
        when = "" if group.joined else " before its workers joined"
        if self._anyone_joined and tries <= _MOST_FRUITLESS:
            words = "" if group.joined else f" {group.last_words()}"
            self._listen(Notice(f"{group.title} ended{when}; replacing it.{words}"))
            try:
                return self._start(place)
            except Nc2zarrError as error:
                problem = str(error)
        else:
            problem = f"{group.title} ended{when}. {group.last_words()}"
        if not self._groups:
            raise Nc2zarrError(problem)
        return self._listen(Notice(problem, warning=True))

    def _tell_reasons(self, groups: Iterable[Group]) -> None:
        for group in groups:
            status = group.status
            if status and status.reason and status.reason not in self._reasons:
                self._reasons.add(status.reason)
                self._listen(Notice(_described(group)))


def _described(group: Group) -> str:
    status = group.status
    if status and status.running:
        return f"{group.title} runs, but no worker of it has connected. Check --interface."
    reason = f" ({status.reason})" if status and status.reason else ""
    return f"{group.title} is waiting{reason}."
