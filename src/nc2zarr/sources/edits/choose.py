"""`--variables` and `--drop-variables`."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from nc2zarr.errors import RefusedError, did_you_mean
from nc2zarr.model.references import (
    bounds_parents,
    coordinates,
    inherited,
    is_needed,
    is_scalar_time,
    lineage,
    referenced,
)
from nc2zarr.model.schema import Schema
from nc2zarr.sources.base import Source
from nc2zarr.sources.edits.edited import Entry, opener, replacing
from nc2zarr.sources.edits.labels import label_candidates


def matching(word: str, known: Collection[str]) -> list[str]:
    """Return what a word names: a path, a whole group, or else that name in any group."""
    path = word.strip("/")
    if path in known:
        return [path]
    within = [name for name in known if name.startswith(f"{path}/")]
    return within or [name for name in known if name.endswith(f"/{path}")]


def resolve(word: str, known: Collection[str], flag: str) -> list[str]:
    if found := matching(word, known):
        return found
    raise RefusedError(f"{flag}: there is no variable '{word}'. {did_you_mean(word, known)}")


def choose(
    sources: Sequence[Source],
    wanted: Sequence[str],
    unwanted: Sequence[str],
    keep: Collection[str] = (),
    store: Schema | None = None,
) -> list[Source]:
    """Cut each source down, and leave out those that hold only other variables.

    `keep` stays whatever the flags say. For an append, which sees only the new files, a name that
    none of them has is no mistake, and the result can be empty.
    """
    if not (wanted or unwanted):
        return list(sources)
    present = {name for source in sources for name in source.schema.variables}
    known = present | set(store.variables if store else ())
    unwanted = [word for word in unwanted if not store or matching(word, known)]
    kept = {name for word in keep for name in matching(word, present)}
    chosen = {name for word in wanted for name in resolve(word, known, "--variables")} | kept
    dropped = {name for word in unwanted for name in resolve(word, known, "--drop-variables")}
    dropped -= kept
    data = [source.schema.variables.keys() - coordinates(source.schema) for source in sources]
    chosen = (chosen if wanted else set().union(*data)) - dropped
    holders = [index for index, item in enumerate(sources) if chosen & item.schema.variables.keys()]
    if not holders and (wanted or not present - dropped):
        if store:
            return []
        raise RefusedError("--variables and --drop-variables leave nothing to convert.")
    # A file of the same series that lacks the chosen variable stays, to be reported or filled.
    series = set().union(*(data[index] for index in holders)) if holders else set().union(*data)
    needed = present
    if wanted:
        needed = set().union(*(_needs(sources[index].schema, chosen) for index in holders))
    return [
        _only(source, needed - dropped)
        for source, own in zip(sources, data, strict=True)
        if own & series or (chosen if own else needed) & source.schema.variables.keys()
    ]


def _needs(schema: Schema, chosen: Iterable[str]) -> set[str]:
    """Return the chosen variables, and all that they need in order to be understood."""
    variables = schema.variables.values()
    labels = label_candidates(schema)
    always = [variable.name for variable in variables if is_scalar_time(variable)]
    counts = [item for item in variables if "sample_dimension" in item.attrs]
    indices = [item for item in variables if "instance_dimension" in item.attrs]
    found: set[str] = set()
    waiting = [name for name in chosen if name in schema.variables] + always
    while waiting:
        variable = schema.variables[waiting.pop()]
        if variable.name in found:
            continue
        found.add(variable.name)
        waiting += referenced(schema, variable, [*filter(is_needed, variable.attrs)])
        for dim in variable.dims:
            homes = lineage(variable.group)
            waiting += next((labels[home, dim][:1] for home in homes if (home, dim) in labels), [])
            waiting += [item.name for item in counts if item.attrs["sample_dimension"] == dim]
            waiting += [item.name for item in indices if item.dims == (dim,)]
    return found


def _only(source: Source, names: Collection[str]) -> Source:
    schema = source.schema
    changed: dict[str, Entry | None] = {
        name: None for name in schema.variables if name not in names
    }
    for name, parent in bounds_parents(schema).items():
        if name in names and parent not in names:
            attrs = inherited(schema.variables[name], schema.variables[parent])
            changed[name] = replace(schema.variables[name], attrs=attrs), opener(source, name)
    return replacing(source, changed)
