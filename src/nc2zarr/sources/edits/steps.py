"""The order in which the reading options apply."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from nc2zarr.model.events import Listener
from nc2zarr.model.schema import Schema
from nc2zarr.options.reading import Reading
from nc2zarr.sources.base import Source
from nc2zarr.sources.edits.choose import choose
from nc2zarr.sources.edits.keep_bits import keep_bits
from nc2zarr.sources.edits.metadata import rename, set_attributes
from nc2zarr.sources.edits.select import select_indices, select_labels
from nc2zarr.sources.edits.unpack import unpack


def before_joining(
    sources: Sequence[Source], reading: Reading, keep: Collection[str], store: Schema | None = None
) -> tuple[list[Source], Reading]:
    """Mend and cut each file, so that only what is wanted has to fit together.

    Return the files that are left, and the options that remain to be applied. `store` is the
    schema of the store that they are appended to.
    """
    reading = _with_new_names(reading)
    edited = rename(sources, reading.rename, strict=store is None)
    edited = set_attributes(edited, reading.set_attr, strict=store is None)
    edited, unlabelled = select_labels(edited, reading.select, may_be_empty=store is not None)
    edited = choose(edited, reading.variables, reading.drop_variables, keep, store)
    return edited, replace(reading, select=unlabelled)


def after_joining(source: Source, reading: Reading, listen: Listener) -> Source:
    source = select_indices(source, reading.select)
    return keep_bits(unpack(source) if reading.unpack else source, reading.keep_bits, listen)


def _with_new_names(reading: Reading) -> Reading:
    """Let the other options call a renamed thing by either name."""
    names = {old: new for old, new in reading.rename.items() if old not in reading.rename.values()}

    def current(name: str) -> str:
        return names.get(name, name)

    def current_owner(target: str) -> str:
        owner, colon, attribute = target.rpartition(":")
        return current(owner) + colon + attribute

    return replace(
        reading,
        variables=tuple(map(current, reading.variables)),
        drop_variables=tuple(map(current, reading.drop_variables)),
        concat_dim=reading.concat_dim and current(reading.concat_dim),
        select={current(name): span for name, span in reading.select.items()},
        set_attr={current_owner(target): value for target, value in reading.set_attr.items()},
        keep_bits={current(name): bits for name, bits in reading.keep_bits.items()},
    )
