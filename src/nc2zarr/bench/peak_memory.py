"""How far this process's resident memory rises during one call."""

import ctypes
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import psutil

T = TypeVar("T")

_SAMPLE_SECONDS = 0.001


def with_peak_memory(call: Callable[[], T]) -> tuple[T, int]:
    """Return the call's result and the bytes that it needed, C libraries' included."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # freed memory that glibc holds on to would hide the rise
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = _high_water_mark()
    except OSError:
        return sampled_peak_memory(call)
    result = call()
    return result, max(_high_water_mark() - before, 0)


def _high_water_mark() -> int:
    status = Path("/proc/self/status").read_bytes()
    return int(status.partition(b"VmHWM:")[2].split()[0]) * 1024


def sampled_peak_memory(call: Callable[[], T]) -> tuple[T, int]:
    """The same for systems that keep no such mark. It can miss a very short peak."""
    process, done = psutil.Process(), threading.Event()
    before = peak = process.memory_info().rss

    def watch() -> None:
        nonlocal peak
        while not done.wait(_SAMPLE_SECONDS):
            peak = max(peak, process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = call()
    finally:
        done.set()
        watcher.join()
    return result, max(peak, process.memory_info().rss) - before
