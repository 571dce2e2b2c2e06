"""Count a cluster's workers, show the count, and give up when none come."""

import time
from collections.abc import Callable, Mapping

from nc2zarr.errors import Nc2zarrError
from nc2zarr.executors.fleet import Fleet
from nc2zarr.model.events import Listener, Notice, Progress
from nc2zarr.model.sizes import format_duration

DEFAULT_WAIT = 3600.0

Census = Callable[[], Mapping[str, int]]
"""Returns the threads of each worker that is connected, by name."""


class Watch:
    """`fleet` is None for a cluster that someone else runs.

    `alarm` is called at every look, and raises if the work has become pointless.
    """

    def __init__(
        self, census: Census, fleet: Fleet | None, patience: float | None, listen: Listener
    ) -> None:
        self._census = census
        self._fleet = fleet
        self._patience = DEFAULT_WAIT if patience is None else patience
        self._listen = listen
        self._looked = float("-inf")
        self._empty_since: float | None = None
        self._shown: tuple[int, int] | None = None
        self.present = 0
        self.alarm: Callable[[], None] = lambda: None

    @property
    def slots(self) -> int:
        return self._fleet.workers if self._fleet else max(1, self.present)

    def progressed(self) -> None:
        if self._fleet:
            self._fleet.progressed()

    def look(self) -> int:
        """Return how many tasks can run now. Cheap enough to call for every batch."""
        self.alarm()
        now = time.monotonic()
        if now - self._looked < (0.1 if self._fleet else 1):
            return self.present
        self._looked = now
        workers = self._census()
        present = sum(workers.values())
        if present < self.present:
            lost = self.present - present
            self._listen(Notice(f"Lost {lost} of {self.present} workers; their work is redone."))
        self.present = present
        if self._fleet:
            self._fleet.tend(workers)
        self._show()
        self._check_patience(now)
        return present

    def wait_for_all(self) -> None:
        """For measurements, which mean nothing on part of a cluster."""
        deadline = time.monotonic() + self._patience
        while self.look() < self.slots:
            if time.monotonic() > deadline:
                raise Nc2zarrError(
                    f"Only {self.present} of {self.slots} workers came within "
                    f"{format_duration(self._patience)}. Raise --wait-timeout."
                )
            time.sleep(0.02)

    def _show(self) -> None:
        count = (self.present, max(self.slots, self.present))
        # A log shows only some updates, so the wait is told again and again.
        if count != self._shown or not self.present:
            self._listen(Progress("Workers", *count, unit="workers"))
            self._shown = count

    def _check_patience(self, now: float) -> None:
        if self.present:
            self._empty_since = None
        elif self._empty_since is None:
            self._empty_since = now
        elif now - self._empty_since > self._patience:
            state = self._fleet.describe() if self._fleet else "The cluster has none."
            raise Nc2zarrError(
                f"No worker came within {format_duration(self._patience)}. {state}\n"
                "Raise --wait-timeout, or ask for less."
            )
