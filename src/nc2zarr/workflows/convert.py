"""Convert or rechunk inputs to a store, or append them to one."""

from collections.abc import Sequence
from typing import Any

from nc2zarr.errors import BadInputError
from nc2zarr.model.events import Listener
from nc2zarr.options.request import Request
from nc2zarr.sources.listing import expand, names_a_store
from nc2zarr.sources.netcdf.opening import prepare_to_open
from nc2zarr.sources.zarr import ZarrSource
from nc2zarr.storage.base import Storage
from nc2zarr.storage.open import open_storage
from nc2zarr.storage.urls import public
from nc2zarr.workflows.derive.hooks import needed_inputs, reading_for, with_derived
from nc2zarr.workflows.inputs import open_inputs
from nc2zarr.workflows.pipeline.begin import Prepare
from nc2zarr.workflows.pipeline.change import Change
from nc2zarr.workflows.pipeline.report import Report
from nc2zarr.workflows.pipeline.run import write_store
from nc2zarr.workflows.pipeline.runner import spans_network


def convert(
    inputs: Sequence[str], output: str, request: Request, listen: Listener, client: Any = None
) -> Report:
    if request.writing.icechunk or spans_network([*inputs, output]):
        prepare_to_open(inputs)
    return write_store(output, preparing(inputs, request, listen), request, listen, client=client)


def rechunk(
    store: str, output: str, request: Request, listen: Listener, client: Any = None
) -> Report:
    if not all(names_a_store(item, request.remote) for item in expand([store], request.remote)):
        raise BadInputError(
            f"{public(store)} is not a Zarr store. Check the path, or use `nc2zarr convert`, "
            "which takes NetCDF and the same flags."
        )
    return convert([store], output, request, listen, client)


def preparing(inputs: Sequence[str], request: Request, listen: Listener) -> Prepare:
    def prepare(storage: Storage, store: ZarrSource | None) -> Change | None:
        if store:
            from nc2zarr.workflows.append import prepare_append

            return prepare_append(store, inputs, request, listen)
        keep = needed_inputs(request)
        source = open_inputs(inputs, reading_for(request), request.remote, listen, keep=keep)
        copied = source if isinstance(source, ZarrSource) else None
        if (
            not copied
            and len(source.files) == 1
            and names_a_store(source.files[0].name, request.remote)
        ):
            copied = ZarrSource(open_storage(source.files[0].name, request.remote))
        return with_derived(Change(source), request, str(storage), listen, store=copied)

    return prepare
