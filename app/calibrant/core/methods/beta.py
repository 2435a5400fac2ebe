"""Beta calibration for two classes (Kull, Silva Filho and Flach, 2017).

With p the probability of the second class, the new log odds are a·ln p - b·ln(1 - p) + c.
"""

import numpy as np

from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import Array, Vector, like, log_softmax, namespace
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Fitted, Method, Problem
from calibrant.core.methods.scaling.terms import fit_terms
from calibrant.core.methods.scaling.views import tempered, to_prior

_DOUBTS = np.array([[0.7, -0.4, 0.0], [0.7, 0.4, 0.0], [0.0, 0.0, 10.0]])
"""How ln b, ln a and c vary before the rows are seen: a and b mostly together."""


def fit(data: LabelledData, problem: Problem) -> Fitted:
    start = float(tempered(data).scale[0])

    def link(point: Vector) -> tuple[Vector, Vector]:
        free = _DOUBTS @ point
        slopes = start * np.exp(free[:2])
        return np.append(slopes, free[2]), np.append(slopes, 1)[:, None] * _DOUBTS

    b, a, c = fit_terms(data, _terms, link, 3).tolist()
    step = Affine.of(np.array([b, a]), np.array([0, c]), "logsumexp")
    return Fitted((step, *to_prior(data, problem)), {"a": a, "b": b, "c": c})


def _terms(logits: Array) -> list[Array]:
    logs, (first, second) = log_softmax(logits), like(np.eye(2), logits)
    return [logs * first, logs * second, namespace(logs).ones_like(logs) * second]


METHOD = Method(
    name="beta",
    summary="For two classes: a slope for each end of the probability scale, and a shift.",
    objective="log_loss",
    fit=fit,
    needs=("binary",),
)
