"""As many of a dataset's rows as can be worked on whole."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.base import lazy
from calibrant.core.arrays import Vector, log_softmax, pick, row_slices
from calibrant.core.data.dataset import LabelledData
from calibrant.core.outputs import Outputs

_MOST_ROWS = 20_000
_MOST_NUMBERS = 1 << 22


def sample_size(outputs: Outputs, classes: int) -> int:
    """Very wide rows get up to twice the room, so that there are still enough of them."""
    width = max(classes, 0 if outputs.features is None else outputs.features.shape[1])
    return min(_MOST_ROWS, max(_MOST_NUMBERS // width, min(2 * _MOST_NUMBERS // width, 2000)))


def some_rows(rows: int, most: int) -> Vector:
    """At most `most` row numbers, in order, and the same ones every time."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def positions(data: LabelledData) -> Vector:
    """Where each row of a view lies in its outputs."""
    return np.arange(len(data)) if data.index is None else data.index


def floats(outputs: Outputs, rows: Vector) -> Outputs:
    """`rows` are in rising order. Neighbouring ones are not copied."""
    run = slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] + 1 == len(rows) else rows
    return outputs.map(lambda array: np.asarray(array[run], np.float32))


def decisions(outputs: Outputs, rows: Vector, adjuster: Adjuster) -> Vector:
    runs = row_slices(len(rows), len(adjuster.classes))
    return np.concatenate([adjuster.score(floats(outputs, rows[run])).decided for run in runs])


@dataclass(frozen=True)
class Sample:
    """Raw logits, centred, with the version's decisions. It never holds labels."""

    logits: Vector
    mask: Vector | None
    decided: Vector
    features: Vector | None

    @classmethod
    def read(cls, outputs: Outputs, rows: Vector, adjuster: Adjuster, floor: float) -> "Sample":
        """`floor` is the least probability that every dataset being compared can express."""
        shape = len(rows), len(adjuster.classes)
        logits, mask = np.empty(shape, np.float32), np.zeros(shape, bool)
        decided = np.empty(len(rows), np.intp)
        for run in row_slices(*shape):
            scored = adjuster.score(floats(outputs, rows[run]))
            logits[run], decided[run] = centred(scored.raw, floor), scored.decided
            if scored.mask is not None:
                mask[run] = scored.mask
        features = None if outputs.features is None else outputs.features[rows].astype(np.float32)
        return cls(logits, mask if mask.any() else None, decided, features)

    def __len__(self) -> int:
        return len(self.decided)

    @lazy
    def lengths(self) -> Vector:
        """The Euclidean length of each row of logits."""
        squares = np.einsum("nk,nk->n", self.logits, self.logits)
        return np.sqrt(np.asarray(squares, np.float64) + 1e-24)

    @lazy
    def mean(self) -> Vector:
        return np.asarray(self.logits.mean(axis=0))

    @lazy
    def spread(self) -> float:
        """The root mean square distance of the rows from their mean; never quite 0."""
        squares = float(np.mean(self.lengths**2))
        return float(np.sqrt(max(squares - self.mean @ self.mean, squares * 1e-4)))

    @lazy
    def shapes(self) -> dict[str, Vector]:
        """Statistics of each row. Only its length changes with the scale of the logits."""
        two = np.empty((len(self), 2), np.float32)
        for run in row_slices(*self.logits.shape):
            logits = self.logits[run].copy()
            top = np.arange(len(logits)), logits.argmax(axis=1)
            two[run, 0], logits[top] = logits[top], -np.inf
            two[run, 1] = logits.max(axis=1)
        return {
            "length": np.log(self.lengths + self.lengths.mean() / 10),
            "peak": two[:, 0] / self.lengths,
            "margin": (two[:, 0] - two[:, 1]) / self.lengths,
        }

    def chance_right(self, probabilities: Vector) -> Vector:
        return chance_right(probabilities, self.decided)


def chance_right(probabilities: Vector, decided: Vector) -> Vector:
    """The probability of each decision; 0 for an action that is no class."""
    is_class = decided < probabilities.shape[1]
    return np.asarray(is_class * pick(probabilities, decided * is_class), np.float64)


def centred(raw: Vector, floor: float) -> Vector:
    logits = np.maximum(log_softmax(raw), np.float32(np.log(floor))) if floor else raw
    return np.asarray(logits - logits.mean(axis=1, keepdims=True))
