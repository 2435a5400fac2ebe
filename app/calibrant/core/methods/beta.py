"""Beta calibration for two classes (Kull, Silva Filho and Flach, 2017).

With p the probability of the second class, the new log odds are a·ln p - b·ln(1 - p) + c.
"""

import numpy as np

from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import Array, Vector, like, log_softmax, namespace
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Fitted, Method, Problem
from calibrant.core.methods.scaling.likelihood import fit_terms
from calibrant.core.methods.scaling.samples import tempered, to_prior

_PRIOR_FACTOR = np.array([[0.7, -0.4, 0.0], [0.7, 0.4, 0.0], [0.0, 0.0, 4.0]])
"""A square root of the prior covariance of ln b, ln a and c: a and b vary mostly together."""


def fit(data: LabelledData, problem: Problem) -> Fitted:
    temper = tempered(data)
    slope, shift = float(temper.scale[0]), float(temper.shift[-1] - temper.shift[0])

    def link(point: Vector) -> tuple[Vector, Vector]:
        free = _PRIOR_FACTOR @ point
        slopes = slope * np.exp(free[:2])
        return np.append(slopes, shift + free[2]), np.append(slopes, 1)[:, None] * _PRIOR_FACTOR

    b, a, c = fit_terms(data, problem, _terms, link, 3).tolist()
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
