"""Choose the variables to read, and the targets that can be compared on each."""

from collections.abc import Callable, Sequence

from nc2zarr.bench.targets import Target
from nc2zarr.errors import RefusedError, did_you_mean
from nc2zarr.model.schema import Variable
from nc2zarr.model.sizes import format_shape


def is_readable(variable: Variable) -> bool:
    return bool(variable.shape and variable.nbytes and variable.dtype.kind in "iufb")


def comparable(
    targets: Sequence[Target], names: Sequence[str], note: Callable[[str], None]
) -> dict[str, list[Target]]:
    """Return each variable's holders. A named target that lacks one is refused, not left out."""
    chosen = {}
    for name in names or [_main_variable(targets).name]:
        wanted = _main_variable(targets, name)
        for target in targets:
            if problem := _mismatch(target, wanted):
                if not target.added:
                    raise RefusedError(
                        f"{target.label} can't be compared with the others: {problem}. "
                        "Give stores and files of the same data, or measure it alone."
                    )
                note(f"{target.label} is left out: {problem}.")
        chosen[name] = [target for target in targets if not _mismatch(target, wanted)]
    return chosen


def _mismatch(target: Target, wanted: Variable) -> str | None:
    found = target.source.schema.variables.get(wanted.name)
    if found is None or not is_readable(found):
        return f"it has no array of numbers named '{wanted.name}'"
    if found.shape != wanted.shape:
        return (
            f"its '{found.name}' is {format_shape(found.shape)}, not {format_shape(wanted.shape)}"
        )
    return None


def _main_variable(targets: Sequence[Target], name: str | None = None) -> Variable:
    """Return the largest of the variables that most targets share. Coordinates come last."""
    named = [target for target in targets if not target.added]
    voters = named or [target for target in targets if target.store] or targets
    readable = [v for t in voters for v in t.source.schema.variables.values() if is_readable(v)]
    found = [variable for variable in readable if name in (None, variable.name)]
    if not found:
        hint = f" named '{name}'. {did_you_mean(name, {v.name for v in readable})}" if name else "."
        raise RefusedError(f"{voters[0].label} has no array of numbers{hint}")

    def rank(variable: Variable) -> tuple[bool, int, int, int]:
        holders = sum(not _mismatch(target, variable) for target in voters)
        return not variable.is_coordinate, min(len(variable.shape), 3), holders, variable.box.size

    return max(found, key=rank)
