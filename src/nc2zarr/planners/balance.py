"""Nudge a chosen layout, so that its regions divide evenly among the workers."""

from collections.abc import Iterator

from nc2zarr.model.box import Shape, ceil_div, replaced
from nc2zarr.planners.reading import size_bounds
from nc2zarr.planners.regions import is_lopsided
from nc2zarr.planners.wishes import Site, Wish

# How far a length may move, as a factor, and how many lengths are tried on an axis.
_REACH, _TRIES = 1.5, 200


def _nearby(length: int, step: int) -> Iterator[int]:
    """Yield multiples of a step around a length, the nearest first."""
    stride = ceil_div(length, step * _TRIES) * step
    for distance in range(stride, length, stride):
        for other in (length + distance, length - distance):
            if length / _REACH <= other <= length * _REACH:
                yield other


def _free_axes(wish: Wish, unit: Shape) -> Iterator[tuple[int, int]]:
    """Yield each axis whose chunk length may change, and the step that keeps it on the source's."""
    for axis, size in enumerate(wish.extent):
        if unit[axis] < size and not wish.chunks[axis] and not wish.named_shards[axis]:
            yield axis, wish.source_chunks[axis] if wish.source_chunks else 1


def evened(
    wish: Wish, site: Site, chunks: Shape, shards: Shape | None, block: Shape
) -> tuple[Shape, Shape | None]:
    """Return the nearest grids that balance well, or these if they do or if none is near."""
    unit = tuple(map(max, block, shards or block))
    if not is_lopsided(wish.extent, unit, wish.itemsize, site.workers):
        return chunks, shards
    bounds, nbytes = size_bounds(wish, site), wish.bytes_of(chunks)
    least_file = min(site.system.least_file, wish.bytes_of(shards or chunks))
    for axis, step in _free_axes(wish, unit):
        old = chunks[axis]
        for length in _nearby(old, step) if old % step == 0 else ():
            new_chunks, new_objects, new_unit = (
                replaced(tile, axis, tile[axis] // old * length)
                for tile in (chunks, shards or chunks, unit)
            )
            if (
                min(bounds.least, nbytes) <= wish.bytes_of(new_chunks) <= bounds.most
                and wish.bytes_of(new_objects) >= least_file
                and not is_lopsided(wish.extent, new_unit, wish.itemsize, site.workers)
            ):
                return new_chunks, shards and new_objects
    return chunks, shards
