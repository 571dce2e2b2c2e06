"""The arrays of a run, put together from what every rank said, and checked."""

import bisect
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nc2zarr.errors import RefusedError
from nc2zarr.insitu.field import decode_attrs
from nc2zarr.insitu.link import Message
from nc2zarr.model.box import Box, Shape
from nc2zarr.model.schema import Array, Attributes, Variable

# Blocks that don't line up in rows and columns cut each other into more chunks than ranks.
MOST_CELLS = 10_000_000


@dataclass(frozen=True, eq=False)
class Tiling:
    """One step of an array, cut at every edge of every block. `owners` has each cell's rank."""

    variable: Variable
    blocks: Mapping[int, Box]
    edges: tuple[Shape, ...]
    owners: Array

    def cells(self, box: Box) -> Array:
        """Return a view of the part of `owners` that a box touches."""
        spans = (
            slice(bisect.bisect_right(edges, low) - 1, bisect.bisect_left(edges, high))
            for edges, low, high in zip(self.edges, box.start, box.stop, strict=True)
        )
        index: Any = (*spans, ...)
        return np.asarray(self.owners[index])

    def cell(self, index: Shape) -> Box:
        places = list(zip(self.edges, index, strict=True))
        return Box(tuple(e[i] for e, i in places), tuple(e[i + 1] for e, i in places))

    def block_bytes(self, rank: int) -> int:
        return self.blocks[rank].size * self.variable.itemsize

    def ranks(self, box: Box) -> list[int]:
        return list(map(int, np.unique(self.cells(box))))


@dataclass(frozen=True, eq=False)
class Catalog:
    arrays: Mapping[str, Tiling]
    coords: Mapping[str, tuple[Array, Attributes]]
    attrs: Attributes


def build_catalog(descriptions: Mapping[int, Message]) -> Catalog:
    """Refuse ranks that disagree, and blocks that overlap or leave a hole."""
    said: dict[str, dict[int, Any]] = {}
    for rank in sorted(descriptions):
        for name, array in descriptions[rank]["arrays"].items():
            said.setdefault(name, {})[rank] = array
    arrays = {name: _tile(name, by_rank) for name, by_rank in said.items()}
    _check_dims([tiling.variable for tiling in arrays.values()])
    coords = {
        dim: (np.array(coord["values"], coord["dtype"]), decode_attrs(coord["attrs"]))
        for dim, coord in descriptions[0]["coords"].items()
    }
    return Catalog(arrays, coords, decode_attrs(descriptions[0]["attrs"]))


def _agreed(name: str, said: Mapping[int, Any]) -> Variable:
    first_rank, first = next(iter(said.items()))
    for rank, other in said.items():
        for key in ("dims", "shape", "dtype", "when"):
            if other[key] != first[key]:
                raise RefusedError(
                    f"Ranks {first_rank} and {rank} disagree about the {key} of '{name}': "
                    f"{json.dumps(first[key])} and {json.dumps(other[key])}."
                )
    dims, shape = tuple(first["dims"]), tuple(first["shape"])
    return Variable(name, dims, shape, np.dtype(first["dtype"]), decode_attrs(first["attrs"]))


def _tile(name: str, said: Mapping[int, Any]) -> Tiling:
    variable = _agreed(name, said)
    boxes = {rank: Box(*map(tuple, array["box"])) for rank, array in said.items()}
    blocks = {rank: box for rank, box in boxes.items() if box.size}
    edges = tuple(
        tuple(sorted({0, size}.union(*((b.start[axis], b.stop[axis]) for b in blocks.values()))))
        for axis, size in enumerate(variable.shape)
    )
    grid = tuple(len(axis) - 1 for axis in edges)
    if math.prod(grid) > MOST_CELLS:
        raise RefusedError(
            f"The blocks of '{name}' cut it into {math.prod(grid):,} chunks, above the limit of "
            f"{MOST_CELLS:,}. Line the blocks up in rows and columns."
        )
    tiling = Tiling(variable, blocks, edges, np.full(grid, -1, np.int32))
    for rank, box in blocks.items():
        cells = tiling.cells(box)
        if (other := int(cells.max())) >= 0:
            raise RefusedError(
                f"The blocks of '{name}' on ranks {other} and {rank} overlap in "
                f"{box.overlap(blocks[other])}. Give offset and size without ghost cells."
            )
        cells[...] = rank
    if tiling.owners.min() < 0:
        hole = tiling.cell(tuple(map(int, np.unravel_index(tiling.owners.argmin(), grid))))
        raise RefusedError(f"No rank holds {hole} of '{name}'. Check each offset and size.")
    return tiling


def _check_dims(variables: list[Variable]) -> None:
    seen: dict[str, tuple[str, int]] = {}
    for variable in variables:
        for dim, size in zip(variable.dims, variable.shape, strict=True):
            name, other = seen.setdefault(dim, (variable.name, size))
            if other != size:
                raise RefusedError(
                    f"The dimension '{dim}' has {other} cells in '{name}' and {size} in "
                    f"'{variable.name}'. Give them different names."
                )
    for variable in variables:
        if variable.name in seen:
            raise RefusedError(
                f"'{variable.name}' names both an array and a dimension. Rename one, or give "
                "its values once, as a coordinate."
            )
