"""`include=sets`: conformal prediction sets, by thresholding probabilities (Sadinle et al.)."""

import numpy as np

from calibrant.core.extras.base import Evidence
from calibrant.core.parts.sets import Sets
from calibrant.core.thresholds import covering

NAME = "sets"

_MISSES_TO_STAND_ALONE = 3
"""A class gets its own threshold once it has rows enough to expect this many outside their sets."""

_ROUNDING = 1 - 1e-5
"""Keeps a probability that ties with the threshold inside, however it was rounded."""


def build(evidence: Evidence) -> Sets | None:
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
