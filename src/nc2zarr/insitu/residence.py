"""How blocks enter and leave a Dask worker's memory, with no message for each to the scheduler."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

BlockKey = tuple[str, int, int]

_MARK = "-nc2zarr"


def block_key(run: str, name: str, step: int, rank: int) -> BlockKey:
    return (f"{name}{_MARK}-{run}", step, rank)


def _is_block(key: object) -> bool:
    name = key[0] if isinstance(key, tuple) and len(key) == 3 else ""
    return str(name).rpartition("-")[0].endswith(_MARK)


def move_in(worker: Any, blocks: Mapping[BlockKey, object], timeout: float) -> None:
    """Do what a scatter does on a worker. The consumer then tells the scheduler, once."""

    async def update() -> None:
        if not isinstance(free := worker.stream_handlers["free-keys"], _QuietFree):
            worker.stream_handlers["free-keys"] = _QuietFree(worker, free)
        worker.update_data(blocks)

    asyncio.run_coroutine_threadsafe(update(), worker.loop.asyncio_loop).result(timeout)


def move_out(worker: Any, keys: Sequence[BlockKey]) -> None:
    """Free blocks that the scheduler may never have heard of."""
    free = worker.stream_handlers["free-keys"]
    worker.loop.add_callback(free, keys=keys, stimulus_id="nc2zarr-unclaimed")


class _QuietFree:
    """A worker confirms every key that it is told to free. This leaves that out for blocks.

    The scheduler has forgotten them already, and a block can never be computed again.
    """

    def __init__(self, worker: Any, free: Any) -> None:
        self._worker, self._free = worker, free

    def __call__(self, **message: Any) -> None:
        outbox = getattr(self._worker.batched_stream, "buffer", [])
        earlier = len(outbox)
        self._free(**message)
        outbox[earlier:] = [
            said
            for said in outbox[earlier:]
            if not (said.get("op") == "release-worker-data" and _is_block(said.get("key")))
        ]
