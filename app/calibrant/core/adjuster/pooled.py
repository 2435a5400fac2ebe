"""The steps that have coefficients for each segment, or for each tag of a multi-label model."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.base import Step, lazy, stored
from calibrant.core.arrays import Array, Vector, like
from calibrant.core.outputs import NO_COLUMNS, RowColumns

LEAST_SCALE = 0.05
"""Slopes of several columns add up, and their sum must not reverse the order of the classes."""


@stored("segment_effect")
@dataclass(frozen=True)
class SegmentEffect:
    """What each value of one segment column adds to the scale and the shifts of a row's logits.

    The arrays end in an entry of zeros, for values that are missing or were never seen.
    """

    column: str
    values: tuple[str, ...]
    slopes: Vector
    """[values + 1]"""
    shifts: Vector
    """[values + 1, classes], or [values + 1, 1] where that table would be too large to fit."""

    @lazy
    def index(self) -> dict[str, int]:
        return {value: position for position, value in enumerate(self.values)}


@stored("segment_scaling")
@dataclass(frozen=True, slots=True)
class SegmentScaling:
    """A scale, and a shift for each class, that depend on the row's segments."""

    effects: tuple[SegmentEffect, ...]

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(f"segments.{effect.column}" for effect in self.effects)

    def apply(self, logits: Array, columns: RowColumns = NO_COLUMNS) -> Array:
        scale, shift = np.ones(logits.shape[0], np.float32), np.zeros((1, 1), np.float32)
        for effect in self.effects:
            positions = columns.segments[effect.column].positions(effect.index)
            scale += effect.slopes.take(positions)
            shift = shift + effect.shifts.take(positions, axis=0)
        return logits * like(scale.clip(LEAST_SCALE)[:, None], logits) + like(shift, logits)


def apply_steps(steps: Iterable[Step], logits: Array, columns: RowColumns) -> Array:
    """Logits after each step in turn. Only `SegmentScaling` reads the row columns."""
    for step in steps:
        logits = step.apply(logits, columns) if type(step) is SegmentScaling else step.apply(logits)
    return logits


def sigmoid(logits: Vector) -> Vector:
    odds = np.exp(logits.clip(-80, 80))
    return np.asarray(odds / (1 + odds))


@stored("tag_features")
@dataclass(frozen=True, slots=True)
class TagFeatures:
    """What a tag's calibrated log odds are linear in, all of about unit size.

    They are a constant, the tag's logit, a bounded function of it that lets the curve bend, the
    expected number of the row's other tags, and the logit that the other tags' logits predict for
    this one under probabilistic PCA (Tipping and Bishop, 1999).
    """

    low: float
    high: float
    """Logits are held within the range that the fit saw."""
    unit: float
    means: Vector
    deviations: Vector
    loadings: Vector
    """[tags, rank]"""

    def __call__(self, logits: Vector, places: Vector | None = None) -> list[Vector]:
        """Each feature but the constant: as [rows, tags], or only at some flat `places` in that."""
        logits = logits.clip(self.low, self.high)
        probabilities, standardised = sigmoid(logits), (logits - self.means) / self.deviations
        expected_tags, components = probabilities.sum(axis=1), standardised @ self.loadings
        own = np.einsum("kr,kr->k", self.loadings, self.loadings)
        if places is None:
            expected_tags, rebuilt = expected_tags[:, None], components @ self.loadings.T
        else:
            rows, tags = np.divmod(places, logits.shape[1])
            expected_tags, own = expected_tags[rows], own[tags]
            rebuilt = np.einsum("nr,nr->n", components[rows], self.loadings[tags])
            logits, probabilities, standardised = (
                each.take(places) for each in (logits, probabilities, standardised)
            )
        return [
            logits / self.unit,
            2 * logits / (2 + np.abs(logits)),
            np.log(1 + expected_tags - probabilities),
            (rebuilt - own * standardised) / (1 - own),
        ]


@stored("tag_scaling")
@dataclass(frozen=True, slots=True)
class TagScaling:
    """For a multi-label model: each tag's log odds are its coefficients times its features."""

    features: TagFeatures
    coefficients: Vector
    """[1 + features, tags], the intercepts first."""

    def apply(self, logits: Array) -> Array:
        adjusted = self.coefficients[0]
        for feature, slopes in zip(self.features(logits), self.coefficients[1:], strict=True):
            feature *= slopes
            adjusted = np.add(feature, adjusted, out=feature)
        return adjusted
