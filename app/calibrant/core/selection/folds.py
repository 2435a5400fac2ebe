"""Stratified cross-validation: figures from rows that the fit behind them never saw."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Rule
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData, shuffled_by_class
from calibrant.core.methods.base import Fit, Fold, Problem
from calibrant.core.metrics.scores import Measure, Scores
from calibrant.errors import InputError

FOLDS = 5
ENOUGH_ROWS = 10_000
"""Folds stop once this many rows are held out: more would barely narrow an interval."""
_ENOUGH_LOGITS, _FEWEST_ROWS = 1 << 25, 2_000
"""Each fold of thousands of classes takes seconds to fit, so those stop sooner, at these sizes."""


def held_out_rows(labels: Vector, groups: Vector | None = None, folds: int = FOLDS) -> list[Vector]:
    """The rows of each stratified fold. Rows of one group share a fold.

    They depend on the labels and groups alone, so all fits on a dataset pair up. Merge copies of
    a row first, with `deduplicated`.
    """
    if groups is None:
        members, order = slice(None), shuffled_by_class(labels)
    else:
        members, order = _groups_by_rarest_class(labels, groups)
    fold_of = np.empty(len(order), np.int8)
    for fold in range(folds):
        fold_of[order[fold::folds]] = fold
    fold_of, found = fold_of[members], list[Vector]()
    enough = np.clip(_ENOUGH_LOGITS // (int(labels.max()) + 1), _FEWEST_ROWS, ENOUGH_ROWS)
    while len(found) < min(folds, len(order)) and sum(map(len, found)) < enough:
        found.append(np.flatnonzero(fold_of == len(found)))
    return found


def _groups_by_rarest_class(labels: Vector, groups: Vector) -> tuple[Any, Vector]:
    """Each row's group, numbered from 0, and the groups in the order to deal them to folds."""
    names, members = np.unique(groups, return_inverse=True)
    if len(names) < 2:
        raise InputError(
            code="one_group",
            cause="Every labelled row is in the same group, so none can be held out.",
            remedy="Send rows of several groups, or leave `groups` out.",
        )
    rarity = np.argsort(np.argsort(np.bincount(labels), kind="stable"))
    rarest = np.full(len(names), len(rarity))
    np.minimum.at(rarest, members, rarity[labels])
    return members, shuffled_by_class(rarest)


def other_rows(data: LabelledData, rows: Vector) -> LabelledData:
    """All but `rows`: what a fit may see if it is to be scored on them."""
    return data.take(np.delete(np.arange(len(data)), rows))


def cross_validate(
    fit: Fit, data: LabelledData, problem: Problem, progress: Callable[[float], None]
) -> tuple[Fold, ...]:
    """`fit` once for each fold of `data`, on the other rows."""
    held_out, folds = held_out_rows(data.labels, data.columns.groups), []
    silent = replace(problem, progress=lambda done: None)
    for done, rows in enumerate(held_out):
        progress(done / len(held_out))
        folds.append(Fold(rows, fit(other_rows(data, rows), silent)))
    return tuple(folds)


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

    def deciding_by(self, rule: Rule | None) -> "HeldOut":
        """The same rows and probabilities under another decision rule."""
        return HeldOut([(replace(adjuster, rule=rule), data) for adjuster, data in self.parts])

    def under(self, adjuster: Adjuster) -> "HeldOut":
        """The same rows under an adjuster that was fitted on none of them."""
        return HeldOut([(adjuster, data) for _, data in self.parts])
