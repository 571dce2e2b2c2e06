"""Where conversions, appends and plans meet derived variables.

Every conversion comes through here, so the machinery is imported only once there is a formula.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from nc2zarr.derived.formulas import Formula, formulas_of, in_order, resolve
from nc2zarr.model.events import Listener
from nc2zarr.options.reading import Reading
from nc2zarr.options.request import Request
from nc2zarr.sources.base import Source
from nc2zarr.workflows.pipeline.change import Change

if TYPE_CHECKING:
    from nc2zarr.derived.cost import Costs
    from nc2zarr.sources.zarr import ZarrSource


def _asked(request: Request) -> dict[str, Formula]:
    return {name: Formula(name, text) for name, text in request.derivation.derive.items()}


def needed_inputs(request: Request, store: "ZarrSource | None" = None) -> list[str]:
    """Name what must be read for the formulas, whatever --variables says."""
    formulas = formulas_of(store) | _asked(request)
    used = (name for formula in formulas.values() for name in formula.expression.operands)
    return [name for name in dict.fromkeys(used) if name not in formulas]


def reading_for(request: Request, store: "ZarrSource | None" = None) -> Reading:
    """Return the options for the inputs, which know nothing of the derived names in --variables."""
    reading, derived = request.reading, {*request.derivation.derive, *formulas_of(store)}
    wanted = [name for name in reading.variables if name not in derived]
    if len(wanted) == len(reading.variables):
        return reading
    if wanted:
        return replace(reading, variables=tuple(wanted))
    inputs = needed_inputs(request, store)
    dropped = tuple(name for name in reading.drop_variables if name not in inputs)
    return replace(reading, variables=tuple(inputs), drop_variables=dropped)


def recomputed(store: "ZarrSource") -> set[str]:
    """Name the derived arrays that an append computes from the store's own variables."""
    formulas = formulas_of(store)
    known = {*store.arrays, *formulas}
    return {n for n, f in formulas.items() if n in store.arrays and not f.lacks_inputs(known)}


def built_on(store: "ZarrSource", names: Collection[str]) -> list[str]:
    """Name the derived arrays that use any of these variables, directly or not."""
    formulas, computable = formulas_of(store), recomputed(store)
    known, read = {*store.arrays, *formulas}, store.arrays.keys() - computable

    def uses(name: str) -> bool:
        steps = (formulas[step] for step in in_order(formulas, [name], read))
        return any(resolve(n, f.group, known) in names for f in steps for n in f.expression.names)

    return list(filter(uses, sorted(computable)))


def before_append(new: Source, store: "ZarrSource", request: Request) -> Source:
    """Add to new data the derived arrays whose inputs the store does not keep."""
    if not formulas_of(store):
        return new
    from nc2zarr.workflows.derive.carry import with_orphans

    return with_orphans(new, store, recomputed(store))


def with_derived(
    change: Change,
    request: Request,
    destination: str,
    listen: Listener,
    *,
    store: "ZarrSource | None" = None,
) -> Change:
    """Add the --derive variables, and carry on those of the store that is copied or extended."""
    if not (request.derivation.derive or formulas_of(store)):
        return change
    from nc2zarr.workflows.derive.change import for_new_store, for_update

    if store and change.windows is not None:
        return for_update(change, store, recomputed(store), request, destination, listen)
    return for_new_store(change, store, request, destination, listen)


def expected(source: Source, store: "ZarrSource") -> Source:
    """Return what a store should hold: its source and derived arrays, less inputs that it omits."""
    if not formulas_of(store):
        return source
    from nc2zarr.workflows.derive.carry import with_stored_formulas

    return with_stored_formulas(source, store)


def strategy_costs(source: Source, request: Request, destination: str) -> list["Costs"]:
    """Return what each strategy would cost for each --derive variable."""
    if not request.derivation.derive:
        return []
    from nc2zarr.derived.scope import Scope
    from nc2zarr.workflows.derive.choice import costs_of, left_out, new_formulas

    scope = Scope(source, new_formulas(source.schema, {}, request))
    hidden = left_out(scope, request.reading)
    return costs_of(scope, list(scope.formulas), hidden, request, destination)
