"""However a block is laid out in memory, each chunk comes out with the source's values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nc2zarr.engine.block import Flat, Tiled, hold
from nc2zarr.model.box import Box
from nc2zarr.model.sizes import MIB


def assert_chunks_come_out(block, box, chunks, dtype):
    values = np.random.default_rng(0).integers(1, 2**15, box.shape).astype(dtype)

    def read(piece, out):
        out[...] = values[piece.key_in(box)]

    assert sum(piece.size for piece in block.pieces) == box.size
    for piece in block.pieces:
        block.fill(piece, read)
    for _, part in box.tiles(chunks):
        chunk = block.chunk(part)
        assert chunk.flags.c_contiguous
        np.testing.assert_array_equal(chunk, values[part.key_in(box)], strict=True)


axes = st.tuples(st.integers(1, 13), st.integers(1, 7), st.integers(1, 13), st.integers(0, 2))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(axes, min_size=1, max_size=4), st.sampled_from(["u1", "i2", "f8", "c16", "S3"]))
def test_any_pieces_are_sorted_into_any_chunks(axes, dtype):
    shape, chunks, piece, place = zip(*axes, strict=True)
    start = Box.tile(place, chunks).start
    box = Box(start, tuple(map(int.__add__, start, shape)))
    pieces = [part for _, part in box.tiles(piece)]
    assert_chunks_come_out(Tiled(box, np.dtype(dtype), pieces, chunks), box, chunks, dtype)
    assert_chunks_come_out(Flat(box, np.dtype(dtype), pieces), box, chunks, dtype)


@pytest.mark.parametrize("source_chunks", [None, (1, 61, 127), (3, 20, 50)])
@pytest.mark.parametrize("threads", [1, 3])
def test_time_series_are_sorted_from_small_pieces_that_cut_no_source_chunk(source_chunks, threads):
    box, chunks = Box((0, 6, 16), (500, 61, 127)), (500, 6, 8)
    block = hold(box, np.dtype("f4"), chunks, source_chunks, threads, is_near=True)
    assert isinstance(block, Tiled)
    assert max(piece.size for piece in block.pieces) * threads <= box.size / 16
    unit = source_chunks or (1, 1, 1)
    assert sum(piece.in_tiles(unit).size for piece in block.pieces) == box.in_tiles(unit).size
    assert_chunks_come_out(block, box, chunks, "f4")


@pytest.mark.parametrize(
    ("chunks", "source_chunks", "is_near"),
    [((512, 4, 4), None, False), ((512, 4, 4), (512, 64, 64), True), ((512, 8, 128), None, True)],
    ids=["remote", "huge source chunks", "long rows"],
)
def test_otherwise_a_block_is_read_at_once(chunks, source_chunks, is_near):
    box = Box.whole((512, 64, 128))
    assert box.size * 4 == 16 * MIB
    assert hold(box, np.dtype("f4"), chunks, source_chunks, 1, is_near).pieces == [box]
