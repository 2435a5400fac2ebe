"""The last linear layer of a classifier."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from calibrant import limits
from calibrant.core.adjuster.inputs import Head
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import LARGEST, as_float32
from calibrant.errors import InputError
from calibrant.formats.arrays.archives import ARCHIVES, Arrays, read_archive, read_array
from calibrant.formats.arrays.binary import LazyArray
from calibrant.formats.names import heading, listed
from calibrant.formats.source import Source

_NAMES = {"weight": ("weight", "weights", "coef"), "bias": ("bias", "biases", "intercept")}


def read_head(parts: Source | Mapping[str, Source], classes: int) -> Head:
    """`weight` [K, D] and an optional `bias` [K]. A binary model may have one row, for [0, z]."""
    return head_of(_arrays({"file": parts} if isinstance(parts, Source) else parts), classes)


def head_of(given: Mapping[str, Any], classes: int) -> Head:
    """As `read_head`, from arrays by name, or from functions that open them."""
    arrays: Arrays = {
        name: each if callable(each) else partial(LazyArray.of, np.asarray(each))
        for name, each in given.items()
    }
    if (weight := _named(arrays, "weight")) is None:
        cause = f"There is no `weight` among the arrays ({listed(arrays) or 'none'})."
        raise InputError("missing_weight", cause, "Send `weight` [classes, features] and `bias`.")
    if (bias := _named(arrays, "bias")) is None and len(arrays) > 1:
        cause = f"There is no `bias` among the arrays ({listed(arrays)})."
        raise InputError("unknown_array", cause, "Call it `bias`, or send `weight` alone.")
    _check_shapes(weight.shape, bias.shape if bias else weight.shape[:1], classes)
    limits.within(weight.shape[1], limits.FEATURES, "features", "the head", "Send a narrower one.")
    limits.within(weight.size, limits.HEAD_VALUES, "weights", "the head", "Send a smaller one.")
    weights = _values("weight", weight)
    biases = _values("bias", bias) if bias else np.zeros(len(weights), np.float32)
    if len(weights) == 1:
        return Head(np.pad(weights, ((1, 0), (0, 0))), np.pad(biases, (1, 0)))
    return Head(weights, biases)


def _arrays(parts: Mapping[str, Source]) -> Arrays:
    if set(parts) != {"file"}:
        return {name: partial(read_array, source, name) for name, source in parts.items()}
    if parts["file"].expect(*ARCHIVES, "npy") == "npy":
        return {"weight": partial(read_array, parts["file"], "weight")}
    return read_archive(parts["file"])


def _named(arrays: Arrays, role: str) -> LazyArray | None:
    """The array for `role`, also under a state dict's name for it, such as `fc.weight`."""
    found = [name for name in arrays if heading(name.rpartition(".")[2]) in _NAMES[role]]
    if len(found) > 1:
        cause = f"More than one array could be the {role}: {listed(found)}."
        raise InputError("ambiguous_array", cause, "Send the last layer alone.")
    return arrays[found[0]]() if found else None


def _check_shapes(weight: tuple[int, ...], bias: tuple[int, ...], classes: int) -> None:
    rows = (classes, 1) if classes == 2 else (classes,)
    if len(weight) != 2 or weight[0] not in rows or not weight[1]:
        raise InputError(
            code="wrong_shape",
            cause=f"`weight` has shape {weight}, but ({classes}, features) is needed.",
            remedy="Send one row a class" + (": transpose it." if classes in weight[1:] else "."),
        )
    if bias != weight[:1]:
        cause = f"`bias` has shape {bias}, but `weight` has shape {weight}."
        raise InputError("wrong_shape", cause, "Send one bias for each row of `weight`.")


def _values(name: str, array: LazyArray) -> Vector:
    values = np.concatenate([as_float32(name, block) for block in array.blocks()])
    if not -LARGEST < values.min() <= values.max() < LARGEST:
        row = int(np.nonzero(~(np.abs(values) < LARGEST))[0][0])
        cause = f"Row {row} (counting from 0) of `{name}` has NaN, infinity or a huge value."
        raise InputError("not_finite", cause, "Export the head of a model that has not diverged.")
    return values
