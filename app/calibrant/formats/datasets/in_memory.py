"""Tensors, lists and series that are already in memory, as numpy arrays. Imports no torch."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.outputs import Kind
from calibrant.errors import InputError
from calibrant.formats.datasets.layout import Layouts
from calibrant.formats.headings import has_headings
from calibrant.formats.names import role_of


def as_array(value: Any, name: str) -> Vector:
    value = list(map(_from_torch, value)) if isinstance(value, list | tuple) else _from_torch(value)
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = np.array(array.tolist())
    except ValueError:
        cause = f"The rows of `{name}` differ in length."
        raise InputError("wrong_width", cause, "Give every row the same length.") from None
    if array.dtype == object or not array.ndim:
        cause = f"`{name}` is a {type(value).__name__} that does not hold an array of numbers."
        raise InputError("wrong_type", cause, "Pass an array, a tensor or a list of rows.")
    return array


def _from_torch(value: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor):
        return value
    # numpy has no bfloat16 or float8; float32 holds each of their values exactly.
    is_native = not value.is_floating_point() or value.dtype in (torch.half, torch.double)
    return (value if is_native else value.float()).to_dense().numpy(force=True)


def as_outputs(value: Any, kind: Kind, classes: Sequence[str]) -> Vector:
    """The columns of a pandas, Polars or Arrow table are matched to classes, as a file's are."""
    if kind == "features" or not has_headings(value):
        return as_array(value, kind)
    keys = list(value.column_names if hasattr(type(value), "column_names") else value.columns)
    named = (n for n, key in enumerate(keys) if role_of(str(key)) == kind)
    lists = {n for n in named if as_array(value[keys[n]], kind).ndim > 1}
    found = Layouts(classes, kind).find(list(map(str, keys)), lists).outputs
    if kind not in found:
        cause = f"The table was given as `{kind}`, but it holds {' and '.join(found)}."
        raise InputError("missing_outputs", cause, "Pass it under that name.")
    return np.column_stack([as_array(value[keys[n]], kind) for n in found[kind]])
