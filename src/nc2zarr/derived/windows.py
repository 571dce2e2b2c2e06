"""Which part of a derived variable has to be computed again when its inputs change."""

from collections.abc import Iterable, Mapping

import numpy as np

from nc2zarr.derived.program import Program
from nc2zarr.derived.stencil import Stencil
from nc2zarr.model.box import Box


def hull(boxes: Iterable[Box]) -> Box | None:
    """Return the smallest box that holds the ones that are not empty."""
    starts, stops = [], []
    for box in boxes:
        if box.size:
            starts.append(box.start)
            stops.append(box.stop)
    if not starts:
        return None
    return Box(
        tuple(map(min, zip(*starts, strict=True))), tuple(map(max, zip(*stops, strict=True)))
    )


def affected(program: Program, changed: Mapping[str, Box]) -> Box | None:
    """Return the results that depend on the changed boxes of the inputs, if any do."""
    boxes = []
    for at, source in program.inputs.items():
        if (window := changed.get(source.name)) is None or not window.size:
            continue
        box, skip = Box.whole(program.shape), source.component is not None
        for dim, low, high in zip(
            source.dims, window.start[skip:], window.stop[skip:], strict=True
        ):
            axis = program.dims.index(dim)
            halo, size = program.halos[at][axis], program.shape[axis]
            if not (halo and program.periods[axis]):
                box = box.along(axis, max(low - halo, 0), min(high + halo, size))
        boxes.append(Box((0, *box.start), (3, *box.stop)) if program.is_vector else box)
    return hull(boxes)


def continues(old: Program, new: Program) -> bool:
    """Whether the old results still stand, away from the ends of the axes that grew.

    They don't when, say, an even axis turns uneven, since that takes another formula throughout.
    """
    pairs = zip(old.stencils, new.stencils, strict=False)
    same = (old.input_names, len(old.stencils)) == (new.input_names, len(new.stencils))
    return same and all(_extends(a, b) for a, b in pairs)


def _extends(old: Stencil, new: Stencil) -> bool:
    same = (old.is_even, old.period, old.edge_order) == (new.is_even, new.period, new.edge_order)
    return same and np.array_equal(old.gaps, new.gaps[: len(old.gaps)])
