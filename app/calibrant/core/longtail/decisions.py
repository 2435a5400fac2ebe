"""The choice of γ for an objective that looks only at decisions."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.labelled import Labelled
from calibrant.core.longtail.family import Family
from calibrant.core.longtail.path import Path, Shortlist
from calibrant.core.mix import row_weights
from calibrant.core.problem import Problem
from calibrant.core.scoring import decision_losses

_POINTS = 201
_CLEAR_GAIN = 2.0
"""Standard errors by which a negative γ, which favours the common classes, must beat 0."""
_USUAL_STRETCH = 4.0
"""The log ratio of two classes' scales, past which each further nat takes a nat of evidence."""


@dataclass(frozen=True, slots=True)
class Search:
    """A family's chosen γ, the loss to expect there, and the loss against γ."""

    gamma: float
    loss: float
    gammas: Vector
    losses: Vector


@dataclass(frozen=True, slots=True)
class _Curve:
    gammas: Vector
    losses: Vector
    errors: Vector
    """The standard error of each loss's paired difference from the least."""

    @property
    def evidence(self) -> Vector:
        """How many standard errors each γ is behind the best."""
        behind: Vector = (self.losses - self.losses.min()) / (self.errors + 1e-12)
        return behind


class DecisionSearch:
    """Searches families that share rows, and shortlists where they can."""

    def __init__(self, data: Labelled, problem: Problem) -> None:
        self._data, self._problem = data, problem
        self._weights = row_weights(data.labels, problem.mix)
        self._shortlists: dict[int, Shortlist] = {}

    def __call__(self, family: Family) -> Search:
        """The mean of the γs that the rows cannot tell from the best, weighted by how nearly.

        The best point of a step function is mostly luck; this mean varies far less.
        """
        curve = self._curve(family, 1)
        gammas, losses = curve.gammas, curve.losses
        if curve.losses.argmin() == 0:
            mirror = self._curve(family, -1)
            gammas = np.concat([mirror.gammas[:0:-1], gammas])
            losses = np.concat([mirror.losses[:0:-1], losses])
            if mirror.evidence[0] < _CLEAR_GAIN:
                return Search(0.0, float(curve.losses[0]), gammas, losses)
            curve = mirror
        doubt = curve.evidence**2 / 2
        if family.stretches:
            doubt += np.maximum(abs(curve.gammas) * np.ptp(family.log_counts) - _USUAL_STRETCH, 0)
        belief = np.exp(doubt.min() - doubt)
        belief /= belief.sum()
        return Search(float(belief @ curve.gammas), float(belief @ curve.losses), gammas, losses)

    def _curve(self, family: Family, sign: int) -> _Curve:
        """The loss from γ = 0 to well past the best γ of that sign, wherever that lies."""
        path = self._path(family, sign)
        first = self._losses(np.arange(len(self._data)), path.first)
        before, after = self._losses(path.rows, path.before), self._losses(path.rows, path.after)

        span, unseen = 1.0, 0.0
        if len(moves := np.flatnonzero((before != after) & (path.gammas > 0))):
            lowest = int(np.cumsum((after - before)[moves]).argmin())
            span = 2 * float(path.gammas[moves[max(lowest, len(moves) // 4)]])
            # A class with a row or two seldom shows what γ does to it, so allow for one more move.
            stake = np.mean(abs(after - before)[moves] / self._weights[path.rows[moves]])
            unseen = float(stake * (self._weights.max() - self._weights.mean()))
        gammas = np.linspace(0, span, _POINTS)
        passed = np.searchsorted(path.gammas, gammas, side="right")
        losses = first.sum() + np.append(0, np.cumsum(after - before))[passed]

        reached = slice(passed[losses.argmin()])
        best = first + np.bincount(path.rows[reached], (after - before)[reached], len(first))
        moved = (after - best[path.rows]) ** 2 - (before - best[path.rows]) ** 2
        squares = ((first - best) ** 2).sum() + np.append(0, np.cumsum(moved))[passed]
        return _Curve(sign * gammas, losses, np.sqrt(np.maximum(squares, 0) + unseen**2))

    def _path(self, family: Family, sign: int) -> Path:
        log_counts = sign * family.log_counts
        if family.tilt is not None:
            return Path.of(Shortlist.of(self._data, log_counts, family), log_counts, family)
        if sign not in self._shortlists:
            self._shortlists[sign] = Shortlist.of(self._data, log_counts, family)
        return Path.of(self._shortlists[sign], log_counts, family)

    def _losses(self, rows: Vector, decided: Vector) -> Vector:
        labels, problem = self._data.labels[rows], self._problem
        losses = decision_losses(labels, decided, problem.objective, problem.facts)
        return np.multiply(losses, self._weights[rows])
