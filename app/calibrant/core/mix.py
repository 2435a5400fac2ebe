"""Class mixes: the one that a caller names, and the weights that give it to some rows."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.errors import InputError

NamedMix: TypeAlias = Literal["validation", "balanced"] | Sequence[float] | Mapping[str, float]


def balanced(classes: int) -> Vector:
    return np.full(classes, 1 / classes)


def row_weights(labels: Vector, mix: Vector | None) -> Vector:
    """Weights, summing to 1, under which the rows have `mix` among the classes that they hold."""
    if mix is None:
        return np.full(len(labels), 1 / len(labels))
    weights = mix[labels] / np.bincount(labels)[labels]
    total = weights.sum()
    return weights / total if total > 0 else row_weights(labels, None)


def read_mix(named: NamedMix, classes: Sequence[str]) -> Vector | None:
    """The mix that a caller named, summing to 1; None for `validation`."""
    if isinstance(named, str):
        return None if named == "validation" else balanced(len(classes))
    if isinstance(named, Mapping):
        if odd := sorted(set(named) ^ set(classes)):
            raise InputError(
                code="bad_prior",
                cause=f"The prior and the model disagree on whether {odd[0]!r} is a class.",
                remedy="Give a share for each of the model's classes, and no others.",
            )
        named = [named[name] for name in classes]
    shares = np.asarray(named, np.float64)
    if len(shares) != len(classes):
        raise InputError(
            code="bad_prior",
            cause=f"The prior has {len(shares)} shares, but the model has {len(classes)} classes.",
            remedy="Give one share a class, in the order the classes were registered.",
        )
    if not (np.isfinite(shares).all() and shares.min() >= 0 and shares.max() > 0):
        raise InputError(
            code="bad_prior",
            cause="The prior's shares are negative, not finite, or all 0.",
            remedy="Give each class its share or its count of the rows that you expect.",
        )
    shares = shares / shares.max()
    mix: Vector = shares / shares.sum()
    return mix
