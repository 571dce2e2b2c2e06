"""Cut an array into regions that keep every worker about equally busy."""

import heapq
import math
from typing import Any

import numpy as np

from nc2zarr.model.box import Box, Shape, ceil_div, grid_shape, slab
from nc2zarr.model.plan import RegionGrid
from nc2zarr.model.sizes import GIB, MIB
from nc2zarr.planners.cost import Lengths

# Workers take regions as they come free, so the busiest has at most one region over the mean.
# With this many for each worker, that is under 5%.
PER_WORKER = 24
BALANCE = 1.05
# A region is worth a task from either figure of the first pair, and loses too much work to a
# crash past either of the second.
_LEAST_BYTES, _LEAST_CHUNKS = 8 * MIB, 64
_MOST_BYTES, _MOST_CHUNKS = 2 * GIB, 20_000
_LARGE_SHARE = 64 * MIB
_MOST_SIMULATED = 5_000


def cut_regions(box: Box, unit: Shape, chunks: Shape, itemsize: int, workers: int) -> RegionGrid:
    """Cut a box into runs of whole units."""
    chunk, share = math.prod(chunks), box.size // workers
    is_large = _is_large(box.size * itemsize, workers)
    least = 0 if is_large else min(_LEAST_BYTES // itemsize, _LEAST_CHUNKS * chunk, share)
    most = min(_MOST_BYTES // itemsize, _MOST_CHUNKS * chunk)
    tile = slab(box.shape, unit, min(max(share // PER_WORKER, least), most))
    return RegionGrid(box, unit, tuple(max(parts, 1) for parts in grid_shape(box.shape, tile)))


def _is_large(nbytes: int, workers: int) -> bool:
    return workers > 1 and nbytes >= workers * _LARGE_SHARE


def busiest_share(shape: Shape, unit: Lengths, itemsize: int, workers: int) -> Any:
    """Return a bound on the busiest worker's load over the mean. On small data it is 1."""
    if not _is_large(math.prod(shape) * itemsize, workers):
        return 1.0
    units = math.prod(map(ceil_div, shape, unit))
    largest = math.prod(map(np.minimum, map(float, shape), unit)) * workers / math.prod(shape)
    return np.minimum(ceil_div(units, workers) * largest, 1 + largest)


def is_lopsided(shape: Shape, unit: Lengths, itemsize: int, workers: int) -> Any:
    return busiest_share(shape, unit, itemsize, workers) > BALANCE


def imbalance(regions: RegionGrid, workers: int) -> float:
    """Return the busiest worker's load over the mean: exact for few regions, else a bound."""
    if not regions.box.size:
        return 1.0
    share = regions.box.size / workers
    if len(regions) > _MOST_SIMULATED:
        units = grid_shape(regions.box.shape, regions.unit)
        lengths = map(int.__mul__, grid_shape(units, regions.parts), regions.unit)
        largest = math.prod(map(min, lengths, regions.box.shape))
        return min(share + largest, ceil_div(len(regions), workers) * largest) / share
    loads = [0] * min(workers, len(regions))
    for region in regions:
        heapq.heapreplace(loads, loads[0] + region.size)
    return max(loads) / share


def waiting_factor(regions: RegionGrid, itemsize: int, workers: int) -> float:
    """Return how much longer uneven regions make a pass. On small data nobody minds."""
    return imbalance(regions, workers) if _is_large(regions.box.size * itemsize, workers) else 1.0


def is_balanced(regions: RegionGrid, itemsize: int, workers: int) -> bool:
    return waiting_factor(regions, itemsize, workers) <= BALANCE
