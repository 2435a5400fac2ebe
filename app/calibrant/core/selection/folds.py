"""Stratified cross-validation: figures from rows that the fit behind them never saw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData, shuffled_by_class
from calibrant.core.methods.base import Fit, Fold, Problem
from calibrant.core.metrics.scores import Measure, Scores

FOLDS = 5
ENOUGH_ROWS = 10_000
"""Folds stop once this many rows are held out: more would barely narrow an interval."""


def held_out_rows(labels: Vector) -> list[Vector]:
    """The rows of each fold. They depend on the labels alone, so all fits on a dataset pair up."""
    order = shuffled_by_class(labels)
    folds = min(FOLDS, len(labels))
    wanted = -(-ENOUGH_ROWS * folds // len(labels))
    return [np.sort(order[fold::folds]) for fold in range(min(folds, wanted))]


def fit_fold(fit: Fit, data: LabelledData, problem: Problem, rows: Vector) -> Fold:
    """Fit on all but `rows`."""
    rest = data.take(np.delete(np.arange(len(data)), rows))
    return Fold(rows, fit(rest, replace(problem, progress=lambda done: None)))


@dataclass(frozen=True, slots=True)
class HeldOut:
    """Rows of a dataset, each under an adjuster that was fitted without it."""

    parts: Sequence[tuple[Adjuster, LabelledData]]

    @classmethod
    def of(cls, folds: Sequence[Fold], data: LabelledData, problem: Problem) -> "HeldOut":
        spec, intake = problem.spec, data.intake
        return cls([(fold.fitted.adjuster(spec, intake), data.take(fold.rows)) for fold in folds])

    def scores(self, more: Mapping[str, Measure] | None = None) -> Scores:
        return Scores.of(self.parts, more)

    def under(self, adjuster: Adjuster) -> "HeldOut":
        """The same rows under an adjuster that was fitted on none of them."""
        return HeldOut([(adjuster, data) for _, data in self.parts])
