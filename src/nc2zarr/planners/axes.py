"""What each axis of a variable is: by CF attributes, then by common names, then by position."""

import re
from collections import defaultdict
from functools import lru_cache

from nc2zarr.model.schema import Schema, Variable

TIME, VERTICAL, HORIZONTAL, OTHER = "time", "vertical", "horizontal", "other"
# An axis inside one value: the characters of a string, or the corners of a cell.
INNER = "inner"

_AXIS_LETTERS = {"t": TIME, "z": VERTICAL, "y": HORIZONTAL, "x": HORIZONTAL}
_STANDARD_NAMES = {
    TIME: r"time|forecast_reference_time",
    VERTICAL: r"air_pressure|altitude|depth|height|model_level_number|.*_coordinate",
    HORIZONTAL: r"(grid_)?(latitude|longitude)|projection_[xy]_(angular_)?coordinate",
}
_UNITS = {
    TIME: r"\w+ +since .*",
    VERTICAL: r"h?pa|mb|mbar|millibars?|decibars?|dbar",
    HORIZONTAL: r"degrees?_?(north|east|n|e)",
}
_NAMES = {
    TIME: r"t|mt|n?times?\d*|time_.*|.*_time|dates?|days?|months?|years?|hours?|records?",
    VERTICAL: r"z|n?z[tw_].*|nz|k|[inpm]?_?lev(el)?s?\d*|.*_?levels?|.*layers?|n?depth.*|height.*"
    r"|alt(itude)?|pres(sure)?|isobaric.*|sigma|hybrid|bottom_top.*|s_rho|s_w|p(full|half)",
    HORIZONTAL: r"n?[xyij]|n[ij]|[xy](c|h|q|t|u|dim|_.*)|[rn]?(lat|lon)(s|_.*)?|(lat|long)itude"
    r"|grid_.*|south_north.*|west_east.*|(eta|xi)_.*|rows?|n?col(umn)?s?|values|rgrid"
    r"|(n|n_|num_|nmesh\d?_)?(cell|node|face|edge|elem|point|station|site|location)s?|nvertices",
    INNER: r"n?(bnds?|bounds?)|nv\d?|nb\d|vertices|.*_(bnds|nbounds)",
}
_MOST_CORNERS = 32


def _match(patterns: dict[str, str], text: object) -> str | None:
    word = text.strip().lower()[:80] if isinstance(text, str) else ""
    # Horizontal names are the most exact, so they win where two patterns match.
    for role in (INNER, HORIZONTAL, TIME, VERTICAL):
        if word and role in patterns and re.fullmatch(patterns[role], word):
            return role
    return None


@lru_cache(maxsize=4096)
def _role_by_name(dim: str) -> str | None:
    return _match(_NAMES, dim)


def _role_by_attributes(coordinate: Variable) -> str | None:
    attrs = coordinate.attrs
    return (
        _AXIS_LETTERS.get(str(attrs.get("axis")).strip().lower())
        or _match(_STANDARD_NAMES, attrs.get("standard_name"))
        or _match(_UNITS, attrs.get("units"))
        or (VERTICAL if str(attrs.get("positive")).lower() in ("up", "down") else None)
    )


def _named(schema: Schema, variable: Variable, *attributes: str) -> list[Variable]:
    """Return the variables that a variable's attributes name."""
    texts = (variable.attrs.get(attribute) for attribute in attributes)
    names = (name for text in texts if isinstance(text, str) for name in text.split())
    return [found for name in names if (found := schema.find(name, variable.group))]


def _role(schema: Schema, variable: Variable, dim: str) -> str | None:
    coordinate = schema.find(dim, variable.group)
    if coordinate and coordinate.dims == (dim,) and (role := _role_by_attributes(coordinate)):
        return role
    # Stations, meshes and curvilinear grids are described by auxiliary coordinates. A trajectory
    # has both times and places along one axis, and counts as time.
    found = defaultdict(list)
    for auxiliary in _named(schema, variable, "coordinates"):
        if dim in auxiliary.dims:
            found[_role_by_attributes(auxiliary)].append(len(auxiliary.dims))
    for role in (TIME, HORIZONTAL, VERTICAL):
        if 1 in found[role]:
            return role
    return _role_by_name(dim) or (HORIZONTAL if found[HORIZONTAL] else None)


def axis_roles(schema: Schema, variable: Variable) -> tuple[str, ...]:
    """Return the role of each axis. At most one is time: the longest, or else the first."""
    shape = variable.shape
    roles = [_role(schema, variable, dim) for dim in variable.dims]
    if variable.dtype == "S1" and roles and roles[-1] != TIME:
        roles[-1] = INNER
    elif roles:
        wide = [role == INNER and n > _MOST_CORNERS for role, n in zip(roles, shape, strict=True)]
        roles = [None if is_wide else role for role, is_wide in zip(roles, wide, strict=True)]
    times = [axis for axis, role in enumerate(roles) if role == TIME]
    for axis in sorted(times, key=lambda axis: -shape[axis])[1:]:
        roles[axis] = OTHER
    if HORIZONTAL not in roles:
        for axis in [axis for axis, role in enumerate(roles) if role is None][-2:]:
            roles[axis] = HORIZONTAL
    return tuple(role or OTHER for role in roles)


def label_names(schema: Schema) -> set[str]:
    """Name the coordinates and their bounds, which readers load whole."""
    coordinates = [variable for variable in schema.variables.values() if variable.is_coordinate]
    bounds = (b for c in coordinates for b in _named(schema, c, "bounds", "climatology"))
    return {variable.name for variable in (*coordinates, *bounds)}
