"""The latent hierarchy of Shi et al. (2024): K-means over each class's mean vector."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from calibrant.core.arrays import Vector, host
from calibrant.core.labelled import Labelled
from calibrant.core.parts.affine import anchored
from calibrant.core.parts.hierarchy import MOST_LATENT_CLASSES, ROOT, Distance, Hierarchy
from calibrant.core.taxonomy import Edge, build_latent, build_tree, some

_PROJECTED_WIDTH = 256
_ITERATIONS = 50
_RESTARTS = 10


def latent_hierarchy(
    data: Labelled, classes: Sequence[str], from_features: bool, by: Distance = "depth"
) -> tuple[Hierarchy, list[str]]:
    """2, 4, 8, ... clusters of the classes, and warnings.

    Past `MOST_LATENT_CLASSES` each cluster is split in two instead, so that the levels form a tree.
    """
    rng, nested = np.random.default_rng(0), len(classes) > MOST_LATENT_CLASSES
    present = data.class_sizes > 0
    points = _directions(data, from_features, rng if nested else None)[present]
    clusters = np.tile(np.arange(len(classes)), (int(np.log2(len(classes))), 1))
    members = np.zeros(len(points), np.int64)
    for level, row in enumerate(clusters, 1):
        if nested:
            members = _split_each(points, members, rng, data.tick)
        else:
            restarts = _RESTARTS if len(points) * 2**level <= 1 << 16 else 1
            members = k_means(points, 2**level, rng, restarts, data.tick)
        row[present] = np.flatnonzero(present)[members]  # Absent classes keep their own numbers.

    warnings = []
    if absent := [classes[index] for index in np.flatnonzero(~present)]:
        warnings.append(f"Classes with no rows meet all others only at the root: {some(absent)}.")
    if nested:
        return build_tree(_edges(clusters, classes), classes, by)[0], warnings
    return build_latent(clusters, classes, by), warnings


def _directions(data: Labelled, from_features: bool, rng: np.random.Generator | None) -> Vector:
    """Each class's mean as a unit vector; given `rng`, randomly projected to fewer dimensions."""
    if from_features:
        chunks = ((rows, outputs.features) for rows, outputs in data.chunks())
    else:  # Centred, so that log-probabilities give what their logits would.
        chunks = ((batch.rows, anchored(batch.logits, "mean")) for batch in data.batches())
    width = data.outputs.arrays["features"].shape[1] if from_features else data.classes
    projection = None
    if rng is not None and width > _PROJECTED_WIDTH:
        projection = rng.standard_normal((width, _PROJECTED_WIDTH), np.float32)
    sums = np.zeros((data.classes, width if projection is None else _PROJECTED_WIDTH))
    for rows, values in chunks:
        vectors = host(values) if projection is None else host(values) @ projection
        seen = np.unique(data.labels[rows])
        sums[seen] += (seen[:, None] == data.labels[rows]).astype(np.float32) @ vectors
    lengths = np.linalg.norm(sums, axis=1, keepdims=True)
    return np.asarray(sums / np.where(lengths > 0, lengths, 1), np.float32)


def k_means(
    points: Vector,
    clusters: int,
    rng: np.random.Generator,
    restarts: int = 1,
    tick: Callable[[], None] = lambda: None,
) -> Vector:
    """Each point's cluster, numbered below the count of points: Lloyd's steps from k-means++."""
    best, tightest = np.zeros(len(points), np.int64), -np.inf
    for _ in range(restarts):
        centres, members = _seeds(points, clusters, rng), None
        for _ in range(_ITERATIONS):
            tick()
            closeness = points @ centres.T - (centres**2).sum(axis=1) / 2
            previous, members = members, closeness.argmax(axis=1)
            if previous is not None and (previous == members).all():
                break
            belongs = (np.unique(members)[:, None] == members).astype(np.float32)
            centres = belongs @ points / belongs.sum(axis=1, keepdims=True)
        if (tightness := closeness.max(axis=1).sum()) > tightest:
            best, tightest = closeness.argmax(axis=1), tightness
    return best


def _seeds(points: Vector, count: int, rng: np.random.Generator) -> Vector:
    squares = (points**2).sum(axis=1)
    chosen, gaps = [int(rng.integers(len(points)))], np.full(len(points), np.inf)
    while len(chosen) < min(count, len(points)):
        gaps = np.minimum(gaps, squares + squares[chosen[-1]] - 2 * (points @ points[chosen[-1]]))
        gaps[gaps < 1e-6] = 0
        if not gaps.any():
            break
        chosen.append(int(rng.choice(len(points), p=gaps / gaps.sum())))
    return points[chosen]


def _split_each(
    points: Vector, members: Vector, rng: np.random.Generator, tick: Callable[[], None]
) -> Vector:
    order, halves = np.argsort(members, kind="stable"), np.zeros_like(members)
    for group in np.split(order, np.cumsum(np.bincount(members))[:-1]):
        if len(group) > 1:
            halves[group] = k_means(points[group], 2, rng, tick=tick)
    return np.unique(2 * members + halves, return_inverse=True)[1]


def _edges(clusters: Vector, classes: Sequence[str]) -> list[Edge]:
    paths = [[ROOT] * len(classes)]
    paths += [[f"(cluster {level}.{n})" for n in row] for level, row in enumerate(clusters, 1)]
    paths.append(list(classes))
    return [edge for up, down in pairwise(paths) for edge in zip(up, down, strict=True)]
