"""The steps from logits to logits that the calibration methods produce."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias

import numpy as np

from calibrant.core.adjuster.base import Step, lazy, stored
from calibrant.core.arrays import (
    Array,
    Vector,
    exp_shifted,
    like,
    log_softmax,
    logsumexp,
    namespace,
    row_max,
    row_mean,
    row_sum,
    softmax,
)

Anchor: TypeAlias = Literal["none", "mean", "logsumexp"]


def anchored(logits: Array, anchor: Anchor) -> Array:
    """The logits as they are, centred, or as log probabilities."""
    if anchor == "none":
        return logits
    if anchor == "mean":
        return logits - row_mean(logits)
    return logits - logsumexp(logits)


@stored("affine")
@dataclass(frozen=True, slots=True)
class Affine:
    """`(logits - anchor) * scale + shift`, where scale and shift are one number or one a class."""

    scale: Vector
    shift: Vector
    anchor: Anchor = "none"

    @classmethod
    def of(
        cls, scale: Vector | float = 1.0, shift: Vector | float = 0.0, anchor: Anchor = "none"
    ) -> "Affine":
        return cls(
            np.array(scale, np.float32, ndmin=1), np.array(shift, np.float32, ndmin=1), anchor
        )

    def apply(self, logits: Array) -> Array:
        if self.anchor == "none":
            adjusted = logits * like(self.scale, logits)
        else:
            adjusted = anchored(logits, self.anchor)
            adjusted *= like(self.scale, logits)
        if self.shift.size > 1 or self.shift.item():
            adjusted += like(self.shift, logits)
        return adjusted

    def then(self, other: "Affine") -> "Affine":
        """One step that does this one and then `other`, which has no anchor."""
        return Affine(self.scale * other.scale, self.shift * other.scale + other.shift, self.anchor)


def folded(steps: Iterable[Step]) -> tuple[Step, ...]:
    """The same chain, with neighbouring affine steps made into one."""
    chain: list[Step] = []
    for step in steps:
        last = chain[-1] if chain else None
        if isinstance(last, Affine) and isinstance(step, Affine) and step.anchor == "none":
            chain[-1] = last.then(step)
        else:
            chain.append(step)
    return tuple(chain)


def both_scales(logits: Array) -> Array:
    """[N, 2K]: the log probabilities, then the probabilities."""
    logs = log_softmax(logits)
    return namespace(logs).concatenate([logs, exp_shifted(logs)], axis=1)


class Projection:
    """`both_scales(logits) @ basis`. Rows are normalised after the product, where that is cheap."""

    def __init__(self, basis: Vector) -> None:
        self._of_logs, self._of_probabilities = np.split(basis, 2)
        self._column_sums = self._of_logs.sum(axis=0)

    def __call__(self, logits: Array) -> Array:
        shifted = logits - row_max(logits)
        odds = exp_shifted(shifted)
        total = row_sum(odds)
        projected = shifted @ like(self._of_logs, logits)
        projected += odds @ like(self._of_probabilities, logits) / total
        projected -= namespace(total).log(total) * like(self._column_sums, logits)
        return projected


@stored("matrix")
@dataclass(frozen=True)
class Matrix:
    """`logits * scale + shift + both_scales(logits) @ down @ up`: a diagonal, and a mixing."""

    scale: Vector
    shift: Vector
    down: Vector
    """[2K, rank]."""
    up: Vector
    """[rank, K]."""

    @lazy
    def _projection(self) -> Projection:
        return Projection(self.down)

    def apply(self, logits: Array) -> Array:
        adjusted = self._projection(logits) @ like(self.up, logits)
        adjusted += logits * like(self.scale, logits)
        adjusted += like(self.shift, logits)
        return adjusted


def segment(values: Array, low: float, high: float) -> Array:
    """How much of the way from 0 to each value lies between `low` and `high`, with its sign."""
    xp = namespace(values)
    part = xp.maximum(values, like(low, values))
    xp.minimum(part, like(high, values), out=part)
    part -= min(max(0.0, low), high)
    return part


def broken_line(values: Array, knots: Vector, slopes: Vector) -> Array:
    """The line through the origin with `slopes[i]` from `knots[i]` to `knots[i + 1]`.

    The knots rise, and the line is flat beyond them.
    """
    line = namespace(values).zeros_like(values)
    for (low, high), slope in zip(pairwise(knots.tolist()), slopes.tolist(), strict=True):
        line += segment(values, low, high) * slope
    return line


@stored("gap_curve")
@dataclass(frozen=True, slots=True)
class GapCurve:
    """A broken line of each logit less the row's largest. It keeps the order of the classes."""

    knots: Vector
    slopes: Vector

    def apply(self, logits: Array) -> Array:
        return broken_line(logits - row_max(logits), self.knots, self.slopes)


@stored("odds_curve")
@dataclass(frozen=True)
class OddsCurve:
    """For two classes: the new log odds are `intercept` plus a broken line of the old."""

    knots: Vector
    slopes: Vector
    intercept: float

    @lazy
    def _half_heights(self) -> Vector:
        heights = np.append(0, np.cumsum(self.slopes * np.diff(self.knots)))
        return np.asarray((heights - np.interp(0, self.knots, heights) + self.intercept) / 2)

    def apply(self, logits: Array) -> Array:
        odds = logits[:, 1] - logits[:, 0]
        if isinstance(odds, np.ndarray):  # One search, where `broken_line` takes a pass a knot.
            half = np.interp(odds, self.knots, self._half_heights).astype(logits.dtype)
        else:
            half = (broken_line(odds, self.knots, self.slopes) + self.intercept) / 2
        return namespace(half).stack([-half, half]).T


@stored("average")
@dataclass(frozen=True, slots=True)
class Average:
    """The log of `floor` plus a weighted sum of the probabilities that several chains give."""

    members: tuple[tuple[Step, ...], ...]
    weights: Vector
    floor: Vector
    """One number, or one a class."""

    def apply(self, logits: Array) -> Array:
        total = like(np.maximum(self.floor, np.finfo(np.float32).tiny), logits)
        for steps, weight in zip(self.members, self.weights.tolist(), strict=True):
            adjusted = logits
            for step in steps:
                adjusted = step.apply(adjusted)
            total = softmax(adjusted) * weight + total
        return namespace(total).log(total)
