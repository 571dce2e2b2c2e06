"""Decide from ranges alone where a condition can't be true.

Bounds go through the same operations, in the same types, as the values would. Rounding never
reverses an order, so the bounds hold to the last bit. NaN compares as it does in numpy.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nc2zarr.derived.graph import BOOL, COMPARISONS
from nc2zarr.derived.program import Program, Step
from nc2zarr.derived.ranges import UNKNOWN, Range
from nc2zarr.model.schema import Array, DType


class _Verdict(NamedTuple):
    may_hold: Array
    may_fail: Array


def may_match(program: Program, known: Mapping[str, Range]) -> Array:
    """Return where the program's condition may hold. Variables that are not known are anything."""
    ranges = {at: known.get(name, UNKNOWN) for name, at in program.named.items()}
    ranges |= {at: known[name] for name, at in program.named.items() if name in known}
    verdicts: dict[int, _Verdict] = {}
    with np.errstate(all="ignore"):
        for at, step in enumerate(program.steps):
            if step.dtype == BOOL:
                verdicts[at] = _verdict(program, step, ranges, verdicts)
            elif at not in ranges:
                ranges[at] = _range(program, step, ranges)
    return verdicts[program.results[0]].may_hold


def _verdict(
    program: Program, step: Step, ranges: Mapping[int, Range], verdicts: Mapping[int, _Verdict]
) -> _Verdict:
    if step.operation == "constant":
        return _Verdict(np.array(step.detail), np.array(not step.detail))
    if step.operation in COMPARISONS:
        steps = [program.steps[at] for at in step.arguments]
        dtype = np.result_type(*(s.dtype for s in steps if s.operation != "constant"))
        return _compare(step.operation, *(_as(ranges[at], dtype) for at in step.arguments))
    if step.operation == "isnan":
        tested = ranges[step.arguments[0]]
        return _Verdict(tested.has_nan, ~np.isnan(tested.low))
    if step.operation == "logical_not":
        return _Verdict(*reversed(verdicts[step.arguments[0]]))
    if step.operation in ("logical_and", "logical_or"):
        a, b = (verdicts[at] for at in step.arguments)
        if step.operation == "logical_and":
            return _Verdict(a.may_hold & b.may_hold, a.may_fail | b.may_fail)
        return _Verdict(a.may_hold | b.may_hold, a.may_fail & b.may_fail)
    return _Verdict(np.array(True), np.array(True))


def _as(bounds: Range, dtype: DType) -> Range:
    return Range(bounds.low.astype(dtype), bounds.high.astype(dtype), bounds.has_nan)


def _compare(operation: str, a: Range, b: Range) -> _Verdict:
    has_nan = a.has_nan | b.has_nan
    if operation.startswith("greater"):
        a, b = b, a
    if operation in ("less", "greater"):
        return _Verdict(a.low < b.high, (a.high >= b.low) | has_nan)
    if operation in ("less_equal", "greater_equal"):
        return _Verdict(a.low <= b.high, (a.high > b.low) | has_nan)
    may_equal = (a.low <= b.high) & (b.low <= a.high)
    may_differ = (a.low < b.high) | (b.low < a.high) | has_nan
    if operation == "equal":
        return _Verdict(may_equal, may_differ)
    return _Verdict(may_differ, may_equal)


def _range(program: Program, step: Step, ranges: Mapping[int, Range]) -> Range:
    """Follow signs, `abs` and arithmetic with a number, as in `abs(t - 273.15) > 30`."""
    if step.operation == "constant":
        value = np.array(step.detail)
        return Range(value, value, np.isnan(value))
    if step.operation in ("negative", "absolute"):
        low, high, has_nan = ranges[step.arguments[0]]
        if step.operation == "negative":
            return Range(-high, -low, has_nan)
        return Range(np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high), has_nan)
    if step.operation in ("add", "subtract", "multiply", "divide"):
        a, b = (_as(ranges[at], step.dtype) for at in step.arguments)
        is_number = [program.steps[at].operation == "constant" for at in step.arguments]
        number = b.low if is_number[1] else a.low
        is_monotonic = is_number[1] or (is_number[0] and step.operation != "divide")
        if is_monotonic and np.isfinite(number) and number != 0:
            operate = getattr(np, step.operation)
            ends = operate(a.low, b.low), operate(a.high, b.high)
            return Range(np.minimum(*ends), np.maximum(*ends), a.has_nan | b.has_nan)
    return UNKNOWN
