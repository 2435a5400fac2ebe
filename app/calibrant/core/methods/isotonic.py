"""Isotonic regression for two classes, joined through the centres of its blocks.

Joining the centres (Oron and Flournoy, 2017) keeps rows in order where steps would tie them.
"""

import numpy as np

from calibrant.core.adjuster.steps import OddsCurve
from calibrant.core.arrays import Vector, host
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Fitted, Method, Problem
from calibrant.core.methods.scaling.samples import to_prior

_MOST_BINS = 2000
_PSEUDO_ROWS = 0.5
"""Of the unlikely class, added at each end so that no probability is 0 or 1."""
_END_LENGTH, _END_RISE = 200.0, 1.0
"""Past the outer blocks the log odds still rise a little, so that a threshold can part the rows."""


def fit(data: LabelledData, problem: Problem) -> Fitted:
    from scipy.optimize import isotonic_regression

    odds, labels, weights = _log_odds(data.without_features())
    if len(odds) == 0:
        return Fitted(to_prior(data, problem), {"blocks": 0})
    edges = np.unique(odds)
    edges = edges[:: -(-len(edges) // _MOST_BINS)]
    bins = np.searchsorted(edges, odds, side="right") - 1
    rows, hits, sums = (np.bincount(bins, weights * values) for values in (1, labels, odds))
    padded = rows.copy()
    np.add.at(padded, [0, -1], _PSEUDO_ROWS)
    hits[0] += _PSEUDO_ROWS

    starts = isotonic_regression(hits / padded, weights=padded).blocks[:-1]
    rows, padded, hits, sums = (
        np.add.reduceat(each, starts) for each in (rows, padded, hits, sums)
    )
    knots, heights = sums / rows, np.log(hits / (padded - hits))
    knots = np.concatenate([knots[:1] - _END_LENGTH, knots, knots[-1:] + _END_LENGTH])
    heights = np.concatenate([heights[:1] - _END_RISE, heights, heights[-1:] + _END_RISE])
    curve = OddsCurve(knots, np.diff(heights) / np.diff(knots), float(np.interp(0, knots, heights)))
    return Fitted((curve, *to_prior(data, problem)), {"blocks": len(starts)})


def _log_odds(data: LabelledData) -> tuple[Vector, Vector, Vector]:
    """With the labels and weights, for the rows in which neither class is masked."""
    batch, weights = data.whole(), np.ones(len(data)) if data.weights is None else data.weights
    odds = host(batch.logits[:, 1] - batch.logits[:, 0]).astype(np.float64)
    open_rows = slice(None) if batch.mask is None else ~host(batch.mask).any(axis=1)
    return odds[open_rows], data.labels[open_rows], weights[open_rows]


METHOD = Method(
    name="isotonic",
    summary="For two classes: any rising map of the probability. It needs thousands of rows.",
    objective="log_loss",
    fit=fit,
    needs=("binary",),
    needs_every_class=True,
)
