"""Take steps in the background, so that the simulation does not wait while others are written."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from nc2zarr.insitu.link import start_thread
from nc2zarr.insitu.stream import Step


class Backlog:
    """At most `room` steps wait here. `take` gives the next one, or None at the end."""

    def __init__(self, take: Callable[[], Step | None], room: int) -> None:
        self.failure: Exception | None = None
        self._take, self._room = take, room
        self._waiting: deque[tuple[float, Step]] = deque()
        self._changed = threading.Condition()
        self._ended = False
        start_thread(self._gather)

    def next(self, counts: Sequence[int], patience: float) -> list[Step]:
        """Return as many steps as the largest of the rising `counts` that has gathered.

        They are fewer once the oldest has waited for `patience` seconds. There are none only at
        the end of the run, which `failure` then explains if it was early.
        """
        waiting = self._waiting
        with self._changed:
            self._changed.wait_for(lambda: waiting or self._ended)
            if waiting:
                left = min(waiting[0][0] + patience - time.monotonic(), threading.TIMEOUT_MAX)
                self._changed.wait_for(lambda: len(waiting) >= counts[0] or self._ended, left)
            self._changed.notify_all()
            fitting = () if self._ended else (count for count in counts if count <= len(waiting))
            return [waiting.popleft()[1] for _ in range(max(fitting, default=len(waiting)))]

    def close(self) -> None:
        with self._changed:
            self._ended = True
            self._waiting.clear()
            self._changed.notify_all()

    def _gather(self) -> None:
        try:
            while self._add(self._take()):
                pass
        except Exception as error:
            self.failure = error
            self._add(None)

    def _add(self, step: Step | None) -> bool:
        """Add a step, wait until there is room for another, and return whether to go on."""
        with self._changed:
            if step is None:
                self._ended = True
            elif not self._ended:
                self._waiting.append((time.monotonic(), step))
            del step
            self._changed.notify_all()
            self._changed.wait_for(lambda: len(self._waiting) < self._room or self._ended)
            return not self._ended
