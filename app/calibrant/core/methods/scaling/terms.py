"""Scores that are a sum of a few terms, each with one coefficient for all the classes."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from calibrant.core.adjuster.inputs import masked
from calibrant.core.arrays import Array, Vector, host, row_numbers
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import bench
from calibrant.core.methods.scaling.lbfgs import minimise
from calibrant.core.methods.scaling.likelihood import learnable, losses_and_probabilities
from calibrant.core.methods.scaling.views import enough

Terms: TypeAlias = Callable[[Array], list[Array]]
"""From logits [N, K], the terms, each [N, K]."""

Link: TypeAlias = Callable[[Vector], tuple[Vector, Vector]]
"""From a point with a standard normal prior, the coefficients and their Jacobian."""


def fit_terms(data: LabelledData, terms: Terms, link: Link, count: int) -> Vector:
    """The `count` coefficients of greatest posterior density."""
    return link(minimise(_Coefficients(data, terms, link, count)))[0]


class _Coefficients:
    """A `Landscape` that guesses the Hessian as Gauss and Newton do."""

    def __init__(self, data: LabelledData, terms: Terms, link: Link, count: int) -> None:
        self._data = enough(data, max((1 << 22) // data.classes, 1000))
        self._benched = data.backend.floats(bench(data.class_sizes))
        self._terms, self._link = terms, link
        self.precisions = np.ones(count)

    def measure(self, point: Vector) -> tuple[float, Vector]:
        coefficients, jacobian = self._link(point)
        backend, count = self._data.backend, len(point)
        xp, on_device = backend.xp, backend.floats(coefficients)
        loss = gradient = hessian = 0.0
        for batch in map(learnable, self._data.batches()):
            terms = xp.stack(self._terms(batch.logits))
            flat = xp.reshape(terms, (count, -1))
            scores = xp.reshape(on_device @ flat, batch.logits.shape) + self._benched
            part, probabilities = losses_and_probabilities(masked(scores, batch.mask), batch.labels)
            weighted = terms * probabilities
            means = weighted @ xp.ones_like(self._benched)
            true = terms[:, row_numbers(scores), batch.labels]
            loss += part
            gradient += xp.sum(means - true, axis=1, dtype=xp.float64)
            hessian += xp.reshape(weighted, (count, -1)) @ flat.T - means @ means.T
        bends, axes = np.linalg.eigh(jacobian.T @ host(hessian) @ jacobian)
        self._inverse: Vector = axes / (np.abs(bends) + 1) @ axes.T
        return float(loss), host(gradient) @ jacobian

    def arrive(self, point: Vector, gradient: Vector) -> None:
        pass

    def solve(self, vector: Vector) -> Vector:
        return self._inverse @ vector
