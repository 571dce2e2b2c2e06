"""A plan for programs to read: its saved form, with the figures that follow from it."""

import functools
from typing import Any

from nc2zarr.model.plan import Plan, VariablePlan
from nc2zarr.model.plan_json import plan_to_json
from nc2zarr.planners.cost import predict
from nc2zarr.planners.regions import imbalance


def plan_document(plan: Plan) -> dict[str, Any]:
    @functools.cache
    def figures(variable: VariablePlan) -> dict[str, Any]:
        return {
            "chunk_bytes": variable.chunk_bytes,
            "files": variable.files,
            "imbalance": imbalance(variable.final.regions, plan.workers),
            "passes": len(variable.passes),
            "source_decodes": variable.passes[0].decodes,
            "moved_bytes": variable.moved_bytes,
            "scratch_bytes": variable.scratch_bytes,
            "reads": {
                read: predict(variable, read, plan.fs)._asdict() for read in ("map", "timeseries")
            },
        }

    document = {**plan_to_json(plan), "scratch_bytes": plan.scratch_bytes}
    for name, variable in plan.variables.items():
        document["variables"][name] |= figures(variable)
    return document
