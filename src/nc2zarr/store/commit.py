"""Publish a verified job.

The commit is written down first, and each of its steps can be repeated, so whoever finds one that
was interrupted completes it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from nc2zarr.storage.base import Storage
from nc2zarr.storage.local import PARTIAL
from nc2zarr.store.catalog import METADATA_NAMES, OURS, Json, check_paths, dump, read_json
from nc2zarr.store.documents import VERSION, check_version, list_of, mapping_of, parsing, typed
from nc2zarr.store.job import JOB, NEXT
from nc2zarr.store.lease import LEASES
from nc2zarr.store.many import each

COMMIT = f"{OURS}/commit.json"
_OLD = f"{OURS}/old"
_DRAFT = f"{OURS}/draft"


@dataclass(frozen=True)
class Commit:
    """The `rounds` of documents are written in order, and then the `obsolete` keys are deleted.

    With `clears`, the store that is there goes first. With `moves`, the objects are in NEXT.
    With `durable`, each step reaches the disk before the next begins.
    """

    rounds: Sequence[Mapping[str, Json]]
    obsolete: Sequence[str] = ()
    clears: bool = False
    moves: bool = False
    durable: bool = False


def has_commit(storage: Storage) -> bool:
    return storage.stat(COMMIT) is not None


def commit(storage: Storage, pending: Commit, moved: Callable[[], Commit] | None = None) -> None:
    """`moved` gives the commit anew once the objects are in place, if their tags may change."""
    _note(storage, pending)
    _carry_out(storage, pending, moved)


def complete_commit(storage: Storage) -> bool:
    """Complete an interrupted commit, and say whether there was one."""
    with parsing(f"{storage}/{COMMIT}", "Delete that file, and run the command with --resume."):
        if (document := read_json(storage, COMMIT)) is None:
            return False
        check_version(document)
        pending = Commit(
            [mapping_of(documents, dict) for documents in list_of(document["rounds"], dict)],
            list_of(document["obsolete"], str),
            *(typed(document[key], bool) for key in ("clears", "moves", "durable")),
        )
        check_paths(storage, [*pending.obsolete, *(key for each in pending.rounds for key in each)])
    _carry_out(storage, pending, None)
    return True


def _note(storage: Storage, pending: Commit) -> None:
    _put(storage, COMMIT, {"version": VERSION, **vars(pending)}, pending.durable)


def _put(storage: Storage, key: str, document: Json, durable: bool) -> None:
    if durable and storage.path is not None:
        storage.write(_DRAFT, dump(document))
        storage.flush([_DRAFT])
        storage.move(_DRAFT, key)
        storage.flush([key])
    else:
        storage.write(key, dump(document))


def _carry_out(storage: Storage, pending: Commit, moved: Callable[[], Commit] | None) -> None:
    if pending.clears:
        _clear(storage)
        _note(storage, pending := replace(pending, clears=False))
    if pending.moves:
        keys = [entry.key for entry in storage.child(NEXT).walk()] if storage.path else []
        storage.move(NEXT, "")
        storage.flush(keys)
        pending = moved() if moved else pending
    publish(storage, pending.rounds, pending.durable)
    storage.delete(pending.obsolete)
    remove_work(storage)


def publish(storage: Storage, rounds: Iterable[Mapping[str, Json]], durable: bool = False) -> None:
    for documents in rounds:
        each(storage, lambda item: _put(storage, *item, durable), documents.items())


def _clear(storage: Storage) -> None:
    """The root's documents go first, so that what is left does not open."""
    for name in METADATA_NAMES:
        storage.delete([name])
    for name in storage.names():
        if name == OURS:
            continue
        if storage.path is None:
            storage.delete_tree(name)
        else:
            storage.move(name, f"{_OLD}/{name}")  # far quicker than deleting


def remove_work(storage: Storage) -> None:
    """Remove all of a job but its leases. The documents that say what is left go last."""
    for name in storage.names(OURS):
        if (key := f"{OURS}/{name}") not in (JOB, COMMIT, LEASES):
            storage.delete_tree(key)
    storage.delete([JOB])
    storage.delete([COMMIT])


def remove_partial_files(storage: Storage) -> None:
    """Remove what writers that were killed left half written."""
    if storage.path is not None:
        storage.delete([entry.key for entry in storage.walk() if entry.key.endswith(PARTIAL)])
