"""How a running task reports progress, and learns that it should stop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_WATCHERS: ContextVar[tuple[Callable[[int], None], ...]] = ContextVar("watchers", default=())


def pulse(nbytes: int = 0) -> None:
    """Report work done. Call it at least once a second: a watcher stops the task by raising."""
    for watcher in _WATCHERS.get():
        watcher(nbytes)


@contextmanager
def watching(watcher: Callable[[int], None]) -> Iterator[None]:
    """Hear the pulses of this context, and of the threads that copy it."""
    token = _WATCHERS.set((*_WATCHERS.get(), watcher))
    try:
        yield
    finally:
        _WATCHERS.reset(token)
