"""Carry a store's formulas over to a copy of it, or to the data that is appended to it."""

from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np

from nc2zarr.derived.formulas import Formula, formulas_of
from nc2zarr.derived.scope import Scope
from nc2zarr.derived.source import DerivedSource
from nc2zarr.derived.stencil import Stencil
from nc2zarr.errors import RefusedError
from nc2zarr.model.events import Listener, Notice
from nc2zarr.model.packing import Packing
from nc2zarr.model.times import counts_time
from nc2zarr.options.reading import Reading
from nc2zarr.sources.base import Source, load
from nc2zarr.sources.edits.edited import replacing
from nc2zarr.sources.zarr import ZarrSource


def without(source: Source, names: Collection[str]) -> Source:
    return replacing(source, dict.fromkeys(set(names) & source.schema.variables.keys()))


def carried(
    store: ZarrSource, copy: Source, reading: Reading, listen: Listener
) -> dict[str, Formula]:
    """Return the store's formulas that still hold in a copy, which may have been edited."""
    old = formulas_of(store)
    new = {reading.rename.get(name, name): _renamed(f, reading.rename) for name, f in old.items()}
    kept = {}
    for before, (name, formula) in zip(old, new.items(), strict=False):
        basis = _basis(copy, new, name)
        if formula.strategy != "store":
            if basis and name not in copy.schema.variables:
                kept[name] = formula
            elif not reading.variables:
                text = f"'{name}' is left out: {formula.text[:80]} can't be computed in the copy."
                listen(Notice(text, warning=True))
        elif name in copy.schema.variables:
            if not reading.keep_bits and basis in (None, _basis(store, old, before)):
                kept[name] = formula
            else:
                listen(Notice(f"'{name}' is copied as an ordinary array, without its formula."))
    return kept


def _renamed(formula: Formula, names: Mapping[str, str]) -> Formula:
    text = formula.expression.renamed(names)
    return Formula(names.get(formula.name, formula.name), text, formula.strategy)


def _basis(source: Source, formulas: Mapping[str, Formula], name: str) -> str | None:
    try:
        return Scope(without(source, [name]), formulas).basis(name)
    except RefusedError:
        return None


def with_stored_formulas(source: Source, store: ZarrSource) -> Source:
    """Add to a source those of the store's derived arrays that can be computed from it."""
    scope = Scope(source, formulas_of(store))
    hidden = set(scope.computed)
    for name in store.arrays.keys() & scope.computed:
        with suppress(RefusedError):
            hidden |= set(scope.program(name).input_names) - store.arrays.keys()
            hidden.remove(name)
    return DerivedSource(scope, frozenset(hidden))


def with_orphans(new: Source, store: ZarrSource, recomputed: Collection[str]) -> Source:
    """Compute on new data the arrays whose inputs the store lacks, and hide those inputs."""
    scope = Scope(new, formulas_of(store))
    orphans = [name for name in scope.computed if name in store.arrays and name not in recomputed]
    if not orphans:
        return new
    hidden = set(scope.computed) - set(orphans)
    for name in orphans:
        program = scope.program(name)
        hidden |= set(program.input_names) - store.arrays.keys()
        for stencil in program.stencils:
            if not _spans_the_same(stencil, scope, store, name):
                raise RefusedError(
                    f"Can't append to '{name}': its derivative along '{stencil.dim}' needs inputs "
                    f"that {store.storage} does not keep. Convert all the files again."
                )
    return DerivedSource(scope, frozenset(hidden))


def _spans_the_same(stencil: Stencil, new: Scope, store: ZarrSource, name: str) -> bool:
    """Whether the new data and the store have one and the same axis, in either direction."""
    stored = store.schema.variables[name]
    if dict(zip(stored.dims, stored.shape, strict=True)).get(stencil.dim) != stencil.size:
        return False
    places = []
    for scope in (new, Scope(store, {})):
        coordinate = scope.geometry(stored.group).coordinate(stencil.dim)
        if coordinate is None or counts_time(coordinate.attrs):
            return coordinate is None and stencil.dim.lower() != "time"
        places.append(np.sort(Packing.of(coordinate).physical(load(scope.source, coordinate.name))))
    return bool(np.allclose(places[0], places[1], rtol=0, atol=0.01 * np.diff(places[0]).min()))
