"""Pack chunks into shards, where the file system or the user wants fewer files."""

import math
from collections.abc import Callable

import numpy as np

from nc2zarr.errors import RefusedError
from nc2zarr.model.box import Shape, ceil_div, grid_shape, slab
from nc2zarr.model.sizes import MIB, counted, format_size
from nc2zarr.planners import cost
from nc2zarr.planners.regions import is_lopsided
from nc2zarr.planners.search import Search, divisors, ladder
from nc2zarr.planners.wishes import WRITE, Site, Wish

# Every read fetches its shard's index, at 16 bytes a chunk.
_MOST_PACKED = 16_384
_LEAST_SHARD = 16 * MIB
_INDEX_LIMIT = 4_194_304


def _given_shards(wish: Wish, chunks: Shape) -> Shape:
    unit, room = [], []
    for dim, named, chunk, size in zip(
        wish.dims, wish.named_shards, chunks, wish.extent, strict=True
    ):
        whole = ceil_div(size, chunk) * chunk
        if named and named % chunk and named != size:
            lower = max(named // chunk, 1) * chunk
            raise RefusedError(
                f"A shard must hold whole chunks, but {named} is not a multiple of {chunk}, the "
                f"chunk's length along '{dim}'. Try --shards {dim}={lower} or {dim}={lower + chunk}."
            )
        unit.append(whole if named == size else named or chunk)
        room.append(unit[-1] if named else whole)
    most = min(cost.LARGEST_SHARD // wish.itemsize, _MOST_PACKED * math.prod(chunks))
    shards = slab(tuple(room), tuple(unit), most)
    if (packed := math.prod(grid_shape(shards, chunks))) > _INDEX_LIMIT:
        raise RefusedError(
            f"These shards would hold {packed:,} chunks each, and the limit is {_INDEX_LIMIT:,}. "
            "Give smaller --shards or larger --chunks."
        )
    return shards


def _counts(chunks: int, block: int) -> set[int]:
    """Return how many chunks a shard may span on an axis, so that it nests with a block."""
    blocks = ceil_div(chunks, block)
    spans = {*ladder(blocks), *range(1, min(blocks, 8))}
    even = {ceil_div(blocks, ceil_div(blocks, span)) for span in spans}
    return {*divisors(block), *(min(block * span, chunks) for span in even)}


def _packed_shards(wish: Wish, site: Site, chunks: Shape, block: Shape, least: int) -> Shape:
    counts, per_block = grid_shape(wish.extent, chunks), grid_shape(block, chunks)
    search = Search(
        [count * chunk for count in _counts(total, step)]
        for total, step, chunk in zip(counts, per_block, chunks, strict=True)
    )
    files = math.prod(map(ceil_div, wish.extent, search.lengths))
    mean_bytes = wish.nbytes / files
    unit = tuple(map(np.maximum, search.lengths, block))
    # The last file along an axis can be nearly empty.
    last = wish.itemsize * math.prod(
        (size - 1) % length + 1 for size, length in zip(wish.extent, search.lengths, strict=True)
    )
    return search.best(
        np.maximum(math.prod(search.lengths) / math.prod(chunks), _MOST_PACKED),
        -np.minimum(mean_bytes, least),
        np.maximum(mean_bytes, 3 * least),
        is_lopsided(wish.extent, unit, wish.itemsize, site.workers),
        # A task holds a shard open from its first chunk to its last.
        np.maximum(math.prod(unit) / math.prod(search.lengths), 1)
        * (math.prod(unit) > math.prod(block)),
        last < least / 2,
        # An append rewrites the last shards along time.
        0 if wish.time_axis is None else search.lengths[wish.time_axis],
        mean_bytes,
    )


def choose_shards(
    wish: Wish, site: Site, chunks: Shape, block: Callable[[], Shape]
) -> tuple[Shape | None, str]:
    """`block` finds what a task would read at once without shards."""
    if any(wish.named_shards):
        return _given_shards(wish, chunks), "The shards are as --shards gives them."
    count = math.prod(grid_shape(wish.extent, chunks))
    if wish.shards == "none" or wish.access == WRITE or count == 1:
        return None, ""
    least, why = site.system.least_file, f"{site.system.title} wants few, large files"
    if count > cost.MOST_FILES:
        least = max(least, min(wish.nbytes // cost.MOST_FILES + 1, cost.LARGEST_SHARD))
        why = why if site.system.least_file else f"{count:,} files would be too many"
    elif wish.bytes_of(chunks) >= least:
        return None, ""
    shards = _packed_shards(wish, site, chunks, block(), max(least, _LEAST_SHARD))
    if shards == chunks:
        return None, ""
    packed = counted(math.prod(grid_shape(shards, chunks)), "chunk")
    return shards, f"A shard packs {packed} ({format_size(wish.bytes_of(shards))}): {why}."
