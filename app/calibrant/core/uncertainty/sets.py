"""Conformal prediction sets, by thresholding probabilities (Sadinle et al., 2019)."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Scored
from calibrant.core.adjuster.base import stored
from calibrant.core.arrays import Vector, like
from calibrant.core.uncertainty.base import Evidence


@stored("sets")
@dataclass(frozen=True, slots=True)
class Sets:
    """A class is in a row's set when its probability reaches its threshold, one or one a class."""

    coverage: float
    thresholds: Vector

    def answer(self, scored: Scored) -> Vector:
        members: Vector = scored.probabilities >= like(self.thresholds, scored.probabilities)
        return members if scored.mask is None else members & ~scored.mask


_MISSES_TO_STAND_ALONE = 3
"""A class gets its own threshold once it has rows enough to expect this many outside their sets."""

_ROUNDING = 1 - 1e-5
"""Keeps a probability that ties with the threshold inside, however it was rounded."""


def fit_sets(evidence: Evidence) -> Sets | None:
    coverage = evidence.request.coverage
    if coverage is None:
        return None
    labels, weights = evidence.scores.labels, evidence.weights
    true = np.exp(-evidence.scores.log_loss)

    if evidence.request.coverage_by == "marginal":
        thresholds = np.array([covering(true, weights, coverage)])
    else:
        sizes = np.bincount(labels, minlength=evidence.data.classes)
        enough = _MISSES_TO_STAND_ALONE / (1 - coverage) - 1e-9
        # The smallest classes are pooled, along with the next ones until the pool is big enough.
        order = np.argsort(sizes, kind="stable")
        pooled = np.count_nonzero(sizes < enough)
        if pooled:
            pooled = max(pooled, np.searchsorted(np.cumsum(sizes[order]), enough) + 1)
        thresholds = np.empty(len(sizes))
        for group in filter(len, [order[:pooled], *order[pooled:, None]]):
            rows = np.isin(labels, group)
            thresholds[group] = covering(true[rows], 1 / sizes[labels[rows]], coverage)

    if np.isinf(thresholds).any():
        evidence.warn(
            f"{len(labels)} rows are too few to promise a coverage of {coverage:g}, so some "
            "classes are in every set. Fit on more rows, or ask for less coverage."
        )
    return Sets(coverage, (np.maximum(thresholds, 0) * _ROUNDING).astype(np.float32))


def covering(values: Vector, weights: Vector, coverage: float) -> float:
    """The highest cut-off that a new value reaches with probability `coverage`; -inf if none.

    With equal weights this is split conformal prediction's ⌈(n + 1) · coverage⌉-th largest value.
    """
    order = np.argsort(-values, kind="stable")
    reached = np.cumsum(weights[order]) / (weights.sum() + _one_row(weights))
    at = np.searchsorted(reached, coverage - 1e-9)
    return float(values[order[at]]) if at < len(values) else -np.inf


def _one_row(weights: Vector) -> float:
    return float(weights @ weights / weights.sum())
