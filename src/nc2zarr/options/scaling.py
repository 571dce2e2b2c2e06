"""Options for measuring how writing scales."""

from collections.abc import Callable
from dataclasses import dataclass

from nc2zarr.errors import RefusedError
from nc2zarr.model.sizes import MIB
from nc2zarr.options.declare import OneOf, count, flag, names, option, size, text, texts


def _several(choices: str) -> Callable[[object], tuple[str, ...]]:
    def parse(value: object) -> tuple[str, ...]:
        if not names(value):
            raise RefusedError(f"Give at least one of: {choices}.")
        return tuple(dict.fromkeys(map(OneOf(tuple(choices.split(", "))), names(value))))

    return parse


def _counts(value: object) -> tuple[int, ...]:
    if not names(value):
        raise RefusedError("Give worker counts, such as 1,2,4,8.")
    return tuple(sorted(set(map(count, names(value)))))


@dataclass(frozen=True)
class Scaling:
    """Runs"""

    workers: tuple[int, ...] = option(
        (), _counts, "N,...", "The worker counts to measure.", shown="1,2,4,... up to the cores"
    )
    weak: bool = flag("Write synthetic data that grows with the workers.")
    size: int = option(
        256 * MIB, size, "SIZE", "The synthetic data; with --weak, for each worker.", shown="256MiB"
    )
    repeat: int = option(3, count, "N", "How many times to time each run.")
    destination: tuple[str, ...] = option(
        (".",),
        texts,
        "DIR|URL",
        "Where stores are written, and then removed. Repeat it to compare places.",
        shown=".",
        repeatable=True,
    )
    file_systems: tuple[str, ...] = option(
        (),
        _several("auto, posix, gpfs, lustre, nvme, object"),
        "NAME,...",
        "Compare these values of --fs, such as gpfs,nvme.",
    )
    placements: tuple[str, ...] = option(
        (), _several("pack, scatter"), "NAME,...", "Compare pack and scatter."
    )
    chunkings: tuple[str, ...] = option(
        ("planned",),
        _several("planned, worker, max"),
        "NAME,...",
        "Compare planned (by the layout flags), worker (one chunk for each) and max (the largest).",
        shown="planned",
    )
    strategies: tuple[str, ...] = option(
        ("regions",),
        _several("regions, xarray, locked"),
        "NAME,...",
        "Compare regions (ours), xarray (to_zarr) and locked (unaligned regions under a lock).",
        shown="regions",
    )
    keep: str | None = option(
        None, text, "DIR", "Save the timings in this folder, and keep each run's last store."
    )
    collect: str | None = option(
        None, text, "DIR", "Run nothing: check and remove what --keep kept, scan logs, and report."
    )

    def __post_init__(self) -> None:
        if self.keep and self.collect:
            raise RefusedError("--keep and --collect are two commands, one after the other.")
