"""Choose one type and encoding that holds a variable's values from every file, exactly."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nc2zarr.model.schema import DType, Variable
from nc2zarr.sources.combine.attributes import with_all_attributes
from nc2zarr.sources.combine.findings import Findings
from nc2zarr.sources.combine.parts import Part, encoding_of
from nc2zarr.sources.combine.retime import retimed
from nc2zarr.sources.edits.unpack import VALID_ATTRIBUTES, restated, valid_limits

_F8, _I8 = np.dtype("f8"), np.dtype("i8")


def common_forms(holders: Mapping[str, Sequence[Part]], findings: Findings) -> dict[str, Variable]:
    """Return each variable as its first file has it, but with the result's type and attributes."""
    forms: dict[str, Variable] = {}
    families: dict[str, list[str]] = {}
    for name, parts in holders.items():
        families.setdefault(parts[0].parents.get(name, name), []).append(name)
    for family in families.values():
        stored = [name for name in family if holders[name][0].is_store]
        clocks = ({encoding_of(part.variables[n]).clock for part in holders[n]} for n in family)
        if not stored and any(len(found) > 1 for found in clocks):
            forms |= retimed({name: holders[name] for name in family}, findings)
        for name in family:
            if name in stored:
                forms[name] = holders[name][0].variables[name]
                _check_limits(_distinct(name, holders[name]), findings)
            elif name not in forms:
                forms[name] = _common_numbers(name, holders[name], findings)
    return {name: with_all_attributes(forms[name], holders[name], findings) for name in holders}


def _distinct(name: str, parts: Sequence[Part]) -> list[Variable]:
    return list(dict.fromkeys(part.variables[name] for part in parts))


def _check_limits(variables: Sequence[Variable], findings: Findings) -> None:
    """An append keeps the store's attributes, so its valid range can leave new values out."""
    if variables[0].dtype.kind in "iuf" and not encoding_of(variables[0]).clock:
        (low, high), *others = (valid_limits(restated(item, _F8, None)) for item in variables)
        if any(-np.inf < least < low or high < most < np.inf for least, most in others):
            heading = "The store keeps its valid range, though new files have a wider one"
            findings.group(heading, variables[0].name, warning=True)


def _common_numbers(name: str, parts: Sequence[Part], findings: Findings) -> Variable:
    variables = _distinct(name, parts)
    lead = variables[0]
    if len(variables) == 1 or lead.dtype.kind not in "iuf":
        return lead
    packings = {encoding_of(variable).packing for variable in variables}
    if len({encoding_of(variable).dtype for variable in variables}) == len(packings) == 1:
        return _with_widest_limits(lead, variables)
    dtype = np.result_type(*(packing.dtype for packing in packings))
    markers = {frozenset(packing.markers) for packing in packings}
    packed = len({(packing.scale, packing.offset) for packing in packings}) == 1
    marker: Any = None
    if not packed:
        findings.reconciled("packing, now unpacked to float64", name)
        dtype, marker = _F8, np.nan
    elif len(markers) == 1 and len(shared := next(iter(markers))) < 2:
        marker = next(iter(shared), None)
    elif dtype.kind == "f":
        marker = np.nan
    else:
        dtype, marker = _roomier(dtype)
    if packed and dtype == _F8 and all(packing.dtype.kind != "f" for packing in packings):
        # uint64 with a signed type: floats would drop digits.
        dtype, marker = _I8, None if marker is None else np.iinfo(_I8).min
    if packed and len(markers) > 1:
        findings.reconciled("fill values", name)
    if packed and any(variable.dtype != dtype for variable in variables):
        findings.reconciled(f"types, now {dtype}", name)
    forms = [restated(variable, dtype, marker, packed=packed) for variable in variables]
    return _with_widest_limits(forms[0], forms)


def _roomier(dtype: DType) -> tuple[DType, int]:
    """Return a wider integer type, and a marker that no value of the narrower one can equal.

    Nothing is wider than 64 bits, so there the values must be checked against the marker.
    """
    if dtype.itemsize == 8:
        return dtype, np.iinfo(dtype).max if dtype.kind == "u" else np.iinfo(dtype).min
    wider = np.dtype(f"i{2 * dtype.itemsize}")
    return wider, np.iinfo(wider).min


def with_marker(form: Variable) -> Variable:
    """Return a form that can say that a value is missing."""
    encoding = encoding_of(form)
    if form.dtype.kind not in "iu" or encoding.marker is not None:
        return form
    return restated(form, *_roomier(encoding.packing.dtype), packed=True)


def _with_widest_limits(lead: Variable, forms: Sequence[Variable]) -> Variable:
    """Widen the valid range, since readers would mask what the first file's leaves out."""
    limits = {valid_limits(form) for form in forms}
    if len(limits) == 1:
        return lead
    low, high = min(low for low, _ in limits), max(high for _, high in limits)
    attrs = {name: value for name, value in lead.attrs.items() if name not in VALID_ATTRIBUTES}
    wide: dict[str, Any] = {"valid_range": [low, high], "valid_min": low, "valid_max": high}
    for name in lead.attrs.keys() & wide.keys():
        if np.isfinite(wide[name]).all() and "_Unsigned" not in lead.attrs:
            kinds = [np.asarray(form.attrs[name]).dtype for form in forms if name in form.attrs]
            attrs[name] = np.asarray(wide[name]).astype(np.result_type(*kinds))[()]
    return replace(lead, attrs=attrs)
