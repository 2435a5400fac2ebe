"""Prediction sets and abstention: cut-offs on calibrated probabilities."""

from dataclasses import dataclass

from calibrant.core.arrays import Vector, like
from calibrant.core.parts.adjuster import Scored
from calibrant.core.parts.base import stored


@stored("sets")
@dataclass(frozen=True, slots=True)
class Sets:
    """A class is in a row's set when its probability reaches its threshold, one or one a class."""

    coverage: float
    thresholds: Vector

    def answer(self, scored: Scored) -> Vector:
        members: Vector = scored.probabilities >= like(self.thresholds, scored.probabilities)
        return members if scored.mask is None else members & ~scored.mask


@stored("abstention")
@dataclass(frozen=True, slots=True)
class Abstention:
    """Flags the rows to hand to a person, so that the rest are `target_accuracy` accurate."""

    target_accuracy: float
    threshold: float

    def answer(self, scored: Scored) -> Vector:
        flagged: Vector = scored.confidence < self.threshold
        return flagged
