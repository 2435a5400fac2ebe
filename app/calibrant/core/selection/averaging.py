"""A weighted average of calibrators, for when the rows are too few to choose one.

The weights are pseudo-BMA (Yao et al., 2018): a candidate's prior weight
times a power of its held-out likelihood. The constants were chosen on 28 tabular, text and
scikit-learn models at 50, 200 and 1,000 rows. The log loss is flat around them; they were set so
that few fits do worse than the raw model.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.base import lazy
from calibrant.core.adjuster.steps import Average, folded
from calibrant.core.arrays import Vector
from calibrant.core.methods.base import Fitted
from calibrant.core.selection.comparison import Candidate, CrossValidation

_POWER = 0.4
"""Held-out likelihoods of few rows are noisy, so each nat of them counts for this much."""
_RAW_ROWS = 100.0
"""The prior odds of the raw model against all the others are this over the number of rows."""
_SHIFT_NATS = 2.0
"""Stratified folds all have the same class shares, so they overrate one shift by about this."""
_UNSEEN_ROWS = 0.1
"""Rows' worth of probability that is spread over the classes, so that none is ever 0 or 1."""
_LEAST_WEIGHT, _MOST_MEMBERS = 0.02, 5
"""Each member is computed for every prediction, so those that add little are left out."""
_NEGLIGIBLE = 1e-3
"""The share of the log loss that one candidate may give up, to stand in for the average."""
_CERTAIN = 1 - 1e-4


@dataclass(frozen=True)
class Averaging:
    """Weights for candidates that were scored on every fold: raw first, then simplest first."""

    validation: CrossValidation
    candidates: Sequence[Candidate]
    shifts: Sequence[bool]
    """Which candidates fit the frequencies of the classes."""

    def weights(self, without: int | None = None) -> Vector:
        """Each candidate's share, by the held-out rows of every fold but `without`."""
        rows, shares = self.validation.effective_rows(), self.validation.other_weights(without)
        nats = rows * (np.log(self._smoothed) @ shares)
        optimism = _SHIFT_NATS + self.validation.shift_optimism(self.candidates[nats.argmax()])
        logs = _POWER * (nats - optimism * np.array(self.shifts))
        logs[0] += np.log(max(len(logs) - 1, 1) * _RAW_ROWS / rows)
        weights = np.bincount(self._simplest_equal, np.exp(logs - logs.max()), len(logs))
        weights[np.argsort(-weights, kind="stable")[_MOST_MEMBERS:]] = 0
        weights[weights < _LEAST_WEIGHT * weights.sum()] = 0
        return np.asarray(weights / weights.sum())

    def stand_in(self) -> Candidate | None:
        """The simplest candidate whose probabilities are as good as the average's, if there is one.

        Its expected excess loss is its divergence from the average, and one nat more if it is
        ever certain, for the mistake that these rows happen not to hold.
        """
        validation, weights = self.validation, self.weights()
        average = weights @ self._smoothed
        allowed = _NEGLIGIBLE * validation.mean(-np.log(average))
        for each in self.candidates:
            ratios = np.exp(-each.log_losses) / average
            risk = (each.top_confidence > _CERTAIN) / validation.effective_rows()
            if validation.mean(ratios - 1 - np.log(ratios)) + risk <= allowed:
                return each
        return None

    def fitted(self, weights: Vector, fits: Sequence[Fitted]) -> Fitted:
        """The average of `fits`, one for each of the `weights` that is not 0."""
        problem, kept = self.validation.problem, np.flatnonzero(weights).tolist()
        spread = 1 / len(problem.spec.classes) if problem.prior is None else problem.prior
        step = Average(
            tuple(folded(fit.steps) for fit in fits),
            ((1 - self._unseen) * weights[kept]).astype(np.float32),
            np.array(self._unseen * spread, np.float32, ndmin=1),
        )
        names = [self.candidates[at].name for at in kept]
        return Fitted((step,), {"weights": dict(zip(names, weights[kept].tolist(), strict=True))})

    def nested(self) -> Candidate:
        """The average on each fold, with weights from the other folds, for honest figures."""
        average = Candidate("average")
        for fold in range(len(self.validation.held_out)):
            weights = self.weights(without=fold)
            fits = [
                self.candidates[at].folds[fold].fitted for at in np.flatnonzero(weights).tolist()
            ]
            self.validation.record(average, self.fitted(weights, fits))
        return average

    @property
    def _unseen(self) -> float:
        return _UNSEEN_ROWS / (self.validation.effective_rows() + 1)

    @lazy
    def _simplest_equal(self) -> Vector:
        """For each candidate, the first that came to the same map: a spline may not bend at all."""
        losses = [each.log_losses for each in self.candidates]
        equal = np.array([[abs(a - b).max() < 1e-3 for b in losses] for a in losses])
        return np.asarray(equal.argmax(axis=1))

    @lazy
    def _smoothed(self) -> Vector:
        """[candidates, rows]: the probability of each held-out row's label, never 0."""
        probabilities = np.exp(-np.stack([each.log_losses for each in self.candidates]))
        classes = self.validation.data.classes
        return np.asarray((1 - self._unseen) * probabilities + self._unseen / classes)
