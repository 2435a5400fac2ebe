"""The log loss of two kinds of linear model of the logits, with its derivatives, in one pass.

In `Likelihood`, class k scores `weights[0, k] + weights[1, k] * logit_k + inputs @ weights[2:, k]`.
In `fit_terms`, the scores are a sum of a few terms, each with one coefficient for all classes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from calibrant.core.adjuster.inputs import masked
from calibrant.core.arrays import (
    Array,
    Vector,
    doubles,
    exp_shifted,
    host,
    namespace,
    pick,
    row_max,
    row_numbers,
    row_sum,
)
from calibrant.core.data.dataset import Batch, LabelledData
from calibrant.core.data.priors import left_out_shift
from calibrant.core.methods.base import Problem
from calibrant.core.methods.scaling.lbfgs import minimise
from calibrant.core.methods.scaling.samples import fitting_rows

Inputs: TypeAlias = Callable[[Batch], Array]
"""What all the classes' scores may depend on, [rows, rank]. Its columns are uncorrelated."""

Terms: TypeAlias = Callable[[Array], list[Array]]
"""From logits [N, K], the terms, each [N, K]."""

Link: TypeAlias = Callable[[Vector], tuple[Vector, Vector]]
"""From a point with a standard normal prior, the coefficients and their Jacobian."""

_MOST_KEPT = 13_000_000
"""This many numbers (about 50 MB) are kept between passes. The rest are read afresh."""
_TERM_LOGITS = 1 << 22
"""Enough logits for a handful of coefficients that all the classes share."""


class _Passes:
    """Each batch with the design that `prepare` makes of it, kept as far as memory allows."""

    def __init__(self, data: LabelledData, prepare: Callable[[Batch], Array]) -> None:
        self._data, self._prepare = data, prepare
        self._designs: dict[int, Array] = {}
        self.kept: list[tuple[Batch, Array]] = []
        size = rows = 0
        for batch in map(_learnable, data.batches()):
            self.kept.append((replace(batch, features=None), design := prepare(batch)))
            size += math.prod(batch.logits.shape) + math.prod(design.shape)
            rows = batch.rows.stop
            if size > _MOST_KEPT:
                break
        self._rest = data.take(np.arange(rows, len(data)))

    def total(self, sums: Callable[[Batch, Array], Sequence[Array]]) -> list[Vector]:
        """Each of `sums`, added up over the batches and fetched from the device in one copy."""
        totals: list[Array] = []
        for batch, design in self._batches():
            found = sums(batch, design)
            totals = [a + b for a, b in zip(totals, found, strict=True)] if totals else [*found]
        xp = self._data.backend.xp
        if xp is np:
            return [np.asarray(each, np.float64) for each in totals]
        flat = [doubles(each).reshape(-1) for each in totals]
        parts = np.split(host(xp.concatenate(flat)), np.cumsum([len(each) for each in flat[:-1]]))
        return [part.reshape(each.shape) for part, each in zip(parts, totals, strict=True)]

    def _batches(self) -> Iterator[tuple[Batch, Array]]:
        for pair in self.kept:
            self._data.check_cancelled()
            yield pair
        for number, batch in enumerate(map(_learnable, self._rest.batches())):
            design = self._designs[number] if number in self._designs else self._prepare(batch)
            if 8 * math.prod(design.shape) < math.prod(batch.logits.shape):  # Cheap to keep.
                self._designs[number] = design
            yield batch, design


def _learnable(batch: Batch) -> Batch:
    """Without the rows whose true class is masked: no adjustment can help those."""
    if batch.mask is None:
        return batch
    kept = ~pick(batch.mask, batch.labels)
    arrays = batch.logits, batch.mask, batch.labels, batch.features, batch.weights
    return Batch(batch.rows, *(None if array is None else array[kept] for array in arrays))


def _loss_and_probabilities(scores: Array, batch: Batch) -> tuple[Array, Array]:
    """The summed log loss, left on the device, and the softmax. `scores` is overwritten."""
    xp, scores = namespace(scores), masked(scores, batch.mask)
    scores -= row_max(scores)
    odds = exp_shifted(scores)
    total = row_sum(odds)
    odds *= 1 / total
    losses = _weighted(xp.log(total[:, 0]) - pick(scores, batch.labels), batch)
    return losses.sum(dtype=xp.float64), odds


def _weighted(values: Array, batch: Batch) -> Array:
    """`values` [..., N] times the rows' weights."""
    return values if batch.weights is None else values * batch.weights


@dataclass(frozen=True, slots=True)
class Curvature:
    """The Hessian of class k's weights, as `diag(spreads[:, k]) + mass[k] * m mᵀ`, m = means[:, k].

    Rows count towards a class by |p - y| / 2. That is p(1 - p) on average once probabilities
    are calibrated, and until then it keeps Newton steps short.
    """

    mass: Vector
    means: Vector
    spreads: Vector


