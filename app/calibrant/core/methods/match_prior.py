"""Prior matching: remove a model's bias towards some labels, with no labels at all.

Each class's logit is shifted until its mean probability over the rows is its share of a stated
prior. Language models used as zero-shot classifiers gain the most.
"""

import numpy as np

from calibrant.core.adjuster.inputs import masked
from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import host, softmax
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import row_weights
from calibrant.core.methods.base import Fitted, Method, Problem

_MOST_LOGITS = 1 << 22
_MOST_ITERATIONS = 500
_TOLERANCE = 1e-3
"""In each class's log share."""


def fit(data: LabelledData, problem: Problem) -> Fitted:
    """Sinkhorn's iteration, which alternately normalises the rows and the columns."""
    assert problem.prior is not None
    size = min(len(data), max(_MOST_LOGITS // data.classes, 1000))
    data = data.take(np.sort(np.random.default_rng(0).permutation(len(data))[:size]))
    batch, weights = data.whole(), row_weights(data.labels, None, data.weights).astype(np.float32)
    logits = host(masked(batch.logits, batch.mask))
    reachable = np.isfinite(logits).any(axis=0)
    wanted = np.maximum(problem.prior * reachable, 1e-9)
    wanted /= wanted.sum()

    shift = np.zeros(data.classes, np.float32)
    for _ in range(_MOST_ITERATIONS):
        data.check_cancelled()
        gaps = np.log(wanted / (weights @ softmax(logits + shift))) * reachable
        shift += gaps
        if np.abs(gaps).max() < _TOLERANCE:
            break
    return Fitted((Affine.of(shift=shift - shift.mean()),))


METHOD = Method(
    name="match-prior",
    summary="Shifts each logit until the mean probabilities equal `prior`. Needs no labels.",
    objective="log_loss",
    fit=fit,
    needs=("prior",),
    chainable=False,
)
