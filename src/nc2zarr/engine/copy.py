"""Copy one region: read a block, and checksum, encode and write each of its chunks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nc2zarr.buffers import borrow
from nc2zarr.engine.crew import Crew, crew_of
from nc2zarr.engine.records import record_of
from nc2zarr.engine.stage import StageReader
from nc2zarr.model.box import Box, Index, Shape, ceil_div, slab
from nc2zarr.model.packing import Packing
from nc2zarr.model.records import RECORD, Receipt
from nc2zarr.model.schema import Array, item_bytes
from nc2zarr.model.sizes import MIB
from nc2zarr.pulse import pulse
from nc2zarr.sources.base import Reader
from nc2zarr.store.array import StoredArray
from nc2zarr.store.freshness import find_entries, set_stamps
from nc2zarr.store.writer import ChunkWriter
from nc2zarr.timing import timed

# A block is read in pieces of at most this size, so that an interrupt is heard in time.
_LONGEST_READ = 256 * MIB


@dataclass(frozen=True, eq=False)
class CopyRegion:
    """Statistics are taken if there is a `packing`. Unless it `writes`, it only makes records."""

    name: str
    reader: Reader | StageReader
    array: StoredArray
    region: Box
    block: Shape
    source_chunks: Shape | None = None
    packing: Packing | None = None
    threads: int = 1
    writes: bool = True

    @property
    def nbytes(self) -> int:
        return self.region.size * item_bytes(self.array.spec.dtype)

    def __call__(self) -> Receipt:
        records = np.zeros(self.region.in_tiles(self.array.spec.chunks).shape, RECORD)
        writer = ChunkWriter(self.array)
        # Noted before they are read, so that one that changes meanwhile shows as stale.
        present = {} if self.writes else find_entries(self.array, self.region)
        try:
            with crew_of(self.threads) as crew:
                for block in self._blocks():
                    self._copy(block, crew, writer, records)
        except BaseException:
            writer.abort()
            raise
        written = writer.settle()
        set_stamps(self.array, self.region, records, present | written)
        return Receipt(self.name, self.region, records, sum(e.size for e in written.values()))

    def _blocks(self) -> Iterator[Box]:
        """Finish one shard before starting the next."""
        for part in self.region.pieces(tuple(map(max, self.block, self.array.spec.objects))):
            yield from part.pieces(self.block)

    def _copy(self, block: Box, crew: Crew, writer: ChunkWriter, records: Array) -> None:
        spec = self.array.spec
        values, corner = borrow("block", block.shape, spec.dtype), self.region.in_tiles(spec.chunks)

        def read(piece: Box) -> None:
            self.reader.read(piece, values[piece.key_in(block)])
            pulse()

        def write(held: tuple[Index, Box]) -> None:
            for index, part in held[1].tiles(spec.chunks):
                chunk = _contiguous(values[part.key_in(block)])
                records[tuple(map(int.__sub__, index, corner.start))] = record_of(
                    chunk, self.packing
                )
                if self.writes:
                    writer.put(held[0], index, chunk)
                pulse(part.size * item_bytes(spec.dtype))

        crew(read, self._pieces(block))
        crew(write, block.tiles(spec.objects))

    def _pieces(self, block: Box) -> list[Box]:
        """Share the reading of a block, without cutting a chunk of the source."""
        longest = _LONGEST_READ // item_bytes(self.array.spec.dtype)
        if self.threads == 1 and block.size <= longest:
            return [block]
        unit = self.source_chunks or (1,) * len(block.shape)
        most = min(ceil_div(block.size, 4 * self.threads), longest)
        tile = slab(block.widened(unit).shape, unit, max(most, math.prod(unit)))
        return [piece.overlap(block) for piece in block.widened(unit).pieces(tile)]


def _contiguous(chunk: Array) -> Array:
    if chunk.flags.c_contiguous:
        return chunk
    with timed("encode"):
        gathered = borrow("chunk", chunk.shape, chunk.dtype)
        if chunk.dtype.hasobject or chunk.strides[-1] != chunk.itemsize:
            gathered[...] = chunk
        else:
            # numpy is slow to start a row, so each is copied as one item: twice as fast if short.
            row = np.dtype(f"V{chunk.shape[-1] * chunk.itemsize}")
            gathered.view(row)[...] = chunk.view(row)
    return gathered