class Likelihood:
    """The log loss of some rows under a scale, a shift and weights on `inputs` for each class."""

    def __init__(self, data: LabelledData, inputs: Inputs | None) -> None:
        self._backend = data.backend
        xp = data.backend.xp

        def design(batch: Batch) -> Array:
            ones = xp.ones_like(batch.logits[:, :1])
            return ones if inputs is None else xp.concatenate([ones, inputs(batch)], axis=1)

        self._passes = _Passes(data, design)
        self.width: int = 1 + self._passes.kept[0][1].shape[1]
        """The number of weights a class."""

    def measure(self, weights: Vector, curved: bool) -> tuple[float, Vector, Curvature | None]:
        """The loss summed over rows, its gradient and, if `curved`, its curvature."""
        on_device = self._backend.floats(weights)
        loss, by_input, by_logit, *moments = self._passes.total(
            lambda batch, inputs: _sums(batch, inputs, on_device, curved)
        )
        return float(loss), _second(by_logit, by_input), _curvature(*moments) if curved else None


def _sums(batch: Batch, inputs: Array, weights: Array, curved: bool) -> list[Array]:
    xp, logits = namespace(weights), batch.logits
    scores = logits * weights[1]
    scores += weights[0]
    if inputs.shape[1] > 1:
        scores += inputs[:, 1:] @ weights[2:]
    loss, residuals = _loss_and_probabilities(scores, batch)
    residuals[row_numbers(residuals), batch.labels] -= 1
    weighted = _weighted(inputs.T, batch)
    sums = [loss, weighted @ residuals, weighted[0] @ xp.multiply(residuals, logits, out=scores)]
    if curved:
        sizes = xp.abs(residuals, out=residuals)
        sums += [weighted @ sizes, (weighted * inputs.T) @ row_sum(sizes)[:, 0]]
        for _ in range(2):
            sizes *= logits
            sums.append(weighted[0] @ sizes)
    return sums


def _curvature(
    inputs: Vector, input_squares: Vector, logits: Vector, logit_squares: Vector
) -> Curvature:
    """From sums weighted by |p - y|. The inputs' variance within classes is pooled over them."""
    sizes = inputs[0] + 1e-12
    means = _second(logits, inputs) / sizes
    pooled = (input_squares - inputs**2 @ (1 / sizes)) / sizes.sum()
    variances = _second(logit_squares / sizes - means[1] ** 2, pooled[:, None] + 0 * sizes)
    return Curvature(sizes / 2, means, np.maximum(variances, 0) * sizes / 2)


def _second(row: Vector, others: Vector) -> Vector:
    """`others` with `row` as its second row, where the scales belong."""
    return np.concatenate([others[:1], row[None], others[1:]])


def fit_terms(data: LabelledData, problem: Problem, terms: Terms, link: Link, count: int) -> Vector:
    """The `count` coefficients of greatest posterior density."""
    return link(minimise(_Coefficients(data, problem, terms, link, count)))[0]


class _Coefficients:
    """An `Objective` whose guess at the Hessian is Gauss-Newton's."""

    def __init__(
        self, data: LabelledData, problem: Problem, terms: Terms, link: Link, count: int
    ) -> None:
        self._backend, self._link = data.backend, link
        shift = left_out_shift(data.class_totals, problem.spec.counts)
        self._left_out = data.backend.floats(shift) if shift.any() else None
        self._passes = _Passes(
            fitting_rows(data, max(_TERM_LOGITS // data.classes, 1000)),
            lambda batch: data.backend.xp.stack([_flat(term) for term in terms(batch.logits)]),
        )
        self.precisions = np.ones(count)

    def measure(self, point: Vector) -> tuple[float, Vector]:
        coefficients, jacobian = self._link(point)
        on_device = self._backend.floats(coefficients)
        loss, gradient, hessian = self._passes.total(
            lambda batch, terms: self._sums(batch, terms, on_device)
        )
        curvatures, axes = np.linalg.eigh(jacobian.T @ hessian @ jacobian)
        self._inverse: Vector = axes / (np.abs(curvatures) + 1) @ axes.T
        return float(loss), gradient @ jacobian

    def accept(self, point: Vector, gradient: Vector) -> None:
        pass

    def solve(self, vector: Vector) -> Vector:
        return self._inverse @ vector

    def _sums(self, batch: Batch, terms: Array, coefficients: Array) -> list[Array]:
        xp, shape = self._backend.xp, batch.logits.shape
        scores = _unflat(coefficients @ terms, shape)
        if self._left_out is not None:
            scores += self._left_out
        loss, probabilities = _loss_and_probabilities(scores, batch)
        products = terms * _flat(probabilities)
        means = _unflat(products, shape).sum(axis=-1)
        if batch.weights is not None:
            products *= _flat(xp.broadcast_to(batch.weights[:, None], shape))
        true = xp.stack([pick(term, batch.labels) for term in _unflat(terms, shape)])
        gradient = _weighted(means - true, batch).sum(axis=1, dtype=xp.float64)
        return [loss, gradient, products @ terms.T - _weighted(means, batch) @ means.T]


def _flat(matrix: Array) -> Array:
    """[N, K] as [N·K], with the longer axis last, along which numpy is fast."""
    return (matrix.T if matrix.shape[0] > matrix.shape[1] else matrix).reshape(-1)


def _unflat(flat: Array, shape: tuple[int, int]) -> Array:
    """A view of [..., N·K] as [..., N, K]."""
    if shape[0] > shape[1]:
        return flat.reshape(*flat.shape[:-1], *shape[::-1]).swapaxes(-1, -2)
    return flat.reshape(*flat.shape[:-1], *shape)
