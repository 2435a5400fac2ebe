"""Balanced accuracy, cost and LCA distance that go with an estimated accuracy."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.base import Penalty
from calibrant.core.arrays import Vector, pick, row_slices
from calibrant.core.shift.baseline import Baseline
from calibrant.core.shift.sample import Sample

_PSEUDO_ROWS = 2.0
"""A class with hardly any rows is taken to have the recall that it had, as this many rows would."""


@dataclass(frozen=True, slots=True)
class Outlook:
    """Each row's chance of being right, and what its class is if it is wrong."""

    decided: Vector
    right: Vector
    otherwise: Vector

    @classmethod
    def of(cls, sample: Sample, probabilities: Vector, accuracy: float) -> "Outlook":
        """All rows' odds of being right are scaled alike, until they come to `accuracy`."""
        is_class = sample.decided < probabilities.shape[1]
        chance = np.clip(sample.chance_right(probabilities), 1e-9, 1 - 1e-6)
        low, high = -30.0, 30.0
        for _ in range(25):
            middle = (low + high) / 2
            right = is_class * chance / (chance + (1 - chance) * np.exp(-middle))
            low, high = (middle, high) if right.mean() < accuracy else (low, middle)
        otherwise = probabilities + np.float32(1e-20)
        otherwise[is_class, sample.decided[is_class]] = 0
        otherwise /= otherwise.sum(axis=1, keepdims=True)
        return cls(sample.decided, right, otherwise)

    def hits_and_rows(self) -> tuple[Vector, Vector]:
        classes = self.otherwise.shape[1]
        hits = np.bincount(self.decided, self.right, classes)[:classes]
        return hits, hits + (1 - self.right).astype(np.float32) @ self.otherwise

    def penalty_of_mistakes(self, penalty: Penalty) -> float:
        """Averaged over all rows."""
        losses = [
            pick(penalty.expected(self.otherwise[run]), self.decided[run])
            for run in row_slices(*self.otherwise.shape)
        ]
        return float(np.mean((1 - self.right) * np.concatenate(losses)))

    def penalty_of_hits(self, penalty: Penalty) -> float:
        """A cost table may charge for right decisions too."""
        decided = np.where(self.right > 0, self.decided, 0)
        return float(np.mean(self.right * penalty.between(decided, decided)))


class Consequences:
    """Each figure is corrected by how far the same reasoning misses it on the reference."""

    def __init__(self, base: Baseline, target: Outlook) -> None:
        self._base, self._target = base, target
        self._own = Outlook.of(base.sample, base.probabilities, float(base.correct.mean()))

    def balanced_accuracy(self) -> float:
        """The mean recall, over the classes that the reference has."""
        base, classes = self._base, len(self._base.mix)
        sizes = np.bincount(base.labels, minlength=classes)
        held = sizes > 0
        recalls = np.bincount(base.labels, base.correct, classes)[held] / sizes[held]

        def mean_recall(outlook: Outlook) -> float:
            hits, rows = (each[held] for each in outlook.hits_and_rows())
            kept = hits.sum() / max(rows @ recalls, 1e-9)
            likely = np.minimum(recalls * kept, 1)
            return float(np.mean((hits + _PSEUDO_ROWS * likely) / (rows + _PSEUDO_ROWS)))

        change = mean_recall(self._target) - mean_recall(self._own)
        return float(np.clip(recalls.mean() + change, 0, 1))

    def mean_penalty(self, penalty: Penalty) -> float:
        base, target = self._base, self._target
        losses = penalty.between(base.labels, base.sample.decided)
        actual, expected = np.mean(losses * ~base.correct), self._own.penalty_of_mistakes(penalty)
        mistakes = np.count_nonzero(~base.correct)
        ratio = actual / expected if actual > 0 and expected > 0 else 1.0
        correction = float(ratio ** (mistakes / (mistakes + 10)))
        return correction * target.penalty_of_mistakes(penalty) + target.penalty_of_hits(penalty)
