"""Joining files in which some values count into a dimension: ragged arrays and meshes."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from nc2zarr.errors import BadInputError
from nc2zarr.model.references import indexed_dims
from nc2zarr.sources.combine.axis import Axis, block_axis
from nc2zarr.sources.combine.parts import Part


def sample_axes(parts: Sequence[Part], axes: Mapping[str, Axis]) -> dict[str, Axis]:
    """Keep samples in step with their counts, and refuse to move what indices point at."""
    pointers = {}
    for part in {tuple(part.variables): part for part in parts}.values():
        for dim, name in indexed_dims(part.schema).items():
            pointers[part.key(part.variables[name].group, dim)] = part, name
    found = {}
    for key, (part, name) in pointers.items():
        if key in axes and _moves(axes[key]):
            raise BadInputError(
                f"The files differ along '{key}', and joining them would make '{name}' in "
                f"{part.name} point at the wrong places. Convert them to separate stores."
            )
        moved = [axes[own] for own in part.keys_of(name) if own in axes and _moves(axes[own])]
        if moved and "sample_dimension" in part.variables[name].attrs:
            found[key] = _sample_axis(key, name, moved, parts)
    return found


def _moves(axis: Axis) -> bool:
    whole = np.arange(axis.size)
    return any(not np.array_equal(places, whole) for places in axis.places.values())


def _sample_axis(key: str, counts: str, moved: Sequence[Axis], parts: Sequence[Part]) -> Axis:
    """Lay samples out as their instances are, which must be whole files, end to end."""
    instances = moved[0]
    blocks: dict[tuple[int, int], list[Part]] = {}
    for part in parts:
        if counts in part.variables:
            places = instances.places[part]
            start = int(places[0]) if places.size else instances.size
            leads = part.keys_of(counts)[:1] == (instances.key,)
            if len(moved) > 1 or not leads or (places != np.arange(len(places)) + start).any():
                blocks.clear()
                break
            blocks.setdefault((start, start + len(places)), []).append(part)
    spans = sorted(blocks)
    if not spans or any(one[1] > other[0] for one, other in itertools.pairwise(spans)):
        raise BadInputError(
            f"'{counts}' describes a ragged array, and such files join only end to end. Along "
            f"'{instances.name}', {parts[0].name} and the others overlap or differ in order."
        )
    return block_axis(key, [blocks[span] for span in spans])
