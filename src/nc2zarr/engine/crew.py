"""The threads of one task, for when there are fewer regions than cores."""

import contextvars
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

# Calls a function on each item, and returns when all are done.
Crew = Callable[[Callable[[Any], None], Iterable[Any]], None]


def _alone(work: Callable[[Any], None], items: Iterable[Any]) -> None:
    for item in items:
        work(item)


@contextmanager
def crew_of(threads: int) -> Iterator[Crew]:
    if threads == 1:
        yield _alone
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="nc2zarr-crew")

    def together(work: Callable[[Any], None], items: Iterable[Any]) -> None:
        for future in [pool.submit(contextvars.copy_context().run, work, item) for item in items]:
            future.result()

    try:
        yield together
    finally:
        pool.shutdown(cancel_futures=True)
