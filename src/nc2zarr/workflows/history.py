"""The options that made a store, which later appends and `verify` go on with."""

from dataclasses import replace
from functools import partial
from typing import Any

from nc2zarr.model.box import Box
from nc2zarr.model.events import Listener, Notice
from nc2zarr.model.packing import PACKING_ATTRIBUTES
from nc2zarr.model.references import coordinates
from nc2zarr.model.schema import Attributes, Schema, Variable
from nc2zarr.model.times import counts_time
from nc2zarr.options.declare import build, flag_name
from nc2zarr.options.reading import Reading
from nc2zarr.sources.base import Source, load
from nc2zarr.sources.edits.edited import Entry, assemble, opener
from nc2zarr.sources.edits.unpack import VALID_ATTRIBUTES
from nc2zarr.sources.memory import MemoryReader
from nc2zarr.sources.zarr import ZarrSource

_SECTION = "appended"
_MEANING = (*PACKING_ATTRIBUTES, "calendar")


def reading_so_far(store: ZarrSource) -> Reading:
    """Return the options that would give the store from all of its sources at once."""
    if store.manifest is None:
        return Reading()
    saved = store.manifest.extras.get(_SECTION, store.manifest.recipe)
    return build(Reading, {name: saved[name] for name in vars(Reading()) if name in saved})


def inheriting(store: ZarrSource, new: Reading, listen: Listener) -> Reading:
    """Add the earlier options that say what a file's values mean and where they go."""
    old = reading_so_far(store)
    reading = replace(
        new,
        rename={**old.rename, **new.rename},
        set_attr={**old.set_attr, **new.set_attr},
        concat_dim=new.concat_dim or old.concat_dim,
        unpack=new.unpack or old.unpack,
    )
    if flags := [flag_name(name) for name in vars(new) if vars(new)[name] != vars(reading)[name]]:
        listen(Notice(f"Reading the new files with the store's {', '.join(flags)}."))
    return reading


def with_append(store: ZarrSource, new: Reading, result: Schema) -> dict[str, Any]:
    """Return the manifest's section after an append with these options, which gives `result`."""
    old, usual = reading_so_far(store) if store.manifest else new, vars(Reading())
    fields = sorted(result.variables.keys() - coordinates(result))
    merged = vars(old) | {name: value for name, value in vars(new).items() if value != usual[name]}
    merged |= {
        "variables": fields if old.variables or new.variables else [],
        "drop_variables": sorted({*old.drop_variables, *new.drop_variables} - {*fields}),
        # A range that moves from one append to the next says nothing about the whole.
        "select": {dim: span for dim, span in new.select.items() if old.select.get(dim) == span},
        # The store's own attributes say how it was rounded.
        "keep_bits": {},
    }
    return {_SECTION: {name: value for name, value in merged.items() if value}}


def as_appended(source: Source, store: ZarrSource) -> Source:
    """Leave out what later files can't change: attributes, and dates that are stored once."""
    if store.manifest is None or _SECTION not in store.manifest.extras:
        return source
    entries: list[Entry] = []
    for name, variable in source.schema.variables.items():
        opens = opener(source, name)
        if stored := store.schema.variables.get(name):
            variable = replace(variable, attrs=_attributes(variable, stored))
            if counts_time(stored.attrs) and not stored.dims and variable.box.size > 1:
                first = load(source, name, Box.whole((1,) * len(variable.dims))).reshape(())
                variable = replace(variable, dims=(), shape=(), source_chunks=None)
                opens = partial(MemoryReader, values=first)
        entries.append((variable, opens))
    groups = {
        path: _shared(attrs, store.schema.groups.get(path, attrs))
        for path, attrs in source.schema.groups.items()
    }
    return assemble(entries, groups, source.files)


def _attributes(source: Variable, stored: Variable) -> Attributes:
    meaning = {name: source.attrs[name] for name in _MEANING if name in source.attrs}
    limits = {name: stored.attrs[name] for name in VALID_ATTRIBUTES if name in stored.attrs}
    return _shared(source.attrs, stored.attrs) | meaning | limits


def _shared(attrs: Attributes, stored: Attributes) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if name in stored}
