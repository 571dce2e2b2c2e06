"""Choose which planner sizes a variable's chunks, and hold its answer to the limit."""

from collections.abc import Callable

from nc2zarr.errors import RefusedError
from nc2zarr.model.box import Shape, ceil_div, replaced
from nc2zarr.model.sizes import MIB, format_shape, format_size
from nc2zarr.planners.reading import chunks_for_reading
from nc2zarr.planners.search import divisors
from nc2zarr.planners.wishes import BALANCED, WRITE, Site, Wish
from nc2zarr.planners.writing import chunks_for_writing, largest_chunks

# A planner returns the chunks, and a sentence that says why.
Planner = Callable[[Wish, Site], tuple[Shape, str]]

# Axes that --chunks leaves out stay whole while the chunk is no larger than this.
LARGEST_IMPLIED = 128 * MIB
LARGEST_LABEL = 16 * MIB


def _as_named(wish: Wish) -> Shape:
    return tuple(named or size for named, size in zip(wish.chunks, wish.extent, strict=True))


def _given_chunks(wish: Wish, site: Site) -> tuple[Shape, str]:
    rest = "" if all(wish.chunks) else ", and the other axes stay whole"
    return _as_named(wish), f"The chunks are as --chunks gives them{rest}."


def _one_chunk(wish: Wish, site: Site) -> tuple[Shape, str]:
    return wish.extent, "Readers load it whole, so it is one chunk."


def _planner(wish: Wish, site: Site) -> Planner:
    room = site.memory // 8
    if not wish.dims or (wish.is_label and wish.nbytes <= min(LARGEST_LABEL, room)):
        return _one_chunk
    is_plain = any(wish.chunks) and not (wish.access or wish.chunk_size)
    is_modest = wish.bytes_of(_as_named(wish)) <= min(LARGEST_IMPLIED, room)
    if all(wish.chunks) or (is_plain and is_modest):
        return _given_chunks
    if wish.access == WRITE:
        return chunks_for_writing
    if wish.chunk_size == "max" and (wish.access or BALANCED) == BALANCED:
        return largest_chunks
    return chunks_for_reading


def is_negotiable(wish: Wish, site: Site) -> bool:
    """Tell whether the chunks come from the cost model, so that nearby ones would do as well."""
    return _planner(wish, site) is chunks_for_reading


def _shrunk(wish: Wish, chunks: Shape) -> Shape:
    """Cut a chunk into the fewest equal pieces that fit, along its first axes."""
    for axis, length in enumerate(chunks):
        longest = wish.chunk_limit // wish.bytes_of(replaced(chunks, axis, 1))
        chunks = replaced(chunks, axis, ceil_div(length, ceil_div(length, max(longest, 1))))
    return chunks


def check_limit(wish: Wish, chunks: Shape) -> None:
    if (nbytes := wish.bytes_of(chunks)) > wish.chunk_limit:
        raise RefusedError(
            f"A chunk of {format_shape(chunks)} holds {nbytes:,} bytes ({format_size(nbytes)}). "
            f"No buffer may pass 2,147,483,647 bytes, which leaves {wish.chunk_limit:,} with this "
            f"codec. This would fit: --chunks {wish.spell(_shrunk(wish, chunks))}"
        )


def _nested_in_shards(wish: Wish, chunks: Shape) -> Shape:
    """Shorten each length that the user left open until it divides the shard that they gave."""
    return tuple(
        max(n for n in divisors(shard) if n <= length)
        if shard and shard != size and not named
        else length
        for length, named, shard, size in zip(
            chunks, wish.chunks, wish.named_shards, wish.extent, strict=True
        )
    )


def choose_chunks(wish: Wish, site: Site) -> tuple[Shape, str]:
    if isinstance(wish.chunk_size, int) and wish.chunk_size > wish.chunk_limit:
        raise RefusedError(
            f"--chunk-size {format_size(wish.chunk_size)} is over the limit of "
            f"{wish.chunk_limit:,} bytes. --chunk-size max gives the largest that would fit."
        )
    planner = _planner(wish, site)
    chunks, reason = planner(wish, site)
    chunks = _nested_in_shards(wish, chunks)
    check_limit(wish, chunks)
    if any(wish.chunks) and planner is not _given_chunks:
        reason = f"--chunks gives some lengths. {reason}"
    return chunks, reason
