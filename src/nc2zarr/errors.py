"""The failures that a user is meant to see. Each names the file, the cause and the way out."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class Nc2zarrError(Exception):
    """The work failed. What was finished is kept, so it can be resumed."""

    exit_code = 1


class RefusedError(Nc2zarrError):
    """The arguments or the input can't be accepted. Trying again unchanged won't help."""

    exit_code = 2


class BadInputError(RefusedError):
    """A source is missing, damaged or at odds with another."""


class VerificationError(Nc2zarrError):
    """A store does not hold what it should."""


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest known word, or else lists the known ones."""
    names = sorted(known)
    close = difflib.get_close_matches(word, names, n=1) or [
        name for name in names if name.lower().startswith(word.lower()[:3])
    ]
    if close:
        return f"Did you mean '{close[0]}'?"
    more = ", ..." if len(names) > 12 else ""
    return f"Choose from: {', '.join(names[:12])}{more}." if names else "There are none."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or refuse with the line that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RefusedError(
            f"This needs {module}, which comes with the '{extra}' extra. "
            f"In a clone of nc2zarr, run: pip install '.[{extra}]'"
        ) from error
