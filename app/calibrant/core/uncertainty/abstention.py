"""Selective classification: abstain on some rows, so that the rest meet a target accuracy."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Scored
from calibrant.core.adjuster.base import stored
from calibrant.core.arrays import Vector
from calibrant.core.uncertainty.base import Evidence
from calibrant.core.uncertainty.sets import _one_row


@stored("abstention")
@dataclass(frozen=True, slots=True)
class Abstention:
    """Flags the rows to hand to a person, so that the rest are `target_accuracy` accurate."""

    target_accuracy: float
    threshold: float

    def answer(self, scored: Scored) -> Vector:
        flagged: Vector = scored.confidence < self.threshold
        return flagged


_ABOVE_ANY_CONFIDENCE = 2.0


def fit_abstention(evidence: Evidence) -> Abstention | None:
    target, scores = evidence.request.target_accuracy, evidence.scores
    if target is None:
        return None
    threshold = accurate_from(scores.confidence, scores.correct, evidence.weights, target)
    if threshold > 1:
        evidence.warn(
            f"Not even the most confident rows are shown to be {target:g} accurate, so every row "
            "is flagged. Fit on more rows, or lower `target_accuracy`."
        )
    return Abstention(target, min(threshold, _ABOVE_ANY_CONFIDENCE))


def accurate_from(confidence: Vector, correct: Vector, weights: Vector, target: float) -> float:
    """The lowest confidence from which rows are at least `target` accurate; inf if none."""
    order = np.argsort(-confidence, kind="stable")
    ranked = confidence[order]
    hits, kept = np.cumsum((weights * correct)[order]), np.cumsum(weights[order])
    ends_tie = np.append(ranked[1:] < ranked[:-1], True)
    good = np.flatnonzero(ends_tie & (hits >= target * (kept + _one_row(weights))))
    if len(good) == 0:
        return np.inf
    return 0.0 if good[-1] == len(ranked) - 1 else float(ranked[good[-1]])
