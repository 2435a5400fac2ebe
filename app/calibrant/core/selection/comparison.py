"""Candidates scored row by row on the same folds. `auto` and the trainers both choose this way."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any, TypeVar

import numpy as np

from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import effective_size, left_out_shift
from calibrant.core.methods.base import Fitted, Fold, Problem
from calibrant.core.metrics.intervals import mean_and_error, mean_interval
from calibrant.core.metrics.scores import Scores, as_metric
from calibrant.core.selection.folds import held_out_rows, other_rows

_BEATEN = 2.5
"""Standard errors behind the leader, row by row, at which a candidate is dropped."""
_BEATEN_NATS = 10.0
"""And the log loss that it must trail by, over all rows. With less, an average could want it."""
_MOST_OVERRATED = 6
"""More classes than this are shrunk too hard to gain more, going by calibrated synthetic data."""


@dataclass(eq=False)
class Candidate:
    """Something to compare, and what each held-out row has lost under it so far, in fold order."""

    name: str
    folds: list[Fold] = field(default_factory=list)
    losses: Vector = field(default_factory=lambda: np.empty(0))
    """Under the problem's objective."""
    log_losses: Vector = field(default_factory=lambda: np.empty(0))
    top_confidence: float = 0.0


C = TypeVar("C", bound=Candidate)


