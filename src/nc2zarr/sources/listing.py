"""From what the user typed to a list of inputs: files, globs, folders, `@list.txt` and URLs."""

import fnmatch
import glob
import json
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence

from nc2zarr.errors import BadInputError
from nc2zarr.options.running import Remote
from nc2zarr.sources.formats import SIGNATURES, format_by_name
from nc2zarr.storage.open import local_path, open_storage
from nc2zarr.storage.repository import SNAPSHOTS, is_repository
from nc2zarr.storage.urls import is_url, kind_of, public
from nc2zarr.store import catalog

_UNFINISHED = (".part", ".partial", ".tmp", ".temp", ".crdownload", ".filepart", ".bak", "~")
_STORE_MARKS = ("zarr.json", ".zgroup", ".zarray", ".zmetadata")
_WILDCARD = re.compile(r"[*?[]")
_LONGEST_LIST_BYTES = 256 * 1024**2


def natural_key(name: str) -> tuple[list[tuple[str, int, str]], str]:
    """Sort `f2` before `f10`."""
    runs = re.findall(r"([^0-9]*)0*([0-9]*)", name)
    return [(text, len(digits), digits) for text, digits in runs], name


def expand(inputs: Sequence[str], remote: Remote) -> list[str]:
    """Return each input file or Zarr store once, in the order given.

    A plain name is returned even if nothing is there, so that it is reported with the other bad
    files. A pattern, folder or list that yields nothing is refused.
    """
    found: dict[str, str] = {}
    empty = []
    for given in inputs:
        listed = given.startswith("@") and not os.path.lexists(given)
        for item in _read_list(given[1:]) if listed else [given]:
            locations = _expand(item, remote)
            if not locations:
                empty.append(public(item))
            for location in locations:
                found.setdefault(_identity(location), location)
    if empty:
        raise BadInputError("\n".join(f"There are no NetCDF files in {item}." for item in empty))
    if not found:
        raise BadInputError("No input was given.")
    return list(found.values())


def _identity(location: str) -> str:
    path = local_path(location)
    try:
        status = os.stat(path) if path else None
    except (OSError, ValueError):
        return path or location
    return f"{status.st_dev}:{status.st_ino}" if status and status.st_ino else path or location


def names_a_store(location: str, remote: Remote) -> bool:
    if (path := local_path(location)) is not None:
        return os.path.isdir(path)
    if format_by_name(public(location)):
        return False
    storage = open_storage(location, remote)
    try:
        return catalog.is_store(storage)
    except OSError:
        # Opening it as a file meets the same fault, and reports it.
        return False


def _expand(item: str, remote: Remote) -> list[str]:
    if local_path(item) is None:
        return _expand_url(item, remote)
    path = local_path(item) or item if item.lower().startswith("file://") else item
    path = path if os.path.lexists(path) else os.path.expanduser(path)
    is_pattern = _WILDCARD.search(path) and not os.path.lexists(path)
    paths = sorted(glob.glob(path, recursive=True), key=natural_key) if is_pattern else [path]
    return [
        file for path in paths for file in (_in_folder(path) if os.path.isdir(path) else [path])
    ]


def _looks_like_store(folder: str) -> bool:
    marked = any(os.path.exists(os.path.join(folder, mark)) for mark in _STORE_MARKS)
    return marked or folder.rstrip("/").endswith(".zarr") or _is_repository(folder)


def _is_repository(folder: str) -> bool:
    has_snapshots = os.path.isdir(os.path.join(folder, SNAPSHOTS))
    return has_snapshots and is_repository(open_storage(folder))


def _in_folder(root: str) -> list[str]:
    """Return the NetCDF files in a folder and below it, or the folder itself if it is a store."""
    if _looks_like_store(root):
        return [root]

    def refuse(error: OSError) -> None:
        raise BadInputError(f"{error.filename} can't be listed: {error.strerror}.")

    found: list[str] = []
    visited = {os.path.realpath(root)}
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        below = []
        for name in folders:
            path = os.path.realpath(os.path.join(folder, name))
            if not (name.startswith(".") or path in visited or _looks_like_store(path)):
                visited.add(path)
                below.append(name)
        folders[:] = below
        paths = (os.path.join(folder, name) for name in names if not name.startswith("."))
        found += filter(_is_input, paths)
    return sorted(found, key=natural_key)


def _is_input(path: str) -> bool:
    """Go by the name, or else by the first bytes: WRF's files have no suffix."""
    if format_by_name(path):
        return True
    if path.endswith(_UNFINISHED) or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(8).startswith(SIGNATURES)
    except OSError:
        # It may be data, so it is reported and not passed over.
        return True


def _expand_url(url: str, remote: Remote) -> list[str]:
    wildcard = _WILDCARD.search(url)
    if kind_of(url) == "https" or (not wildcard and format_by_name(url)):
        return [url]
    root = url[: wildcard.start()].rpartition("/")[0] if wildcard else url.rstrip("/")
    if not wildcard and names_a_store(url, remote):
        return [url]
    try:
        keys = [entry.key for entry in open_storage(root, remote).walk()]
    except OSError as error:
        raise BadInputError(f"{public(root)} can't be listed: {error}") from None
    if wildcard:
        pattern = url[len(root) + 1 :].split("/")
        keys = [key for key in keys if _matches(key.split("/"), pattern)]
    elif not keys and not url.endswith("/"):
        return [url]
    else:
        keys = [key for key in keys if format_by_name(key) and "/." not in f"/{key}"]
    return [f"{root}/{key}" for key in sorted(keys, key=natural_key)]


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    if not (names and pattern):
        return not (names or pattern)
    if pattern[0] == "**":
        rest = pattern[1:] or ["*"]
        return any(_matches(names[skipped:], rest) for skipped in range(len(names)))
    return fnmatch.fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])


def _read_list(path: str) -> list[str]:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = file.read(_LONGEST_LIST_BYTES + 1)
    except OSError as error:
        raise BadInputError(f"The list {path} can't be read: {error.strerror}.") from None
    # PowerShell writes UTF-16. JSON's rule for telling the Unicode encodings apart fits any text.
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, "surrogateescape" if "8" in encoding else "replace")
    if len(data) > _LONGEST_LIST_BYTES or "\0" in text or data.startswith(SIGNATURES):
        raise BadInputError(f"{path} is not a list of inputs. It should be text, one to a line.")
    lines = (line.strip().strip("\ufeff\x1a") for line in re.split(r"[\r\n]", text))
    folder = os.path.dirname(path)
    items = [_located(line, folder) for line in lines if line and not line.startswith("#")]
    if not items:
        raise BadInputError(f"The list {path} is empty.")
    return items


def _located(line: str, folder: str) -> str:
    """Return the spelling of a line that exists: from here, or else from the list's folder."""
    if len(line) > 2 and line[0] == line[-1] and line[0] in "\"'":
        line = line[1:-1]
    if is_url(line):
        return line
    for base in dict.fromkeys(("", folder)):
        for spelling in _spellings(line):
            path = os.path.join(base, spelling)
            if os.path.lexists(path) or (
                _WILDCARD.search(path) and glob.glob(path, recursive=True)
            ):
                return path
    return line


def _spellings(line: str) -> Iterator[str]:
    """Yield what a path may have been before an editor or Windows saved it."""
    for text in (line, line.replace("\\", "/")):
        for form in (text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)):
            yield os.fsdecode(form.encode("utf-8", "surrogateescape"))
