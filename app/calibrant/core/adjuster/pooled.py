"""The steps that have coefficients for each segment, or for each tag of a multi-label model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.base import Step, lazy, stored
from calibrant.core.arrays import Array, Vector, like
from calibrant.core.outputs import NO_COLUMNS, Categorical, RowColumns

LEAST_SCALE = 0.05
"""Slopes of several columns add up, and their sum must not reverse the order of the classes."""


@stored("segment_effect")
@dataclass(frozen=True)
class SegmentEffect:
    """What each value of a segment column, or pair of values of two, adds to a row's scaling.

    Each column has one more place, after its values, for those that are missing or were never
    seen. The arrays have an entry for each combination of places, and are 0 at that last one.
    """

    columns: Mapping[str, tuple[str, ...]]
    """Each column's values."""
    slopes: Vector
    shifts: Vector
    """[entries, classes], or [entries, 1] where that table would be too large to fit."""

    @lazy
    def _places(self) -> dict[str, dict[str, int]]:
        return {
            name: {value: place for place, value in enumerate(values)}
            for name, values in self.columns.items()
        }

    def entries(self, segments: Mapping[str, Categorical]) -> Vector:
        """The entry that applies to each row."""
        places = [segments[name].positions(index) for name, index in self._places.items()]
        shape = [len(values) + 1 for values in self.columns.values()]
        return np.asarray(np.ravel_multi_index(places, shape, mode="wrap"))


@stored("segment_scaling")
@dataclass(frozen=True, slots=True)
class SegmentScaling:
    """A scale, and a shift for each class, that depend on the row's segments."""

    effects: tuple[SegmentEffect, ...]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for effect in self.effects for name in effect.columns))

    @property
    def needs(self) -> tuple[str, ...]:
        return tuple(f"segments.{name}" for name in self.columns)

    def apply(self, logits: Array, columns: RowColumns = NO_COLUMNS) -> Array:
        scale, shift = np.ones(logits.shape[0], np.float32), np.zeros((1, 1), np.float32)
        for effect in self.effects:
            entries = effect.entries(columns.segments)
            scale += effect.slopes.take(entries)
            shift = shift + effect.shifts.take(entries, axis=0)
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
