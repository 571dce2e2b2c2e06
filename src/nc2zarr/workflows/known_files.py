"""Which inputs of an append a store holds already, going by its manifest alone."""

import os
import posixpath
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from nc2zarr.errors import BadInputError
from nc2zarr.model.schema import SourceFile
from nc2zarr.options.reading import Reading
from nc2zarr.options.running import Remote
from nc2zarr.sources.edits.labels import label_candidates
from nc2zarr.sources.file import InputFile
from nc2zarr.sources.zarr import ZarrSource
from nc2zarr.storage.open import local_path

_REMOTE_LOOKUPS = 32


def unknown_inputs(
    locations: Sequence[str], store: ZarrSource, reading: Reading, remote: Remote
) -> list[str]:
    """Return the inputs that the manifest does not know by name, size and time."""
    if not (store.manifest and store.manifest.sources):
        return list(locations)
    known = _Known(store, store.manifest.sources, reading)
    find = partial(_found, remote=remote)
    if all(map(local_path, locations)):
        files = list(map(find, locations))
    else:
        with ThreadPoolExecutor(_REMOTE_LOOKUPS) as pool:
            files = list(pool.map(find, locations))
    return [item for item, file in zip(locations, files, strict=True) if not known.has(file)]


def _found(location: str, remote: Remote) -> InputFile | None:
    try:
        return InputFile.find(location, remote)
    except BadInputError:
        # It is reported when it is opened, together with the other bad files.
        return None


class _Known:
    """Where steps have labels, a file that is in doubt is opened and compared. Else it can't be."""

    def __init__(self, store: ZarrSource, files: Sequence[SourceFile], reading: Reading) -> None:
        self._store = store.storage
        labelled = {dim for _, dim in label_candidates(store.schema)}
        self._unlabelled = None if reading.concat_dim in labelled else reading.concat_dim
        self._names = {_real(file.name) for file in files} if self._unlabelled else set()
        self._alike: dict[tuple[str, int, int], dict[str, None]] = {}
        for file in files:
            # A web server that gives no time can't show that a file is unchanged.
            if file.modified_ns and file.subset in ("", reading.subset):
                self._alike.setdefault(_looks(file), {})[file.name] = None

    def has(self, file: InputFile | None) -> bool:
        if file is None:
            return False
        alike = self._alike.get(_looks(file), {})
        if file.name in alike or (alike and _real(file.name) in map(_real, alike)):
            return True
        if not self._unlabelled:
            return False
        doubt = f"and no coordinate of '{self._unlabelled}' tells whether its steps are new"
        if _real(file.name) in self._names:
            raise BadInputError(
                f"{file.name} has changed since it went into {self._store}, {doubt}. "
                "Convert all the files again."
            )
        if any(local_path(name) and not os.path.exists(name) for name in alike):
            return True  # it was moved
        for name in alike:
            raise BadInputError(
                f"{file.name} has the name, size and time of {name}, which is in {self._store}, "
                f"{doubt}. Leave it out if it is a copy, or else rename it."
            )
        return False


def _looks(file: SourceFile | InputFile) -> tuple[str, int, int]:
    return posixpath.basename(file.name), file.size, file.modified_ns


def _real(name: str) -> str:
    return os.path.realpath(name) if local_path(name) else name
