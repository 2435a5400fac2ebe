"""How unlike the reference a row is, as the share of reference rows that are less strange.

A row is strange when its top logit is low (Hendrycks et al., arXiv 1911.11132) and when few
reference rows point the same way (Sun et al., arXiv 2204.06507). The two are added.
"""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.adjuster.adjuster import Scored
from calibrant.core.adjuster.base import lazy, stored
from calibrant.core.arrays import Vector, host, row_slices
from calibrant.core.uncertainty.base import Evidence
from calibrant.errors import InputError

BANK_ROWS = 3000
NEIGHBOURS = 3
"""Distance is to the third nearest row. Real datasets hold near-twins, which new rows lack, so
the very nearest would make the reference look tighter than it is and raise false alarms."""
SKETCH_WIDTH = 256
_LEAST_SPREAD = 0.02
"""With two or three classes all distances are tiny, and must not be blown up to a logit's size."""


@stored("direction_bank")
@dataclass(frozen=True)
class NeighborIndex:
    """The directions of some reference rows' logits or features, which have `width` numbers."""

    width: int
    directions: Vector

    @classmethod
    def of(cls, vectors: Vector) -> "NeighborIndex":
        return cls(vectors.shape[1], _directions(vectors).astype(np.float16))

    @property
    def rank(self) -> int:
        return max(min(NEIGHBOURS, len(self.directions) - 1), 1)

    @lazy
    def _columns(self) -> Vector:
        return np.ascontiguousarray(_directions(self.directions.astype(np.float32)).T)

    def nearest(self, vectors: Vector | None = None) -> tuple[Vector, Vector]:
        """Each vector's nearest row, and its distance to the `NEIGHBOURS`-th nearest.

        With no vectors, the same for each row among the others.
        """
        queries = self._columns.T if vectors is None else _directions(vectors)
        rows, cosines = np.empty(len(queries), np.intp), np.empty(len(queries))
        for run in row_slices(len(queries), len(self.directions), 1 << 19):
            alike, each = queries[run] @ self._columns, np.arange(run.stop - run.start)
            if vectors is None:
                alike[each, each + run.start] = -1
            found = rows[run] = alike.argmax(axis=1)
            for _ in range(self.rank - 1):
                alike[each, found] = -2
                found = alike.argmax(axis=1)
            cosines[run] = alike[each, found]
        return rows, np.sqrt(np.maximum(2 - 2 * cosines, 0))


@stored("strangeness_scale")
@dataclass(frozen=True, slots=True)
class Scale:
    """A bank, and how strange each of its own rows is without itself, in rising order."""

    bank: NeighborIndex
    top_spread: float
    distance_spread: float
    reference: Vector

    @classmethod
    def of(cls, tops: Vector, vectors: Vector) -> "Scale":
        bank = NeighborIndex.of(vectors)
        distances = bank.nearest()[1]
        spreads = float(tops.std()) or 1.0, max(float(distances.std()), _LEAST_SPREAD)
        return cls(bank, *spreads, np.sort(distances / spreads[1] - tops / spreads[0]))

    def scores(self, tops: Vector, vectors: Vector) -> Vector:
        """One less a conformal p-value. Rows past the whole reference still keep their order."""
        values = self.bank.nearest(vectors)[1] / self.distance_spread - tops / self.top_spread
        beyond = np.maximum(values - self.reference[-1], 0)
        ranks = self.reference.searchsorted(values) + beyond / (1 + beyond)
        return np.asarray(ranks / (len(self.reference) + 1))


@stored("strangeness")
@dataclass(frozen=True, slots=True)
class KnnOodScorer:
    """Reads the raw logits, so a version's steps and the prior of a request change nothing."""

    by_logits: Scale
    by_features: Scale | None

    @classmethod
    def of(cls, logits: Vector, features: Vector | None) -> "KnnOodScorer":
        centred = _centred(logits)
        tops = centred.max(axis=1).astype(np.float64)
        return cls(Scale.of(tops, centred), None if features is None else Scale.of(tops, features))

    def answer(self, scored: Scored) -> Vector:
        return self.scores(scored.raw, scored.outputs.features)

    def scores(self, logits: Vector, features: Vector | None) -> Vector:
        centred = _centred(logits)
        if features is None or self.by_features is None:
            return self.by_logits.scores(centred.max(axis=1), centred)
        if features.shape[1] != (width := self.by_features.bank.width):
            raise InputError(
                code="wrong_width",
                cause=f"Each row has {features.shape[1]} features, but the rows that this version "
                f"was fitted on had {width}.",
                remedy="Send the same features, or none to score from the logits alone.",
            )
        return self.by_features.scores(centred.max(axis=1), features)


def sketch_signs(width: int) -> Vector:
    """A hash of each column's number: a stored bank must not depend on numpy's generators."""
    mixed = (np.arange(width, dtype=np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.where(mixed >> np.uint64(63), np.float32(1), np.float32(-1))


def _centred(logits: Vector) -> Vector:
    return np.asarray(logits - logits.mean(axis=1, keepdims=True))


def _directions(vectors: Vector) -> Vector:
    """Unit vectors. Wide ones are first folded, with signs, which keeps angles (a count sketch)."""
    rows, width = vectors.shape
    if width > SKETCH_WIDTH:
        signs, folded = sketch_signs(width), np.zeros((rows, SKETCH_WIDTH), np.float32)
        for start in range(0, width, SKETCH_WIDTH):
            block = vectors[:, start : start + SKETCH_WIDTH] * signs[start : start + SKETCH_WIDTH]
            folded[:, : block.shape[1]] += block
        vectors = folded
    lengths = np.sqrt(np.einsum("nd,nd->n", vectors, vectors, dtype=np.float64))
    return np.asarray(vectors / np.maximum(lengths, 1e-30)[:, None].astype(np.float32))


_MOST_NUMBERS = 1 << 23


def fit_ood(evidence: Evidence) -> KnnOodScorer:
    data = replace(evidence.data, intake=evidence.adjuster.intake, steps=())
    width = data.classes + (0 if data.outputs.features is None else data.outputs.features.shape[1])
    batch = data.sample(min(BANK_ROWS, max(_MOST_NUMBERS // width, 200))).whole()
    return KnnOodScorer.of(
        host(batch.logits), None if batch.features is None else host(batch.features)
    )
