"""Candidates scored on the same held-out rows, fold after fold, poor ones dropped on the way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from calibrant.core.adjuster.base import Penalty
from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import left_out_shift, row_weights
from calibrant.core.methods.base import Fitted, Fold, Problem
from calibrant.core.metrics.intervals import mean_and_error
from calibrant.core.metrics.scores import Scores
from calibrant.core.selection.chains import Chain, ChainFits, chain_name

_BEATEN = 2.5
"""Standard errors behind the leader, row by row, at which a candidate is dropped."""


@dataclass(eq=False)
class Candidate:
    """A chain, a way to decide, and what each held-out row has lost under them so far."""

    chain: Chain
    rule: Penalty | None = None
    folds: list[Fold] = field(default_factory=list)
    losses: Vector = field(default_factory=lambda: np.empty(0))
    log_losses: Vector = field(default_factory=lambda: np.empty(0))

    @property
    def is_raw(self) -> bool:
        return not self.chain and self.rule is None

    def fitted(self, fits: ChainFits) -> Fitted:
        fitted = fits[self.chain]
        return fitted if self.rule is None else replace(fitted, rule=self.rule)

    def name(self, problem: Problem) -> str:
        rule = "" if self.rule is None else f"+min-{problem.objective}"
        return chain_name(self.chain) + rule


class CrossValidation:
    """Losses are kept in fold order, so a short record pairs with the start of a longer one."""

    def __init__(self, data: LabelledData, problem: Problem, held_out: Sequence[Vector]) -> None:
        self.problem = problem
        self.raw = Candidate(())
        self.entered = [self.raw]
        self._data, self._held_out = data, held_out
        self._labels = data.labels[np.concatenate(held_out)]
        # Classes that were left out take no part, or burying them would look like a gain.
        shift = left_out_shift(data.class_sizes)
        self._bench = [Affine.of(shift=shift)] if shift.any() else []
        everything = np.arange(len(data))
        self._fits = [
            ChainFits(data.take(np.delete(everything, rows)), problem) for rows in held_out
        ]

    @property
    def finishers(self) -> list[Candidate]:
        """Those that were scored on every fold."""
        return [each for each in self.entered if len(each.folds) == len(self._fits)]

    def run(
        self, entrants: Sequence[Candidate], progress: Callable[[float], None] = lambda done: None
    ) -> list[Candidate]:
        """Race `entrants` against each other and earlier finishers; return those never beaten."""
        rivals, running = self.finishers, list(entrants)
        self.entered += entrants
        for fold in range(len(self._fits)):
            for done, candidate in enumerate([self.raw, *running]):
                progress((fold + done / (len(running) + 1)) / len(self._fits))
                if len(candidate.folds) == fold:
                    self._score(candidate, fold)
            if running:
                running = self._unbeaten(running, [self.raw, *rivals, *running])
        return running

    def weights(self, rows: int) -> Vector:
        """Of the first `rows` held-out rows, under the problem's mix."""
        return row_weights(self._labels[:rows], self.problem.prior)

    def mean(self, losses: Vector) -> float:
        return float(self.weights(len(losses)) @ losses)

    def gap(self, losses: Vector, others: Vector) -> tuple[float, float]:
        """The mean excess of `losses` on the rows that both have, and its standard error."""
        rows = min(len(losses), len(others))
        return mean_and_error(losses[:rows] - others[:rows], self.weights(rows))

    def _score(self, candidate: Candidate, fold: int) -> None:
        fitted, rows = candidate.fitted(self._fits[fold]), self._held_out[fold]
        data = (self._data if fitted.head else self._data.without_features()).take(rows)
        judged = replace(fitted, steps=(*fitted.steps, *self._bench))
        scores = Scores.of([(judged.adjuster(self.problem.spec, data.intake), data)])
        losses = scores.losses(self.problem.objective, self.problem.spec)
        candidate.folds.append(Fold(rows, fitted))
        candidate.losses = np.append(candidate.losses, losses)
        candidate.log_losses = np.append(candidate.log_losses, scores.log_loss)

    def _unbeaten(self, running: list[Candidate], everyone: list[Candidate]) -> list[Candidate]:
        """A candidate is beaten on the objective, or on log loss by one that is no worse at it."""
        rows = len(running[0].losses)
        leader = min(everyone, key=lambda each: self.mean(each.losses[:rows]))
        likeliest = min(everyone, key=lambda each: self.mean(each.log_losses[:rows]))

        def behind(losses: Vector, others: Vector) -> bool:
            gap, error = self.gap(losses, others)
            return gap > _BEATEN * error

        def beaten(each: Candidate) -> bool:
            no_better = self.gap(each.losses, likeliest.losses)[0] >= 0
            outclassed = no_better and behind(each.log_losses, likeliest.log_losses)
            return outclassed or behind(each.losses, leader.losses)

        return [each for each in running if not beaten(each)]
