"""The latent hierarchy of Shi et al. (2024): K-means over each class's mean vector."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from calibrant.core.adjuster.hierarchy import (
    MOST_TABLED_CLASSES,
    ROOT,
    Distance,
    Edge,
    Hierarchy,
    build_latent,
    build_tree,
    some,
)
from calibrant.core.adjuster.inputs import Head
from calibrant.core.adjuster.steps import anchored
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData, class_means

_PROJECTED_WIDTH = 256
"""A random projection this wide keeps cosines to about 0.06."""
_RESTARTS = 10
"""scikit-learn's classic `n_init`, for levels small enough to afford it."""


def latent_hierarchy(
    data: LabelledData, classes: Sequence[str], from_features: bool, by: Distance = "depth"
) -> tuple[Hierarchy, list[str]]:
    """2, 4, 8, ... clusters of the classes, and warnings.

    Past `MOST_TABLED_CLASSES` each cluster is split in two instead, so that the levels form a tree.

    Args:
        data: Labelled rows.
        classes: The model's classes, in column order.
        from_features: Whether to cluster each class's mean features, or else its mean logits.
        by: Whether distances count depth or information.

    Example:
        hierarchy, warnings = latent_hierarchy(data, spec.classes, from_features=True)
    """
    rng, nested = np.random.default_rng(0), len(classes) > MOST_TABLED_CLASSES
    present = data.class_sizes > 0
    points = _directions(data, from_features, rng if nested else None)[present]
    clusters = np.tile(np.arange(len(classes)), (int(np.log2(len(classes))), 1))
    members = np.zeros(len(points), np.int64)
    for level, row in enumerate(clusters, 1):
        if nested:
            members = _split_each(points, members, rng, data.check_cancelled)
        else:
            restarts = _RESTARTS if len(points) * 2**level <= 1 << 16 else 1
            members = k_means(points, 2**level, rng, restarts, data.check_cancelled)
        row[present] = np.flatnonzero(present)[members]  # Absent classes keep their own numbers.

    warnings = []
    if absent := [classes[index] for index in np.flatnonzero(~present).tolist()]:
        warnings.append(f"Classes with no rows meet all others only at the root: {some(absent)}.")
    if nested:
        return build_tree(_edges(clusters, classes), classes, by)[0], warnings
    return build_latent(clusters, classes, by), warnings


def _directions(data: LabelledData, from_features: bool, rng: np.random.Generator | None) -> Vector:
    """Each class's mean as a unit vector. Logits are centred, so log-probabilities do as well."""
    if from_features:
        means = class_means(data, "features")
    elif rng is None:
        means = anchored(class_means(data, "logits"), "mean")
    else:  # A random projection keeps the angles, and spares a K x K matrix.
        axes = anchored(rng.standard_normal((_PROJECTED_WIDTH, data.classes), np.float32), "mean")
        means = class_means(data.through(Head(axes, np.zeros(_PROJECTED_WIDTH))), "logits")
    lengths = np.linalg.norm(means.astype(np.float64), axis=1, keepdims=True)
    return np.asarray(means / np.where(lengths > 0, lengths, 1), np.float32)


def k_means(
    points: Vector,
    clusters: int,
    rng: np.random.Generator,
    restarts: int = 1,
    check_cancelled: Callable[[], None] = lambda: None,
) -> Vector:
    """Each point's cluster, numbered below the count of points: the best of `restarts` runs."""
    from scipy.cluster.vq import kmeans, vq

    runs = []
    for _ in range(restarts):
        check_cancelled()
        centres = kmeans(points, _seeds(points, clusters, rng), check_finite=False)[0]
        runs.append(vq(points, centres, check_finite=False))
    return np.asarray(min(runs, key=lambda run: run[1] @ run[1])[0], np.int64)


def _seeds(points: Vector, count: int, rng: np.random.Generator) -> Vector:
    """k-means++. SciPy's recomputes every distance for each seed, which is quadratic in `count`."""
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
    points: Vector, members: Vector, rng: np.random.Generator, check_cancelled: Callable[[], None]
) -> Vector:
    order, halves = np.argsort(members, kind="stable"), np.zeros_like(members)
    for group in np.split(order, np.cumsum(np.bincount(members))[:-1]):
        if len(group) > 1:
            halves[group] = k_means(points[group], 2, rng, check_cancelled=check_cancelled)
    return np.unique(2 * members + halves, return_inverse=True)[1]


def _edges(clusters: Vector, classes: Sequence[str]) -> list[Edge]:
    paths = [[ROOT] * len(classes)]
    paths += [[f"(cluster {level}.{n})" for n in row] for level, row in enumerate(clusters, 1)]
    paths.append(list(classes))
    return [edge for up, down in pairwise(paths) for edge in zip(up, down, strict=True)]
