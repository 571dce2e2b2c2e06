"""Options for timing reads, and for tuning a layout by them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from nc2zarr.errors import RefusedError
from nc2zarr.options.declare import (
    OneOf,
    choice,
    count,
    duration,
    names,
    option,
    pairs,
    text,
    texts,
)

PATTERNS = ("map", "maps-apart", "maps-together", "point", "timeseries", "box", "whole")

_RANGE = re.compile(r"(-?[0-9]{1,18})?(:)?(-?[0-9]{1,18})?")


def _patterns(value: object) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(OneOf(PATTERNS), names(value))))


def _indexer(value: str) -> int | slice:
    match = _RANGE.fullmatch(value.replace(" ", ""))
    if not match or (match[3] and not match[2]):
        raise RefusedError(f"'{value}' is neither an index nor a range of them, such as 0:24.")
    start, stop = (int(end) if end else None for end in (match[1], match[3]))
    return slice(start, stop) if match[2] else int(match[1])


def _own_patterns(value: object) -> dict[str, dict[str, int | slice]]:
    found = {spelt: pairs(spelt) for spelt in texts(value)}
    if not all(found.values()):
        raise RefusedError("Give a dimension and its indices, such as time=0:24.")
    return {spelt: {dim: _indexer(v) for dim, v in dims.items()} for spelt, dims in found.items()}


def _counts(value: object) -> tuple[int, ...]:
    counts = tuple(dict.fromkeys(map(count, names(value))))
    if max(counts, default=0) > 1024:
        raise RefusedError("The workers are threads of this process, so the limit is 1,024.")
    return counts


def _seed(value: object) -> int:
    return 0 if text(value).strip() == "0" else count(value)


@dataclass(frozen=True)
class Timing:
    """Timing"""

    reader: str = choice("xarray", "xarray|zarr|tensorstore", "The client that reads.")
    cache: str = choice(
        "cold", "cold|warm", "cold evicts local files from the page cache before each read."
    )
    repeat: int = option(3, count, "N", "How many times to time each read.")
    seed: int = option(0, _seed, "N", "Decides where the reads fall.", shown="0")


@dataclass(frozen=True)
class Reads:
    """Reads"""

    patterns: tuple[str, ...] = option(
        PATTERNS, _patterns, "NAME,...", f"Which of: {', '.join(PATTERNS)}.", shown="all"
    )
    pattern: Mapping[str, Mapping[str, int | slice]] = option(
        {},
        _own_patterns,
        "DIM=I:J,...",
        "Add a read by index, such as time=0:24,level=3. The end is left out, as in Python.",
        repeatable=True,
    )
    variables: tuple[str, ...] = option(
        (), names, "NAME,...", "The variables to read.", shown="the largest that all have"
    )
    workers: tuple[int, ...] = option(
        (), _counts, "N,...", "Read through Dask with each number of threads.", shown="no Dask"
    )


@dataclass(frozen=True)
class Tuning:
    """Trials"""

    destination: str = option(
        ".", text, "DIR|URL", "Where the store will live. Trials are written there, and removed."
    )
    budget: float = option(60.0, duration, "TIME", "How long to keep trying.", shown="60s")
