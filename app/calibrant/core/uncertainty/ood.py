"""Out-of-distribution (OOD) scores: the share of reference rows that look more typical than a row.

The score adds two signals: a low top logit (Hendrycks et al., arXiv 1911.11132), and the cosine
distance to the reference (Sun et al., arXiv 2204.06507). The reference is kept as k-means
centroids and quantiles, so that a version holds none of the rows that it was fitted on.
"""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored
from calibrant.core.adjuster.base import lazy, stored
from calibrant.core.arrays import Vector, host, row_max, row_mean, row_slices
from calibrant.core.data.dataset import LabelledData
from calibrant.errors import InputError

REFERENCE_ROWS = 3000
ROWS_A_CENTROID = 8
"""The fewest distinct rows behind a centroid. With 8, AUROC on clinc-lt is within 0.002 of that
from the rows themselves. More rows merge classes that have few."""
SKETCH_WIDTH = 256
_HELD_OUT = 5
"""One reference row in this many is kept out of the clustering, to show how far new rows lie."""
_LEAST_SPREAD = 0.02
"""With two or three classes all distances are tiny, and must not be scaled up to a logit's size."""
_MOST_NUMBERS = 1 << 23
"""The reference sample is cut to 32 MB."""


@stored("direction_bank")
@dataclass(frozen=True)
class NeighborIndex:
    """Unit vectors to search by cosine, made from logits or features of `width` numbers."""

    width: int
    directions: Vector
    are_rows: bool = True
    """Whether each direction is a single row's, as in 0.1.0, rather than a centroid."""

    @classmethod
    def of(cls, vectors: Vector) -> "NeighborIndex":
        """An index of the rows themselves. Never store one in a version."""
        return cls(vectors.shape[1], _directions(vectors).astype(np.float16))

    @property
    def rank(self) -> int:
        """Which neighbour a distance is to. Among rows the third, since they hold near-copies."""
        return max(min(3, len(self.directions) - 1), 1) if self.are_rows else 1

    @lazy
    def _columns(self) -> Vector:
        return np.ascontiguousarray(_directions(self.directions.astype(np.float32)).T)

    def nearest(self, vectors: Vector | None = None) -> tuple[Vector, Vector]:
        """Each vector's nearest direction, and its distance to the `rank`-th nearest.

        With no vectors, the same for each direction among the others.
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
class OodReference:
    """Centroids, the spreads that weigh the two signals, and rising quantiles of their sum."""

    bank: NeighborIndex
    top_spread: float
    distance_spread: float
    reference: Vector

    @classmethod
    def of(cls, tops: Vector, vectors: Vector) -> "OodReference":
        bank, distances = _summarised(vectors)
        spreads = float(tops.std()) or 1.0, max(float(distances.std()), _LEAST_SPREAD)
        values = np.sort(distances / spreads[1] - tops / spreads[0])
        if len(values) < ROWS_A_CENTROID:
            return cls(bank, *spreads, values.mean(keepdims=True))
        # Means of overlapping runs, each centred on its quantile.
        runs = np.lib.stride_tricks.sliding_window_view(values, ROWS_A_CENTROID)
        return cls(bank, *spreads, runs[:: ROWS_A_CENTROID // 2].mean(axis=1))

    def scores(self, tops: Vector, vectors: Vector) -> Vector:
        """One less a conformal p-value. Rows past the whole reference still keep their order."""
        values = self.bank.nearest(vectors)[1] / self.distance_spread - tops / self.top_spread
        beyond = np.maximum(values - self.reference[-1], 0)
        ranks = self.reference.searchsorted(values) + beyond / (1 + beyond)
        return np.asarray(ranks / (len(self.reference) + 1))


@stored("strangeness")
@dataclass(frozen=True, slots=True)
class KnnOodScorer:
    """Scores rows from 0 to 1, by their features if it has a reference for them, else by logits.

    It reads the raw logits, so a version's steps and the prior of a request change nothing.

    Example:
        unusual = KnnOodScorer.of(logits, features).scores(new_logits, new_features) > 0.95
    """

    by_logits: OodReference
    by_features: OodReference | None

    @classmethod
    def of(cls, logits: Vector, features: Vector | None) -> "KnnOodScorer":
        centred, tops = _centred(logits)
        tops = tops.astype(np.float64)
        by_features = None if features is None else OodReference.of(tops, features)
        return cls(OodReference.of(tops, centred), by_features)

    def answer(self, scored: Scored) -> Vector:
        return self.scores(scored.raw, scored.outputs.features)

    def scores(self, logits: Vector, features: Vector | None) -> Vector:
        centred, tops = _centred(logits)
        if features is None or self.by_features is None:
            return self.by_logits.scores(tops, centred)
        if features.shape[1] != (width := self.by_features.bank.width):
            raise InputError(
                code="wrong_width",
                cause=f"Each row has {features.shape[1]} features, but the rows that this version "
                f"was fitted on had {width}.",
                remedy="Send the same features, or none to score from the logits alone.",
            )
        return self.by_features.scores(tops, features)


def fit_ood(adjuster: Adjuster, data: LabelledData) -> KnnOodScorer:
    """A scorer whose reference is a sample of `data`, read as `adjuster` reads it."""
    data = replace(data, intake=adjuster.intake, steps=())
    width = data.classes + (0 if data.outputs.features is None else data.outputs.features.shape[1])
    batch = data.sample(min(REFERENCE_ROWS, max(_MOST_NUMBERS // width, 200))).whole()
    return KnnOodScorer.of(
        host(batch.logits), None if batch.features is None else host(batch.features)
    )


def without_rows(adjuster: Adjuster) -> Adjuster:
    """`adjuster`, less its `ood_scores` if they rest on single rows, as 0.1.0's do."""
    scorer = adjuster.extras.get("ood_scores")
    if not (isinstance(scorer, KnnOodScorer) and scorer.by_logits.bank.are_rows):
        return adjuster
    return replace(adjuster, extras={k: v for k, v in adjuster.extras.items() if v is not scorer})


