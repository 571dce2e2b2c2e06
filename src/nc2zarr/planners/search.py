"""Score every combination of a few lengths for each axis at once, and take the best."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from nc2zarr.model.box import Shape

_MOST_COMBINATIONS = 40_000


def ladder(top: int) -> list[int]:
    """Return 1, 2, 3, 4, 6, 8, 12, 16 and so on, up to and with `top`."""
    rungs = (base << power for power in range(top.bit_length()) for base in (1, 3))
    return sorted({top, *(rung for rung in rungs if rung < top)})


def divisors(number: int) -> list[int]:
    """Return a number's divisors. Of a huge number, only the smallest and largest are found."""
    trials = np.arange(1, min(math.isqrt(number), 50_000) + 1)
    small = trials[number % trials == 0].tolist() if number < 2**63 else [1]
    return sorted({*small, *(number // divisor for divisor in small)})


def spaced(lengths: Iterable[int], ratio: float) -> list[int]:
    """Drop each length that is within a ratio of an earlier one, and sort the rest."""
    kept: list[int] = []
    for length in lengths:
        if all(max(length, other) >= ratio * min(length, other) for other in kept):
            kept.append(length)
    return sorted(set(kept))


class Search:
    """`lengths` has an array for each axis, and together they broadcast to all combinations."""

    def __init__(self, options: Iterable[Iterable[int]]) -> None:
        self.options = [sorted(set(lengths)) for lengths in options]
        while math.prod(map(len, self.options)) > _MOST_COMBINATIONS:
            longest = max(self.options, key=len)
            longest[:] = [*longest[:-1:2], longest[-1]] if len(longest) > 2 else longest[:1]
        self.lengths = np.ix_(*(np.array(lengths, float) for lengths in self.options))

    def along(self, axis: int, values: Iterable[float]) -> Any:
        """Shape one value for each of an axis's options so that it broadcasts like them."""
        return np.array(list(values), float).reshape(self.lengths[axis].shape)

    def best(self, *scores: Any) -> Shape:
        """Return the combination with the lowest first score. Each later score breaks ties."""
        tied = np.ones([len(lengths) for lengths in self.options], bool)
        for score in scores:
            masked = np.where(tied, score, np.inf)
            lowest = masked.min()
            tied &= masked <= lowest + abs(lowest) * 1e-9
        place = np.unravel_index(tied.argmax(), tied.shape)
        return tuple(lengths[at] for lengths, at in zip(self.options, place, strict=True))
