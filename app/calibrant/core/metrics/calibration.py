"""Calibration error, from probabilities against observed frequencies: overall and by segment."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Scored
from calibrant.core.arrays import Array, Vector
from calibrant.core.metrics.intervals import Interval, ratio, wilson
from calibrant.core.metrics.scores import Scores

BINS = 15
"""As in Guo et al. (2017)."""

_WORST_SEGMENTS = 20


@dataclass(frozen=True, slots=True)
class ReliabilityBin:
    """Rows whose confidence is from `start` to `end`; `low` and `high` bound their accuracy."""

    start: float
    end: float
    rows: int
    confidence: float
    accuracy: float
    low: float
    high: float


def even_bins(probabilities: Vector) -> Vector:
    """The bin (a, b] of each probability. The first bin holds 0 as well."""
    bins: Vector = np.clip(np.ceil(probabilities * BINS).astype(np.intp) - 1, 0, BINS - 1)
    return bins


def ece(confidence: Vector, correct: Vector, weights: Vector) -> float:
    """Expected calibration error over bins of equal width. `weights` sum to 1."""
    return _gap(even_bins(confidence), confidence, correct, weights)


def adaptive_ece(scores: Scores) -> float:
    """Expected calibration error over bins of equal weight. Equal confidences share a bin."""
    confidence, shares = scores.confidence, np.arange(1, BINS) / BINS
    if (weights := scores.columns.weights) is None:
        edges = np.quantile(confidence, shares)
    else:  # The same quantiles as of rows repeated `weights` times, of which each is at least one.
        order = np.argsort(confidence)
        reached = np.cumsum(weights[order] / min(weights.min(), 1))
        edges = confidence[order[reached.searchsorted(shares * (reached[-1] - 1), "right")]]
    return _gap(np.searchsorted(edges, confidence), confidence, scores.correct, scores.weights())


def _gap(bins: Vector, confidence: Vector, correct: Vector, weights: Vector) -> float:
    return float(np.abs(np.bincount(bins, weights * (confidence - correct))).sum())


class _Binned:
    """Weighted means within bins, and each bin's number of rows and effective sample size."""

    def __init__(self, bins: Vector, weights: Vector, length: int) -> None:
        self._bins, self._weights, self._length = bins, weights, length
        self.rows = np.bincount(bins, minlength=length)
        self.totals = np.bincount(bins, weights, length)
        self.sizes = ratio(self.totals**2, np.bincount(bins, weights**2, length))

    def mean(self, values: Vector) -> Vector:
        return ratio(np.bincount(self._bins, self._weights * values, self._length), self.totals)


def reliability(scores: Scores) -> list[ReliabilityBin]:
    """The bins of a reliability diagram that hold any rows."""
    bins = _Binned(even_bins(scores.confidence), scores.weights(), BINS)
    confidence, accuracy = bins.mean(scores.confidence), bins.mean(scores.correct)
    table = np.column_stack([confidence, accuracy, *wilson(accuracy * bins.sizes, bins.sizes)])
    return [
        ReliabilityBin(at / BINS, (at + 1) / BINS, int(bins.rows[at]), *table[at].tolist())
        for at in np.flatnonzero(bins.rows).tolist()
    ]


class ClasswiseEce:
    """A measure that accumulates class-wise ECE: every class's probability against its frequency.

    Nearly all probabilities fall in the first bin, so only the others are binned one by one.
    """

    def __init__(self, classes: int) -> None:
        self._gaps = np.zeros((classes, BINS))
        self._total = 0.0

    def __call__(self, scored: Scored, labels: Array) -> Array:
        probabilities, given = scored.probabilities, scored.outputs.columns.weights
        rows, classes = probabilities.shape
        weights = np.ones(rows) if given is None else given
        large = np.flatnonzero(probabilities > 1 / BINS)
        values, (at, columns) = probabilities.ravel()[large], np.divmod(large, classes)
        true = probabilities[np.arange(rows), labels]
        self._gaps[:, 0] += weights.astype(probabilities.dtype) @ probabilities
        cells = columns * BINS, columns * BINS + even_bins(values), labels * BINS + even_bins(true)
        moved = values * weights[at]
        for cell, amount in zip(cells, (-moved, moved, -weights), strict=True):
            np.add.at(self._gaps.ravel(), cell, amount)
        self._total += weights.sum()
        return labels[:0]

    @property
    def ece(self) -> float:
        return float(np.abs(self._gaps).sum(axis=1).mean() / self._total)


@dataclass(frozen=True, slots=True)
class SegmentMetrics:
    """The rows that have one value of one segment column.

    `predicted` is their mean probability of the report's class, and `observed` is that class's
    share of them. Without a class, the two are the mean confidence and the accuracy. `gap` is
    `predicted` minus `observed`, and its intervals hold for all the segments at once.
    """

    column: str
    value: str
    rows: int
    accuracy: float
    log_loss: float
    predicted: float
    observed: float
    gap: Interval


def by_segment(
    scores: Scores, predicted: Vector, observed: Vector
) -> tuple[dict[str, dict[str, SegmentMetrics]], list[SegmentMetrics]]:
    """Metrics by column and value, and the worst-calibrated segments, the worst first.

    Intervals are Clopper and Pearson's, with Bonferroni's correction for the number of segments.
    Segments are ranked by how far the interval is from 0, and then by the gap's z-score.
    """
    if not scores.columns.segments:
        return {}, []
    from scipy.special import betaincinv

    names, tables, weights = list[tuple[str, str]](), [], scores.weights()
    for name, column in scores.columns.segments.items():
        bins = _Binned(column.codes + 1, weights, len(column.values) + 1)  # Bin 0 is "missing".
        means = map(bins.mean, (scores.correct, scores.log_loss, predicted, observed))
        present = np.flatnonzero(bins.rows[1:])
        names += [(name, column.values[at]) for at in present.tolist()]
        tables.append(np.column_stack([bins.sizes, bins.rows, *means])[present + 1])
    table = np.concatenate(tables)
    sizes, rows, _, _, expected, share = table.T
    hits, tail = np.clip(share, 1e-12, 1 - 1e-12) * sizes, 0.025 / max(len(names), 1)
    low = expected - 1 + betaincinv(sizes - hits, hits + 1, tail)
    high = expected - betaincinv(hits, sizes - hits + 1, tail)
    gaps = np.column_stack([expected - share, low, high]).tolist()

    found = [
        SegmentMetrics(column, value, int(count), accuracy, loss, claimed, seen, Interval(*gap))
        for (column, value), count, (accuracy, loss, claimed, seen), gap in zip(
            names, rows, table[:, 2:].tolist(), gaps, strict=True
        )
    ]
    nested: dict[str, dict[str, SegmentMetrics]] = {name: {} for name in scores.columns.segments}
    for segment in found:
        nested[segment.column][segment.value] = segment
    z_scores = abs(expected - share) * np.sqrt(sizes / (expected * (1 - expected) + 1 / sizes))
    order = np.lexsort((-z_scores, -np.maximum(np.maximum(low, -high), 0)))
    return nested, [found[at] for at in order[:_WORST_SEGMENTS]]
