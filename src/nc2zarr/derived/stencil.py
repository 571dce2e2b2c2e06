"""First derivatives by finite differences along one axis."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from nc2zarr.model.schema import Array

# An array, and the index at which it begins on the axis in question.
Placed = tuple[Array, int]


@dataclass(frozen=True, eq=False)
class Stencil:
    """Second-order differences inside an axis, and one-sided ones of `edge_order` at its ends.

    `gaps[i]` is the distance from point i to point i + 1; an even axis has a single gap. An axis
    that wraps has no ends: point i is point i + `period`.
    """

    dim: str
    size: int
    gaps: Array
    edge_order: int = 1
    period: int | None = None

    @classmethod
    def over(
        cls, dim: str, size: int, gaps: Array, edge_order: int = 1, period: int | None = None
    ) -> Self:
        gaps = gaps[:1].copy() if (gaps == gaps[0]).all() else gaps
        return cls(dim, size, gaps, min(edge_order, size - 1), period)

    @property
    def is_even(self) -> bool:
        return len(self.gaps) == 1

    @property
    def halo(self) -> int:
        """How far from a point the values lie that its derivative may need."""
        return 1 if self.period else self.edge_order

    def apply(self, axis: int, values: Placed, result: Placed, spare: Array, period: int) -> None:
        """Differentiate along an axis. `spare` is scratch with the shape of the values.

        Indices beyond the axis count modulo `period`. They occur whenever any stencil of the
        program wraps, even if this one does not.
        """
        (whole, first), (target, start) = values, result
        rows, out, spare = (array.swapaxes(0, axis) for array in (whole, target, spare))
        stop = start + len(out)
        low, high = max(start, first + 1), min(stop, first + len(rows) - 1)
        around, inner = rows[low - 1 - first : high + 1 - first], out[low - start : high - start]
        if low < high and not self.is_even:
            self._uneven(around, low, inner, spare, period)
        elif whole.shape == target.shape and whole.flags.c_contiguous and target.flags.c_contiguous:
            # One long loop beats one for each row. It spoils only the ends, which are set below.
            lag = math.prod(whole.shape[axis + 1 :])
            self._even(whole.reshape(-1), lag, target.reshape(-1)[lag:-lag])
        elif low < high:
            self._even(around, 1, inner)
        for end, inward in () if self.period else ((0, 1), (self.size - 1, -1)):
            for at in range(start + (end - start) % period, stop, period):
                if at == end or not 0 <= at < self.size:
                    near = [rows[at - first + inward * k] for k in range(self.edge_order + 1)]
                    out[at - start] = self._one_sided(near, inward)

    def _even(self, around: Array, lag: int, out: Array) -> None:
        np.subtract(around[2 * lag :], around[: -2 * lag], out=out)
        np.multiply(out, out.dtype.type(0.5 / self.gaps[0]), out=out)

    def _uneven(self, around: Array, low: int, out: Array, spare: Array, period: int) -> None:
        number = out.dtype.type
        gaps = self.gaps.take(np.arange(low - 1, low + len(out)) % period, mode="clip")
        before, after = gaps[:-1], gaps[1:]
        column = (-1,) + (1,) * (out.ndim - 1)
        behind = (after / (before * (before + after))).astype(number).reshape(column)
        ahead = (before / (after * (before + after))).astype(number).reshape(column)
        # Weighting differences, not values, keeps a large mean from swamping a small slope.
        rises = np.subtract(around[1:], around[:-1], out=spare[: len(out) + 1])
        np.multiply(rises[:-1], behind, out=out)
        np.add(out, np.multiply(rises[1:], ahead, out=rises[1:]), out=out)

    def _one_sided(self, near: list[Array], inward: int) -> Array:
        gaps = self.gaps[::inward][:2] * inward
        outer, inner = float(gaps[0]), float(gaps[-1])
        slope: Array = (near[1] - near[0]) / outer
        if self.edge_order == 2:
            slope = slope - ((near[2] - near[1]) / inner - slope) * (outer / (outer + inner))
        return slope
