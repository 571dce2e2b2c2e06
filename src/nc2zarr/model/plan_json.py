"""The saved form of a plan. Reading one checks everything that a pass relies on."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

from nc2zarr.errors import RefusedError
from nc2zarr.model.box import Box, Shape, grid_shape
from nc2zarr.model.codec import Codec
from nc2zarr.model.plan import Pass, Plan, RegionGrid, VariablePlan

VERSION = 1
_FILE_SYSTEMS = ("posix", "gpfs", "lustre", "nvme", "object")
_LARGEST = 2**63 - 1
_MOST_AXES = 64

T = TypeVar("T")


def _pass_to_json(step: Pass) -> dict[str, Any]:
    regions = step.regions
    return {
        "chunks": list(step.chunks),
        "shards": None if step.shards is None else list(step.shards),
        "regions": len(regions),
        "region_grid": {
            "start": list(regions.box.start),
            "stop": list(regions.box.stop),
            "unit": list(regions.unit),
            "parts": list(regions.parts),
        },
        "block": list(step.block),
        "memory": step.memory,
        "decodes": step.decodes,
    }


def _variable_to_json(variable: VariablePlan) -> dict[str, Any]:
    return {
        "dims": list(variable.dims),
        "roles": list(variable.roles),
        "time_axis": variable.time_axis,
        "shape": list(variable.shape),
        "dtype": variable.dtype,
        "itemsize": variable.itemsize,
        "codec": "auto" if variable.auto_codec else str(variable.codec),
        **_pass_to_json(variable.final),
        "stages": [_pass_to_json(stage) for stage in variable.stages],
        "reasons": list(variable.reasons),
    }


def plan_to_json(plan: Plan) -> dict[str, Any]:
    return {
        "plan_version": VERSION,
        "zarr_format": plan.zarr_format,
        "fs": plan.fs,
        "workers": plan.workers,
        "max_memory": plan.max_memory,
        "settings": dict(plan.settings),
        "notes": list(plan.notes),
        "variables": {name: _variable_to_json(v) for name, v in plan.variables.items()},
    }


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise RefusedError(problem)


def _get(document: object, key: str, kind: type[T]) -> T:
    value = document.get(key) if isinstance(document, Mapping) else None
    if not isinstance(value, kind) or isinstance(value, bool):
        raise RefusedError(f"'{key}' is missing or is not of the right type.")
    return value


def _count(document: object, key: str) -> int:
    value = _get(document, key, int)
    _require(0 < value <= _LARGEST, f"'{key}' must be a whole number above zero.")
    return value


def _texts(document: object, key: str) -> tuple[str, ...]:
    values = _get(document, key, list)
    _require(all(isinstance(value, str) for value in values), f"'{key}' must list texts.")
    return tuple(values)


def _lengths(document: object, key: str, rank: int, least: int = 1) -> Shape:
    values = _get(document, key, list)
    sound = all(type(value) is int and least <= value <= _LARGEST for value in values)
    _require(
        sound and len(values) == rank, f"'{key}' must be {rank} whole numbers from {least} up."
    )
    return tuple(values)


def _nests(outer: Shape, inner: Shape) -> bool:
    return not any(map(int.__mod__, outer, inner))


def _regions(document: object, shape: Shape, objects: Shape) -> RegionGrid:
    start, stop = (_lengths(document, key, len(shape), 0) for key in ("start", "stop"))
    unit, parts = (_lengths(document, key, len(shape)) for key in ("unit", "parts"))
    box = Box(start, stop)
    if box.size:
        whole = box.widened(objects).overlap(Box.whole(shape))
        _require(box == whole and _nests(unit, objects), "The regions must be whole objects.")
        units = grid_shape(box.shape, unit)
        _require(all(map(int.__le__, parts, units)), "There are more regions than units.")
        _require(math.prod(parts) <= _LARGEST, "There are too many regions.")
    return RegionGrid(box, unit, parts)


def _pass(document: Any, shape: Shape) -> Pass:
    chunks, block = (_lengths(document, key, len(shape)) for key in ("chunks", "block"))
    shards = None if document.get("shards") is None else _lengths(document, "shards", len(shape))
    _require(_nests(shards or chunks, chunks), "'shards' must be a whole multiple of 'chunks'.")
    _require(_nests(block, chunks), "'block' must be a whole multiple of 'chunks'.")
    decodes = document.get("decodes")
    _require(type(decodes) in (int, float) and 1 <= decodes < 1e30, "'decodes' must be 1 or more.")
    regions = _regions(_get(document, "region_grid", dict), shape, shards or chunks)
    return Pass(chunks, shards, block, regions, _count(document, "memory"), float(decodes))


def _variable(document: Any, zarr_format: int) -> VariablePlan:
    dims, roles = _texts(document, "dims"), _texts(document, "roles")
    _require(len(dims) <= _MOST_AXES, f"An array has at most {_MOST_AXES} axes.")
    _require(len(roles) == len(dims), "'roles' must be as long as 'dims'.")
    shape, axis = _lengths(document, "shape", len(dims), 0), document.get("time_axis")
    _require(math.prod(shape) <= _LARGEST, "'shape' has more values than can be indexed.")
    _require(axis is None or (type(axis) is int and 0 <= axis < len(dims)), "No such 'time_axis'.")
    codec = _get(document, "codec", str)
    variable = VariablePlan(
        dims,
        shape,
        _get(document, "dtype", str),
        Codec() if codec == "auto" else Codec.parse(codec),
        final=_pass(document, shape),
        stages=tuple(_pass(stage, shape) for stage in _get(document, "stages", list)),
        time_axis=axis,
        reasons=_texts(document, "reasons"),
        roles=roles,
        itemsize=_count(document, "itemsize"),
        auto_codec=codec == "auto",
    )
    largest = max(math.prod(step.chunks) for step in variable.passes) * variable.itemsize
    limit = variable.codec.max_chunk_bytes
    _require(largest <= limit, f"A chunk is over the limit of {limit:,} bytes.")
    _require(zarr_format == 3 or not variable.final.shards, "Zarr format 2 has no shards.")
    return variable


def plan_from_json(document: Any) -> Plan:
    """Read a saved plan, or refuse it, saying what is wrong."""
    _require(isinstance(document, Mapping) and "plan_version" in document, "It is not a plan.")
    version = _count(document, "plan_version")
    _require(version == VERSION, f"It is a plan of version {version}. Upgrade nc2zarr to read it.")
    zarr_format, fs = _count(document, "zarr_format"), _get(document, "fs", str)
    _require(zarr_format in (2, 3), "'zarr_format' must be 2 or 3.")
    _require(fs in _FILE_SYSTEMS, f"'fs' must be one of {', '.join(_FILE_SYSTEMS)}.")
    variables = {}
    for name, entry in _get(document, "variables", dict).items():
        try:
            variables[name] = _variable(entry, zarr_format)
        except RefusedError as error:
            raise RefusedError(f"Variable '{name}': {error}") from None
    workers, memory = _count(document, "workers"), _count(document, "max_memory")
    notes, settings = _texts(document, "notes"), _get(document, "settings", dict)
    return Plan(variables, zarr_format, fs, workers, memory, notes, settings)
