"""Steps that Dask workers hold, as a source for the pipeline."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nc2zarr.buffers import borrow, bytes_of
from nc2zarr.errors import RefusedError
from nc2zarr.insitu.catalog import Catalog
from nc2zarr.insitu.depot import local_depot
from nc2zarr.insitu.field import STEP, STEP_ATTRS
from nc2zarr.insitu.link import failure_from
from nc2zarr.insitu.offer import Door
from nc2zarr.insitu.residence import BlockKey, block_key
from nc2zarr.insitu.stream import Step, Stream
from nc2zarr.model.box import Box
from nc2zarr.model.schema import Array, Schema, SourceFile, Variable
from nc2zarr.sources.base import Reader
from nc2zarr.sources.memory import MemorySource

# A block, the part of it that is wanted, and where that goes.
_Piece = tuple[BlockKey, tuple[slice, ...], Array]


def schema_of(catalog: Catalog, steps: int) -> Schema:
    """Return the store that so many steps of every array would make."""
    variables = [Variable(STEP, (STEP,), (steps,), np.dtype(np.int64), STEP_ATTRS)]
    for dim, (values, attrs) in catalog.coords.items():
        variables.append(Variable(dim, (dim,), values.shape, values.dtype, attrs))
    for one in (tiling.variable for tiling in catalog.arrays.values()):
        variables.append(replace(one, dims=(STEP, *one.dims), shape=(steps, *one.shape)))
    return Schema({variable.name: variable for variable in variables}, {"": catalog.attrs})


def _marker(variable: Variable) -> Any:
    return variable.attrs.get("_FillValue", np.nan if variable.dtype.kind in "fc" else None)


def check_storable(step: Step, catalog: Catalog, names: Collection[str]) -> None:
    """All arrays share the axis of steps, so one that a step lacks needs a missing value."""
    for name in names:
        if name not in step.blocks and _marker(catalog.arrays[name].variable) is None:
            raise RefusedError(
                f"Step {step.number} has no '{name}', and no value of its type means 'missing'. "
                f"Describe it with a _FillValue, or give --drop-variables {name}."
            )


@dataclass(frozen=True)
class BlockReader:
    """`steps` has the step's number at each index, or None where it lacks this array."""

    run: str
    variable: Variable
    steps: Mapping[int, int | None]
    blocks: Mapping[Door, Mapping[int, Box]]

    def read(self, box: Box, out: Array) -> None:
        wanted, name = Box(box.start[1:], box.stop[1:]), self.variable.name
        layers: dict[int, Any] = {}
        for at, index in enumerate(range(box.start[0], box.stop[0])):
            if (step := self.steps[index]) is None:
                out[at] = _marker(self.variable)
            else:
                layers[step] = out[at, ...]
        for door, blocks in self.blocks.items():
            pieces: list[_Piece] = []
            for rank, block in blocks.items():
                if (part := block.overlap(wanted)).size:
                    inside, place = part.within(block), part.within(wanted)
                    pieces += [
                        (block_key(self.run, name, step, rank), inside, layer[*place, ...])
                        for step, layer in layers.items()
                    ]
            if depot := local_depot(door):
                for key, inside, target in pieces:
                    target[...] = depot.piece(key, inside)
            elif pieces:
                _fetch(door, pieces)

    def read_reference(self, box: Box) -> Array:
        """Blocks are never encoded, so there is no second decoder to ask."""
        out = np.empty(box.shape, self.variable.dtype)
        self.read(box, out)
        return out


def _fetch(door: Door, pieces: Sequence[_Piece]) -> None:
    asked = [(key, [(span.start, span.stop) for span in inside]) for key, inside, _ in pieces]
    with contextlib.closing(door.enter("read", door.timeout)) as link:
        link.send({"op": "read", "pieces": asked})
        for _, _, target in pieces:
            if (message := link.receive())["op"] == "fail":
                raise failure_from(message)
            fits = target.flags.c_contiguous
            landing = target if fits else borrow("piece", target.shape, target.dtype)
            link.receive_into(bytes_of(landing).data)
            if landing is not target:
                target[...] = landing


class StepSource:
    """The variables in `names`, at some steps. The workers keep the blocks while `steps` live."""

    files: Sequence[SourceFile] = ()

    def __init__(self, stream: Stream, steps: Sequence[Step], names: Collection[str]) -> None:
        self._stream, self._catalog = stream, stream.catalog()
        self._steps = [(step.number, set(step.blocks)) for step in steps]
        whole = schema_of(self._catalog, len(steps))
        self.schema = replace(whole, variables={name: whole.variables[name] for name in names})
        labels = {dim: values for dim, (values, _) in self._catalog.coords.items()}
        labels[STEP] = np.array([step.number for step in steps], np.int64)
        self._labels = MemorySource(whole, labels)

    def reader(self, name: str, box: Box) -> Reader:
        if name not in self._catalog.arrays:
            return self._labels.reader(name, box)
        tiling = self._catalog.arrays[name]
        blocks: dict[Door, dict[int, Box]] = {}
        for rank in tiling.ranks(Box(box.start[1:], box.stop[1:])):
            blocks.setdefault(self._stream.door_of(rank), {})[rank] = tiling.blocks[rank]
        steps = {
            index: number if name in sent else None
            for index, (number, sent) in enumerate(self._steps[box.slices[0]], box.start[0])
        }
        return BlockReader(self._stream.run, tiling.variable, steps, blocks)
