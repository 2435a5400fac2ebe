"""The rows that an estimate reads: a sample with all its logits, and a summary of many more."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored
from calibrant.core.adjuster.base import lazy
from calibrant.core.arrays import NUMPY, Vector, log_softmax, pick, row_slices, softmax
from calibrant.core.data.dataset import LabelledData
from calibrant.core.outputs import Outputs, RowColumns
from calibrant.core.predict import require_columns

TOP_CLASSES = 12
"""Probabilities kept for each row. Transport costs then differ from exact ones by under 0.001."""


def sample_size(outputs: Outputs, classes: int) -> int:
    """Up to 20,000 rows or 4 million numbers; very wide rows get twice that room."""
    width = max(classes, 0 if outputs.features is None else outputs.features.shape[1])
    return min(20_000, max((1 << 22) // width, min((1 << 23) // width, 2000)))


def summary_size(classes: int) -> int:
    """Past this many rows, more would move an estimate by far less than its error."""
    return min(100_000, max((1 << 26) // classes, 2000))


def some_rows(rows: int, most: int) -> Vector:
    """At most `most` row numbers, in order, and the same ones every time."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def positions(data: LabelledData) -> Vector:
    """Where each row of a view lies in its outputs."""
    return np.arange(len(data)) if data.index is None else data.index


def weights_of(outputs: Outputs, rows: Vector) -> Vector:
    """The weights of these rows, scaled to sum to 1."""
    given = outputs.columns.weights
    weights = np.ones(len(rows)) if given is None else given[rows].astype(np.float64) + 1e-300
    return np.asarray(weights / weights.sum())


def effective_rows(weights: Vector) -> float:
    """Kish's effective sample size, for weights that sum to 1."""
    return float(1 / (weights @ weights))


def scored_chunks(
    outputs: Outputs, rows: Vector, adjuster: Adjuster
) -> Iterator[tuple[slice, Scored]]:
    """Score `rows`, which rise, a cache-sized chunk at a time. Neighbouring ones are not copied."""
    require_columns(adjuster.needs, outputs.columns)
    for run in row_slices(len(rows), len(adjuster.classes)):
        some = rows[run]
        adjacent = some[-1] - some[0] + 1 == len(some)
        chunk = outputs[slice(some[0], some[-1] + 1) if adjacent else some]
        yield run, adjuster.score(chunk.map(NUMPY.floats))


def decisions(outputs: Outputs, rows: Vector, adjuster: Adjuster) -> Vector:
    return np.concatenate([scored.decided for _, scored in scored_chunks(outputs, rows, adjuster)])


def decision_probability(probabilities: Vector, decided: Vector) -> Vector:
    """The probability that each decision is the true class; 0 for an action that is no class."""
    is_class = decided < probabilities.shape[1]
    return np.asarray(is_class * pick(probabilities, decided * is_class), np.float64)


def centred(raw: Vector, floor: float) -> Vector:
    """Logits less their row's mean, once no probability is under `floor`."""
    logits = np.maximum(log_softmax(raw), np.float32(np.log(floor))) if floor else raw
    return np.asarray(logits - logits.mean(axis=1, keepdims=True))


@dataclass(frozen=True)
class Decisions:
    """A version's decisions on some rows, whose `weights` sum to 1."""

    decided: Vector
    weights: Vector

    def __len__(self) -> int:
        return len(self.decided)


@dataclass(frozen=True)
class Sample(Decisions):
    """The classifier's centred logits, with the version's decisions. It never holds labels."""

    logits: Vector
    mask: Vector | None
    features: Vector | None
    columns: RowColumns

    @classmethod
    def read(cls, outputs: Outputs, rows: Vector, adjuster: Adjuster, floor: float) -> "Sample":
        """`floor` is the least probability that every dataset being compared can express."""
        shape = len(rows), len(adjuster.classes)
        logits, mask = NUMPY.floats(np.empty(shape, np.float32)), np.zeros(shape, bool)
        decided = np.empty(len(rows), np.intp)
        for run, scored in scored_chunks(outputs, rows, adjuster):
            logits[run], decided[run] = centred(scored.raw, floor), scored.decided
            if scored.mask is not None:
                mask[run] = scored.mask
        features = None if outputs.features is None else outputs.features[rows].astype(np.float32)
        weights, columns = weights_of(outputs, rows), outputs.columns[rows]
        return cls(decided, weights, logits, mask if mask.any() else None, features, columns)

    @lazy
    def norms(self) -> Vector:
        """The Euclidean norm of each row of logits."""
        squares = np.einsum("nk,nk->n", self.logits, self.logits)
        return np.sqrt(np.asarray(squares, np.float64) + 1e-24)

    @lazy
    def mean(self) -> Vector:
        return np.asarray(self.weights.astype(np.float32) @ self.logits)

    @lazy
    def spread(self) -> float:
        """The root mean square distance of the rows from their mean; never quite 0."""
        squares = float(self.weights @ self.norms**2)
        return float(np.sqrt(max(squares - self.mean @ self.mean, squares * 1e-4)))

    @lazy
    def top_two(self) -> Vector:
        """The largest and second largest logit of each row, as [2, rows]."""
        two = np.empty((2, len(self)), np.float32)
        for run in row_slices(*self.logits.shape):
            logits = self.logits[run].copy()
            top = np.arange(len(logits)), logits.argmax(axis=1)
            two[0, run], logits[top] = logits[top], -np.inf
            two[1, run] = logits.max(axis=1)
        return two