def _summarised(vectors: Vector) -> tuple[NeighborIndex, Vector]:
    """Centroids of the vectors' directions, and how far from them each would lie as a new row."""
    width, points = vectors.shape[1], _directions(vectors)
    halves = np.ascontiguousarray(points, np.float16)
    _, first = np.unique(halves.view(f"V{halves[0].nbytes}"), return_index=True)
    if len(first) < 2 * ROWS_A_CENTROID:  # Too few to hide in, as two classes' logits always are.
        return NeighborIndex(width, np.zeros_like(halves[:1]), False), np.full(len(points), 2**0.5)

    first = np.random.default_rng(0).permutation(first)
    held, clustered = np.split(first, [len(first) // _HELD_OUT])
    members = _clusters(points[clustered])
    sums = np.zeros((members.max() + 1, points.shape[1]), np.float32)
    np.add.at(sums, members, points[clustered])
    nearest, distances = NeighborIndex(width, sums, False).nearest(points)
    # A row lies nearer to a centroid that it helped to make. Keep the order of those rows'
    # distances, and take their sizes from the held-out rows.
    own = np.setdiff1d(np.arange(len(points)), held)
    own = own[np.argsort(distances[own])]
    distances[own] = np.quantile(distances[held], (np.arange(len(own)) + 0.5) / len(own))

    np.add.at(sums, nearest[held], points[held])
    return NeighborIndex(width, _directions(sums).astype(np.float16), False), distances


def _clusters(points: Vector) -> Vector:
    """Each shuffled point's k-means cluster, after the smallest are dropped until none is small."""
    from scipy.cluster.vq import kmeans, vq

    seeds = points[: len(points) // (ROWS_A_CENTROID - 2)]
    centroids = kmeans(points, seeds, thresh=0.01, check_finite=False)[0]
    members: Vector = vq(points, centroids, check_finite=False)[0]
    while True:
        sizes = np.bincount(members, minlength=len(centroids))
        if not (small := np.count_nonzero(sizes < ROWS_A_CENTROID)):
            return members
        kept = np.sort(np.argsort(sizes, kind="stable")[small // 3 + 1 :])
        centroids, moved = centroids[kept], ~np.isin(members, kept)
        members = np.searchsorted(kept, members)
        if moved.any():
            members[moved] = vq(points[moved], centroids, check_finite=False)[0]


def sketch_signs(width: int) -> Vector:
    """A hash of each column's number: a stored index must not depend on numpy's generators."""
    mixed = (np.arange(width, dtype=np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.where(mixed >> np.uint64(63), np.float32(1), np.float32(-1))


def _centred(logits: Vector) -> tuple[Vector, Vector]:
    """The logits less each row's mean, and each row's largest of those."""
    centred = logits - row_mean(logits)
    return centred, row_max(centred)[:, 0]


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
