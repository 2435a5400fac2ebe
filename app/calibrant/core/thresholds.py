"""Cut-offs set on held-out rows, each allowing for one more row that goes the wrong way."""

import numpy as np

from calibrant.core.arrays import Vector


def covering(values: Vector, weights: Vector, coverage: float) -> float:
    """The highest cut-off that a new value reaches with probability `coverage`; -inf if none.

    With equal weights this is split conformal prediction's ⌈(n + 1) · coverage⌉-th largest value.
    """
    order = np.argsort(-values, kind="stable")
    reached = np.cumsum(weights[order]) / (weights.sum() + _one_row(weights))
    at = np.searchsorted(reached, coverage - 1e-9)
    return float(values[order[at]]) if at < len(values) else -np.inf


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


def _one_row(weights: Vector) -> float:
    return float(weights @ weights / weights.sum())
