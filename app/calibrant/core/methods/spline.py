"""Spline scaling: a temperature that varies with how far a logit lies below the row's largest.

It mends what one temperature cannot: label noise, rounded probabilities, naive Bayes.
"""

from itertools import pairwise

import numpy as np

from calibrant.core.adjuster.steps import GapCurve, segment
from calibrant.core.arrays import Array, Vector, pick, row_max
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Fitted, Method, Problem
from calibrant.core.methods.scaling.likelihood import fit_terms
from calibrant.core.methods.scaling.samples import starting_rows, subsample, to_prior
from calibrant.core.methods.temperature import fit_temperature

_MOST_KNOTS = 5
_MISTAKES_A_KNOT = 12
_KNOT_SPACING = 1.7
_FIRST_SLOPE_SD, _SLOPE_CHANGE_SD = 3.0, 0.5
"""Prior standard deviations of the first log slope, and of its change at each knot.

These and the knots' settings were chosen on image, text and scikit-learn models.
"""


def fit(data: LabelledData, problem: Problem) -> Fitted:
    knots = _knots(subsample(data))
    count = len(knots) - 1
    if count == 1:
        return _fitted(
            knots, np.array([1 / fit_temperature(data.without_features())]), data, problem
        )
    start = 1 / fit_temperature(starting_rows(data))
    # Log slopes take a random walk outwards from the last segment, which ends at 0.
    walk = np.triu(np.ones((count, count))) * np.append(
        [_SLOPE_CHANGE_SD] * (count - 1), _FIRST_SLOPE_SD
    )

    def link(point: Vector) -> tuple[Vector, Vector]:
        slopes = start * np.exp(walk @ point)
        return slopes, slopes[:, None] * walk

    def terms(logits: Array) -> list[Array]:
        gaps = logits - row_max(logits)
        return [segment(gaps, low, high) for low, high in pairwise(knots.tolist())]

    return _fitted(knots, fit_terms(data, problem, terms, link, count), data, problem)


def _fitted(knots: Vector, slopes: Vector, data: LabelledData, problem: Problem) -> Fitted:
    params = {"knots": knots[1:].tolist(), "slopes": slopes.tolist()}
    return Fitted((GapCurve(knots, slopes), *to_prior(data, problem)), params)


def _knots(sample: LabelledData) -> Vector:
    """Among the gaps by which true classes lost, more closely spaced in rank towards the widest."""
    batch = sample.whole()
    gaps = pick(batch.logits, batch.labels) - row_max(batch.logits)[:, 0]
    lost = np.argsort(gaps)[: np.count_nonzero(gaps < 0)]
    weights = np.ones(len(lost)) if batch.weights is None else batch.weights[lost]
    count = min(int(weights.sum() + 0.01) // _MISTAKES_A_KNOT, _MOST_KNOTS)
    ranks = weights.sum() * (np.arange(1, count + 1) / (count + 1)) ** _KNOT_SPACING
    return np.unique([-np.inf, *gaps[lost[np.searchsorted(weights.cumsum(), ranks, "right")]], 0.0])


METHOD = Method(
    name="spline",
    summary="A temperature that bends with distance from the top logit. It changes no decision.",
    objective="log_loss",
    fit=fit,
    fits_prior=False,
)
