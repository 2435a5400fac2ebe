"""How far confidences are from the frequencies that they claim."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Scored
from calibrant.core.arrays import Array, Vector
from calibrant.core.metrics.intervals import wilson

BINS = 15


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
    """Expected calibration error over bins of equal width."""
    return _gap(even_bins(confidence), confidence, correct, weights)


def adaptive_ece(confidence: Vector, correct: Vector, weights: Vector) -> float:
    """The same over bins with equal numbers of rows. Equal confidences share a bin."""
    edges = np.quantile(confidence, np.arange(1, BINS) / BINS)
    return _gap(np.searchsorted(edges, confidence), confidence, correct, weights)


def _gap(bins: Vector, confidence: Vector, correct: Vector, weights: Vector) -> float:
    return float(np.abs(np.bincount(bins, weights * (confidence - correct))).sum())


def reliability(confidence: Vector, correct: Vector) -> list[ReliabilityBin]:
    """The bins that hold any rows."""
    bins = even_bins(confidence)
    rows, claimed, hits = (np.bincount(bins, of) for of in (None, confidence, correct))
    low, high = wilson(hits, rows)
    return [
        ReliabilityBin(
            start=at / BINS,
            end=(at + 1) / BINS,
            rows=int(rows[at]),
            confidence=float(claimed[at] / rows[at]),
            accuracy=float(hits[at] / rows[at]),
            low=float(low[at]),
            high=float(high[at]),
        )
        for at in np.flatnonzero(rows).tolist()
    ]


class ClasswiseGaps:
    """Gathers class-wise ECE as a measure: every class's probability against its frequency.

    Nearly all probabilities fall in the first bin, so only the others are binned one by one.
    """

    def __init__(self, classes: int) -> None:
        self._gaps = np.zeros((classes, BINS))
        self._rows = 0

    def __call__(self, scored: Scored, labels: Array) -> Array:
        probabilities = scored.probabilities
        rows, classes = probabilities.shape
        large = np.flatnonzero(probabilities > 1 / BINS)
        values, columns = probabilities.ravel()[large], large % classes
        self._gaps[:, 0] += probabilities.sum(axis=0)
        np.add.at(self._gaps, (columns, 0), -values)
        np.add.at(self._gaps, (columns, even_bins(values)), values)
        np.add.at(self._gaps, (labels, even_bins(probabilities[np.arange(rows), labels])), -1)
        self._rows += rows
        return labels[:0]

    @property
    def ece(self) -> float:
        return float(np.abs(self._gaps).sum(axis=1).mean() / self._rows)
