"""Small fields for tests of derived variables and queries."""

import numpy as np

from nc2zarr.derived.catalog import Catalog
from nc2zarr.derived.formulas import Formula
from nc2zarr.derived.source import DerivedSource
from nc2zarr.model.schema import Schema, Variable
from nc2zarr.sources.base import load
from nc2zarr.sources.memory import MemorySource


def source_of(**arrays):
    """Each keyword is `(dims, values)` or `(dims, values, attrs)`; dims are split at spaces."""
    variables, values = {}, {}
    for name, (dims, data, *attrs) in arrays.items():
        values[name] = data = np.asarray(data)
        variables[name] = Variable(name, tuple(dims.split()), data.shape, data.dtype, *attrs)
    return MemorySource(Schema(variables), values)


def deriving(source, **expressions):
    formulas = {name: Formula(name, text) for name, text in expressions.items()}
    return DerivedSource(Catalog(source, formulas))


def computed(source, expression):
    return load(deriving(source, result=expression), "result")


def noise(shape, seed=0, dtype="f4"):
    return np.random.default_rng(seed).normal(0, 10, shape).astype(dtype)
