"""Make a step's blocks known to the Dask scheduler, in one message, and later free them in one.

This is what a direct `Client.scatter` does, except that its futures are released one by one.
"""

import weakref
from collections.abc import Mapping
from typing import Any

from dask.task_spec import TaskRef
from distributed import Client

from nc2zarr.insitu.residence import BlockKey


class Claim:
    """While it lives, workers keep the blocks. `blocks` gives each one's worker and size."""

    def __init__(
        self, client: Client, blocks: Mapping[BlockKey, tuple[str, int]], timeout: float
    ) -> None:
        scheduler: Any = client.scheduler
        client.sync(
            scheduler.update_data,
            who_has={key: [worker] for key, (worker, _) in blocks.items()},
            nbytes={key: nbytes for key, (_, nbytes) in blocks.items()},
            client=client.id,
            callback_timeout=timeout,
        )
        weakref.finalize(self, _release, client, list(blocks)).atexit = False


def _release(client: Client, keys: list[BlockKey]) -> None:
    # On the client's own stream, so that it can't overtake a graph that uses these keys.
    if client.status == "running":
        client._send_to_scheduler({"op": "client-releases-keys", "keys": keys, "client": client.id})


class BlockRef(TaskRef):
    """Stands for a block in a task graph, and keeps the step alive as long as that graph."""

    def __init__(self, key: BlockKey, claim: Claim) -> None:
        super().__init__(key)
        self.claim = claim

    def __reduce__(self) -> Any:
        return TaskRef, (self.key,)

    def __deepcopy__(self, memo: object) -> "BlockRef":
        return self
