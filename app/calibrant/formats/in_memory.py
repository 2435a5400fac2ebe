"""Tensors, lists and series that are already in memory, as numpy arrays. Imports no torch."""

import sys
from typing import Any

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.errors import InputError


def as_array(value: Any, name: str) -> Vector:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        # numpy has no bfloat16 or float8; float32 holds each of their values exactly.
        is_native = not value.is_floating_point() or value.dtype in (torch.half, torch.double)
        value = (value if is_native else value.float()).numpy(force=True)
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
