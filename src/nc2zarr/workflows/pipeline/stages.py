"""The uncompressed arrays in scratch space that a variable goes through on its way to the store."""

import os
from dataclasses import replace

from nc2zarr.model.codec import Codec
from nc2zarr.model.plan import Pass
from nc2zarr.model.schema import Variable
from nc2zarr.storage.local import LocalStorage
from nc2zarr.store.array import StoredArray
from nc2zarr.store.job import Job
from nc2zarr.store.metadata import array_node
from nc2zarr.store.spec import parse_spec


def stage_folder(job: Job) -> LocalStorage:
    return LocalStorage(os.path.join(job.scratch, f".nc2zarr-stages-{job.id}"))


def stage_name(name: str, number: int) -> str:
    """Name a stage in the receipts. No variable's name starts with a slash."""
    return f"/{number}/{name}"


def stage_array(job: Job, variable: Variable, number: int, step: Pass) -> StoredArray:
    node, _ = array_node(replace(variable, attrs={}), step.chunks, None, Codec("none", 0), 2)
    path = stage_name(variable.name, number)[1:]
    return StoredArray(stage_folder(job), path, parse_spec(node.meta, path))


def remove_stages(job: Job) -> None:
    if job.plan.scratch_bytes:
        stage_folder(job).delete_tree("")
