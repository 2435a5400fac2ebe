"""The log loss of a linear map of the logits, with its gradient and curvature, in one pass.

Class k scores `weights[0, k] + weights[1, k] * logit_k + inputs @ weights[2:, k]`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from calibrant.core.adjuster.inputs import masked
from calibrant.core.arrays import (
    Array,
    Vector,
    exp_shifted,
    host,
    namespace,
    pick,
    row_max,
    row_numbers,
    row_sum,
)
from calibrant.core.data.dataset import Batch, LabelledData

Inputs: TypeAlias = Callable[[Batch], Array]
"""What all the classes' scores may depend on, [rows, rank]. Its columns are uncorrelated."""

_MOST_KEPT = 13_000_000
"""This many numbers (about 50 MB) are kept between passes. The rest are read afresh."""


def learnable(batch: Batch) -> Batch:
    """Without the rows whose true class is masked: no adjustment can help those."""
    if batch.mask is None:
        return batch
    kept = ~pick(batch.mask, batch.labels)
    features = None if batch.features is None else batch.features[kept]
    return Batch(batch.rows, batch.logits[kept], batch.mask[kept], batch.labels[kept], features)


def losses_and_probabilities(scores: Array, labels: Array) -> tuple[Array, Array]:
    """The summed log loss, left on the device, and the softmax. `scores` is overwritten."""
    xp = namespace(scores)
    scores -= row_max(scores)
    odds = exp_shifted(scores)
    total = row_sum(odds)
    odds *= 1 / total
    return xp.sum(xp.log(total[:, 0]) - pick(scores, labels), dtype=xp.float64), odds


@dataclass(frozen=True, slots=True)
class Curvature:
    """The Hessian of class k's weights, as `diag(spreads[:, k]) + mass[k] * m mᵀ`, m = means[:, k].

    Rows count towards a class by |p - y| / 2. That is p(1 - p) on average once probabilities
    are calibrated, and until then it keeps Newton steps short.
    """

    mass: Vector
    means: Vector
    spreads: Vector


@dataclass(frozen=True, slots=True)
class _Chunk:
    end: int
    logits: Array
    mask: Array | None
    labels: Array
    inputs: Array
    """A column of ones, then the inputs."""


class Likelihood:
    def __init__(self, data: LabelledData, inputs: Inputs | None) -> None:
        self._data = data
        self._inputs = inputs
        self._kept: list[_Chunk] = []
        rows = 0
        for chunk in self._read(data):
            self._kept.append(chunk)
            rows = chunk.end
            if rows * (data.classes + chunk.inputs.shape[1]) > _MOST_KEPT:
                break
        self._rest = data.take(np.arange(rows, len(data)))
        self.width: int = 1 + self._kept[0].inputs.shape[1]
        """The number of weights a class."""

    def measure(self, weights: Vector, curved: bool) -> tuple[float, Vector, Curvature | None]:
        """The loss summed over rows, its gradient and, if `curved`, its curvature."""
        on_device = self._data.backend.floats(weights)
        totals: list[Array] = []
        for chunk in self._chunks():
            sums = _sums(chunk, on_device, curved)
            totals = [a + b for a, b in zip(totals, sums, strict=True)] if totals else sums
        loss, by_input, by_logit, *moments = (host(total).astype(np.float64) for total in totals)
        gradient = np.insert(by_input, 1, by_logit, axis=0)
        return float(loss), gradient, _curvature(*moments) if curved else None

    def _chunks(self) -> Iterator[_Chunk]:
        for chunk in self._kept:
            self._data.tick()
            yield chunk
        yield from self._read(self._rest)

    def _read(self, data: LabelledData) -> Iterator[_Chunk]:
        xp = data.backend.xp
        for batch in map(learnable, data.batches()):
            inputs = xp.ones_like(batch.logits[:, :1])
            if self._inputs is not None:
                inputs = xp.concat([inputs, self._inputs(batch)], axis=1)
            yield _Chunk(batch.rows.stop, batch.logits, batch.mask, batch.labels, inputs)


def _sums(chunk: _Chunk, weights: Array, curved: bool) -> list[Array]:
    xp = namespace(weights)
    logits, inputs = chunk.logits, chunk.inputs
    scores = logits * weights[1]
    scores += weights[0]
    if inputs.shape[1] > 1:
        scores += inputs[:, 1:] @ weights[2:]
    loss, residuals = losses_and_probabilities(masked(scores, chunk.mask), chunk.labels)
    residuals[row_numbers(residuals), chunk.labels] -= 1
    ones = xp.ones_like(inputs[:, 0])
    sums = [loss, inputs.T @ residuals, ones @ xp.multiply(residuals, logits, out=scores)]
    if curved:
        sizes = xp.abs(residuals, out=residuals)
        sums += [inputs.T @ sizes, xp.sum(sizes, axis=1) @ (inputs * inputs)]
        for _ in range(2):
            sizes *= logits
            sums.append(ones @ sizes)
    return sums


def _curvature(
    inputs: Vector, input_squares: Vector, logits: Vector, logit_squares: Vector
) -> Curvature:
    """From sums weighted by |p - y|. The inputs' variance within classes is pooled over them."""
    sizes = inputs[0] + 1e-12
    means = np.insert(inputs, 1, logits, axis=0) / sizes
    pooled = (input_squares - inputs**2 @ (1 / sizes)) / sizes.sum()
    variances = np.insert(np.outer(pooled, np.ones_like(sizes)), 1, logit_squares / sizes, axis=0)
    variances[1] -= means[1] ** 2
    return Curvature(sizes / 2, means, np.maximum(variances, 0) * sizes / 2)
