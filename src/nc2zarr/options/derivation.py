"""Options for variables that are computed from others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from nc2zarr.errors import RefusedError
from nc2zarr.options.declare import choice, option, text, texts


def definitions(value: object) -> dict[str, str]:
    """Parse `NAME=EXPRESSION` items, or a mapping. The expressions are parsed where they run."""
    if isinstance(value, Mapping):
        value = [f"{text(name)}={text(expression)}" for name, expression in value.items()]
    found: dict[str, str] = {}
    for item in texts(value):
        name, equals, expression = (part.strip() for part in item.partition("="))
        if not (name and equals and expression) or expression.startswith("="):
            raise RefusedError(
                f"{item[:80]!r} is not of the form NAME=EXPRESSION, such as speed=magnitude(u,v)."
            )
        if found.setdefault(name, expression) != expression:
            raise RefusedError(f"{name!r} is defined twice.")
    return found


def _number(value: object) -> float:
    try:
        return float(text(value))
    except (ValueError, OverflowError):
        return math.nan


def _reads(value: object) -> float:
    if not 0 <= _number(value) < math.inf:
        raise RefusedError(f"'{value}' is not a number of reads, such as 10.")
    return _number(value)


def _share(value: object) -> float:
    given = text(value).strip()
    share = _number(given[:-1]) / 100 if given.endswith("%") else _number(given)
    if not 0 <= share <= 1:
        raise RefusedError(f"'{value}' is not a share between 0 and 1, such as 0.1 or 10%.")
    return share


@dataclass(frozen=True)
class Keeping:
    """Derived variables"""

    derive_strategy: str = choice(
        "store",
        "store|expression|stats|auto",
        "Keep the values, the formula alone, the formula with each chunk's range, or the cheapest.",
    )
    expected_reads: float = option(10.0, _reads, "N", "For auto: how many queries will be run.")
    selectivity: float = option(
        0.1, _share, "SHARE", "For auto: the share of the chunks that a query keeps."
    )


@dataclass(frozen=True)
class Derivation(Keeping):
    """Derived variables"""

    derive: Mapping[str, str] = option(
        {},
        definitions,
        "NAME=EXPRESSION",
        "Add a computed variable, such as speed=magnitude(u,v).",
        repeatable=True,
    )