class CrossValidation:
    """Folds of a dataset, and paired comparisons of candidates on their held-out rows.

    Args:
        data: The labelled rows.
        problem: The objective to score by, and the prior to weight rows by.
        held_out: The rows of each fold. By default, the folds of every other fit on `data`.

    Example:
        validation, candidate = CrossValidation(data, problem), Candidate("temperature")
        for fold in range(len(validation.held_out)):
            validation.record(candidate, temperature.fit(validation.training(fold), problem))
        gap, error = validation.gap(candidate.losses, raw.losses)
    """

    def __init__(
        self, data: LabelledData, problem: Problem, held_out: Sequence[Vector] | None = None
    ) -> None:
        self.data, self.problem = data, problem
        self.held_out = held_out or held_out_rows(data.labels, data.columns.groups)
        self.fold_of = np.repeat(np.arange(len(self.held_out)), [*map(len, self.held_out)])
        """The fold of each held-out row."""
        rows = np.concatenate(self.held_out)
        self.weights = cache(lambda first: data.take(rows[:first]).shares(problem.prior))
        """The weights of the first so many held-out rows, under the problem's prior."""
        self._groups = cache(lambda first: data.take(rows[:first]).columns.groups)
        # Classes that were left out take no part, or ruling them out would look like a gain.
        shift = left_out_shift(data.class_totals, problem.spec.counts)
        self._left_out = [Affine.of(shift=shift)] if shift.any() else []

    def training(self, fold: int) -> LabelledData:
        """The rows that a fit for `fold` may see."""
        return other_rows(self.data, self.held_out[fold])

    def record(self, candidate: Candidate, fitted: Fitted, *, keep: bool = True) -> None:
        """Score `fitted` on the candidate's next fold. `keep` adds it to the candidate's folds."""
        rows = self.held_out[self.fold_of[len(candidate.losses)]]
        data = (self.data if fitted.head else self.data.without_features()).take(rows)
        judged = replace(fitted, steps=(*fitted.steps, *self._left_out))
        scores = Scores.of([(judged.adjuster(self.problem.spec, data.intake), data)])
        losses = scores.losses(self.problem.objective, self.problem.spec)
        candidate.losses = np.append(candidate.losses, losses)
        candidate.log_losses = np.append(candidate.log_losses, scores.log_loss)
        candidate.top_confidence = max(candidate.top_confidence, scores.confidence.max())
        if keep:
            candidate.folds.append(Fold(rows, fitted))

    def is_complete(self, candidate: Candidate) -> bool:
        """Whether it was scored on every fold."""
        return len(candidate.losses) == len(self.fold_of)

    def mean(self, losses: Vector) -> float:
        return float(self.weights(len(losses)) @ losses)

    def effective_rows(self, rows: int | None = None) -> float:
        """Kish's effective size of the first `rows` held-out rows, or of them all."""
        return effective_size(self.weights(rows or len(self.fold_of)))

    def gap(self, losses: Vector, others: Vector) -> tuple[float, float]:
        """The mean excess of `losses` on the rows that both have, and its standard error."""
        rows = min(len(losses), len(others))
        return mean_and_error(losses[:rows] - others[:rows], self.weights(rows), self._groups(rows))

    def shift_optimism(self, best: Candidate) -> float:
        """The nats by which the folds overrate a shift for each class, beyond the first shift's.

        Stratified folds share the sampling error of the class sizes. Each degree of freedom gains
        about the probability that the true classes miss.
        """
        missed = self.mean(1 - np.exp(-best.log_losses))
        return min(self.data.classes - 2, _MOST_OVERRATED) * missed

    def other_weights(self, fold: int | None) -> Vector:
        """The weights of the held-out rows, 0 for those of `fold` unless it is the only one."""
        weights = self.weights(len(self.fold_of))
        return weights if len(self.held_out) == 1 else weights * (self.fold_of != fold)

    def best(self, candidates: Sequence[C], without: int | None = None) -> C:
        """The candidate of least loss, on every fold but `without`."""
        weights = self.other_weights(without)
        return min(candidates, key=lambda each: float(weights @ each.losses))

    def nested(self, candidates: Sequence[C]) -> tuple[list[C], Vector]:
        """For each fold the candidate that the other folds prefer, and each row's loss under it.

        Unlike the best candidate's own losses, these have no selection bias.
        """
        picks = [self.best(candidates, fold) for fold in range(len(self.held_out))]
        losses = [pick.losses[self.fold_of == fold] for fold, pick in enumerate(picks)]
        return picks, np.concatenate(losses)

    def race(
        self,
        candidates: Sequence[C],
        fit: Callable[[C, int], Fitted],
        kept: Sequence[C],
        progress: Callable[[float], None] = lambda done: None,
    ) -> list[C]:
        """Score `candidates` fold by fold, dropping those that fall clearly behind.

        `fit` fits a candidate for a fold. Those in `kept` compete too, and are never dropped.
        Returns the candidates that are left.
        """
        running, scored = list(candidates), 0
        for fold, rows in enumerate(self.held_out):
            everyone = [*kept, *running]
            for done, each in enumerate(everyone):
                progress((fold + done / len(everyone)) / len(self.held_out))
                if len(each.losses) == scored:
                    self.record(each, fit(each, fold))
            scored += len(rows)
            running = self._unbeaten(running, everyone, scored)
        return running

    def _unbeaten(self, running: list[C], everyone: list[C], rows: int) -> list[C]:
        """A candidate is beaten on the objective, or on log loss by one that is no worse at it."""
        leader = min(everyone, key=lambda each: self.mean(each.losses[:rows]))
        likeliest = min(everyone, key=lambda each: self.mean(each.log_losses[:rows]))
        least_gap = _BEATEN_NATS / self.effective_rows(rows)

        def behind(losses: Vector, others: Vector, least: float = 0.0) -> bool:
            gap, error = self.gap(losses, others)
            return gap > max(_BEATEN * error, least)

        def beaten(each: Candidate) -> bool:
            less_likely = behind(each.log_losses, likeliest.log_losses, least_gap)
            if self.problem.objective == "log_loss":
                return less_likely
            no_better = self.gap(each.losses, likeliest.losses)[0] >= 0
            return (less_likely and no_better) or behind(each.losses, leader.losses)

        return [each for each in running if not beaten(each)]

    def summary(self, candidate: Candidate, raw: Candidate) -> dict[str, Any]:
        """A candidate's leaderboard figures, as JSON. `metric` names what `figure` shows."""
        objective, rows = self.problem.objective, len(candidate.losses)
        figures, weights = np.asarray(as_metric(objective, candidate.losses)), self.weights(rows)
        change = figures - as_metric(objective, raw.losses[:rows])
        return {
            "name": candidate.name,
            "metric": objective,
            "figure": asdict(mean_interval(figures, weights, self._groups(rows))),
            "change": asdict(mean_interval(change, weights, self._groups(rows))),
            "log_loss": self.mean(candidate.log_losses),
            "rows": rows,
        }
