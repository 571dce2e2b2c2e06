"""Options for a synthetic NetCDF file."""

import datetime
import re
from dataclasses import dataclass

from nc2zarr.errors import RefusedError
from nc2zarr.options.declare import OneOf, choice, count, flag, names, option, size, text

_MOST_POINTS = 3601 * 7200
_MOST_LEVELS = 137


def _grid(value: object) -> tuple[int, int]:
    spelt = "x".join(map(text, value)) if isinstance(value, list | tuple) else text(value)
    sizes = re.split(r"[xX,]", spelt)
    if len(sizes) != 2:
        raise RefusedError(f"'{spelt}' is not a grid. Write it like 64x128.")
    lats, lons = map(count, sizes)
    if lats * lons > _MOST_POINTS:
        raise RefusedError(f"'{spelt}' has more points than the limit, 3601x7200.")
    return lats, lons


def _levels(value: object) -> int:
    if count(value) > _MOST_LEVELS:
        raise RefusedError(f"The limit is {_MOST_LEVELS} levels.")
    return count(value)


def _variables(value: object) -> tuple[str, ...]:
    if not names(value):
        raise RefusedError("Give at least one of t, u and v.")
    return tuple(dict.fromkeys(map(OneOf(("t", "u", "v")), names(value))))


def _date(value: object) -> str:
    try:
        return datetime.date.fromisoformat(str(value).strip()).isoformat()
    except ValueError:
        raise RefusedError(f"'{value}' is not a date. Write it like 2018-01-31.") from None


@dataclass(frozen=True)
class Sampling:
    """Sample"""

    days: int | None = option(None, count, "N", "Days of data.", shown="2")
    size: int | None = option(
        None, size, "SIZE", "As many steps as give this much data, before compression."
    )
    start: str = option("2018-01-01", _date, "DATE", "The first day.")
    step_hours: int = option(1, count, "N", "Hours from one step to the next.")
    grid: tuple[int, int] = option(
        (32, 64), _grid, "LATxLON", "Points of the global grid.", shown="32x64"
    )
    levels: int = option(13, _levels, "N", "Pressure levels.")
    variables: tuple[str, ...] = option(
        ("t", "u", "v"), _variables, "NAMES", "Write only these variables.", shown="t,u,v"
    )
    storage: str = choice(
        "deflate",
        "deflate|plain|classic|packed",
        "deflate: NetCDF-4, compressed step by step. plain: NetCDF-4, contiguous. "
        "classic: NetCDF-3. packed: NetCDF-3 with 16-bit integers.",
    )
    overwrite: bool = flag("Replace an earlier sample at the output.")

    def __post_init__(self) -> None:
        if self.days and self.size:
            raise RefusedError("--days and --size both set the length. Give one of them.")