@dataclass(frozen=True)
class TopProbabilities:
    """An [N, K] matrix cut down to each row's likeliest classes, so that passes over it are cheap.

    It holds `values` [N, TOP_CLASSES] at `columns`, and `rest` [N] at each other column.
    `columns` is None when all K are kept, in order.
    """

    classes: int
    values: Vector
    columns: Vector | None
    rest: Vector

    @classmethod
    def of(cls, probabilities: Vector) -> "TopProbabilities":
        """The probability that is not kept is spread evenly over the other classes."""
        rows, classes = probabilities.shape
        if classes <= TOP_CLASSES:
            return cls(classes, probabilities.astype(np.float64), None, np.zeros(rows))
        columns = _top_columns(probabilities)
        values = np.take_along_axis(probabilities, columns, axis=1).astype(np.float64)
        rest = (1 - values.sum(axis=1)) / (classes - TOP_CLASSES)
        return cls(classes, values, columns, np.clip(rest, 0, values.min(axis=1)))

    @classmethod
    def joined(cls, parts: Sequence["TopProbabilities"]) -> "TopProbabilities":
        kept = [part.columns for part in parts if part.columns is not None]
        return cls(
            parts[0].classes,
            np.concatenate([part.values for part in parts]),
            np.concatenate(kept) if kept else None,
            np.concatenate([part.rest for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.values)

    def at(self, by_class: Vector) -> Vector:
        """The entry of `by_class` for each of `values`."""
        return by_class if self.columns is None else by_class.take(self.columns)

    def over(self, prior: Vector) -> "TopProbabilities":
        """Likelihood ratios. The probability that was not kept is spread in proportion to `prior`:
        an even share would make every row look like each rare class."""
        kept = self.at(prior)
        others = np.maximum(1 - kept.sum(axis=-1), 1e-12)
        rest = self.rest * (self.classes - self.values.shape[1]) / others
        return TopProbabilities(self.classes, self.values / kept, self.columns, rest)

    def squared(self) -> "TopProbabilities":
        return TopProbabilities(self.classes, self.values**2, self.columns, self.rest**2)

    def row_sums(self, by_class: Vector) -> Vector:
        """The matrix times a vector."""
        return np.asarray(self._excess[0] @ by_class + self.rest * by_class.sum())

    def class_sums(self, by_row: Vector) -> Vector:
        """The transposed matrix times a vector."""
        return np.asarray(self._excess[1] @ by_row + self.rest @ by_row)

    @lazy
    def _excess(self) -> tuple[Any, Any]:
        """The matrix less `rest`, and its transpose."""
        excess: Any = self.values - self.rest[:, None]
        if self.columns is not None:
            from scipy.sparse import csr_array

            starts = np.arange(len(self) + 1, dtype=np.int32) * TOP_CLASSES
            entries = (excess.ravel(), self.columns.ravel(), starts)
            excess = csr_array(entries, shape=(len(self), self.classes))
        return excess, excess.T


def _top_columns(probabilities: Vector) -> Vector:
    """Three times as fast as `argpartition`: positive floats order as their bits do, so each
    column's number can be kept in its value's lowest bits through a plain partition."""
    classes = probabilities.shape[1]
    low_bits = (1 << (classes - 1).bit_length()) - 1
    keys = np.ascontiguousarray(probabilities, np.float32).view(np.int32) & ~low_bits
    keys |= np.arange(classes, dtype=np.int32)
    keys.partition(-TOP_CLASSES, axis=1)
    return np.asarray(keys[:, -TOP_CLASSES:] & low_bits)


@dataclass(frozen=True)
class PredictionSummary(Decisions):
    """A few numbers for each row. The probabilities are the version's, after a temperature."""

    confidence: Vector
    probabilities: TopProbabilities
    calibrated: TopProbabilities | None
    """The classifier's own probabilities after `calibrate`, if that was given."""

    @classmethod
    def read(
        cls,
        outputs: Outputs,
        rows: Vector,
        adjuster: Adjuster,
        temperature: float,
        calibrate: Callable[[Vector, Vector | None], Vector] | None = None,
        floor: float = 0.0,
    ) -> "PredictionSummary":
        decided, confidence, scaled, calibrated = [], [], [], []
        for _, scored in scored_chunks(outputs, rows, adjuster):
            probabilities = softmax(scored.logits / np.float32(temperature))
            decided.append(scored.decided)
            confidence.append(decision_probability(probabilities, scored.decided))
            scaled.append(TopProbabilities.of(probabilities))
            if calibrate is not None:
                logits = centred(scored.raw, floor) if floor else scored.raw
                calibrated.append(TopProbabilities.of(calibrate(logits, scored.mask)))
        return cls(
            np.concatenate(decided),
            weights_of(outputs, rows),
            np.concatenate(confidence),
            TopProbabilities.joined(scaled),
            TopProbabilities.joined(calibrated) if calibrated else None,
        )
