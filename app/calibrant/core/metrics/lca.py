"""How bad the mistakes are, by the distance from the true class in the hierarchy."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored
from calibrant.core.adjuster.hierarchy import Distance, Hierarchy, Tree
from calibrant.core.arrays import Array, Vector
from calibrant.core.metrics.classes import LISTED, heaviest_pairs
from calibrant.core.metrics.intervals import Interval, mean, mean_interval, proportion, ratio
from calibrant.core.metrics.scores import Measure, Scores
from calibrant.core.predict import ranked_decisions

_MOST_NODES = 100


@dataclass(frozen=True, slots=True)
class LcaTopK:
    """The mean distance of a row's `k` best decisions, over rows where none is right and over all.

    `best` is the distance of the nearest of them, over all rows.
    """

    k: int
    mistakes: float | None
    all: float
    best: float
    intervals: dict[str, Interval | None]


@dataclass(frozen=True, slots=True)
class Severity:
    """`share` is of the mistakes."""

    distance: float
    count: int
    share: float


@dataclass(frozen=True, slots=True)
class LevelAccuracy:
    """How often the decision is in the true class's group, of the `groups` at this depth."""

    depth: int
    groups: int
    accuracy: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class ClassSeverity:
    """`distance` is the mean over all the class's rows."""

    name: str
    rows: int
    mistakes: int
    distance: float


@dataclass(frozen=True, slots=True)
class PairSeverity:
    """`distance` is that of one such mistake; `share` is of the distance of all mistakes."""

    true: str
    predicted: str
    ancestor: str
    count: int
    distance: float
    share: float


@dataclass(frozen=True, slots=True)
class NodeMistakes:
    """The mistakes whose true and predicted classes meet at this node."""

    name: str
    parent: str | None
    classes: int
    mistakes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class LcaMetrics:
    """The mean distance over `mistakes` (null without any), over `all` rows, and `expected`."""

    by: Distance
    mistakes: float | None
    all: float
    expected: float
    intervals: dict[str, Interval | None]
    top_k: LcaTopK
    severities: list[Severity]
    levels: list[LevelAccuracy]
    worst_classes: list[ClassSeverity]
    worst_pairs: list[PairSeverity]
    nodes: list[NodeMistakes]


def lca_measures(hierarchy: Hierarchy | None, top_k: int) -> dict[str, Measure]:
    if hierarchy is None:
        return {}

    def expected(scored: Scored, labels: Array) -> Array:
        return hierarchy.expected_from(labels, scored.probabilities)

    def best(scored: Scored, _: Array) -> Array:
        return ranked_decisions(scored, min(top_k, len(scored.adjuster.decisions)))

    return {"lca_expected": expected, "lca_top_k": best}


def lca_metrics(
    hierarchy: Hierarchy | None, adjuster: Adjuster, scores: Scores
) -> LcaMetrics | None:
    """From scores that were taken with `lca_measures`."""
    if hierarchy is None:
        return None
    labels, decided, wrong = scores.labels, scores.decided, ~scores.correct
    distances = hierarchy.between(labels, decided)
    expected = scores.more["lca_expected"].astype(np.float64)
    weights = scores.weights()
    values, members, counts = np.unique(
        distances[wrong].round(6), return_inverse=True, return_counts=True
    )
    shares = np.bincount(members, weights[wrong]) / weights[wrong].sum()
    names = hierarchy.names
    return LcaMetrics(
        by=hierarchy.by,
        mistakes=mean(distances[wrong], weights[wrong]) if wrong.any() else None,
        all=mean(distances, weights),
        expected=mean(expected, weights),
        intervals={
            "mistakes": _interval(distances[wrong], weights[wrong]),
            "all": _interval(distances, weights),
            "expected": _interval(expected, weights),
        },
        top_k=_top_k(hierarchy, labels, scores.more["lca_top_k"], weights),
        severities=list(map(Severity, values.tolist(), counts.tolist(), shares.tolist())),
        levels=_levels(hierarchy, labels, decided, weights),
        worst_classes=_worst_classes(adjuster.classes, scores, distances),
        worst_pairs=[
            PairSeverity(
                adjuster.classes[pair.true],
                adjuster.decisions[pair.decided],
                names[int(hierarchy.meet(np.array(pair.true), np.array(pair.decided)))],
                pair.rows,
                pair.loss,
                pair.share,
            )
            for pair in heaviest_pairs(scores, distances)
        ],
        nodes=_nodes(hierarchy, hierarchy.meet(labels[wrong], decided[wrong])),
    )


def _interval(distances: Vector, weights: Vector) -> Interval | None:
    """None for a single row, which says nothing of the spread."""
    return mean_interval(distances, weights).within(0, np.inf) if len(distances) > 1 else None


def _top_k(hierarchy: Hierarchy, labels: Vector, ranked: Vector, weights: Vector) -> LcaTopK:
    distances = hierarchy.between(labels[:, None], ranked)
    means, best = distances.mean(axis=1), distances.min(axis=1)
    missed = (ranked != labels[:, None]).all(axis=1)
    return LcaTopK(
        k=ranked.shape[1],
        mistakes=mean(means[missed], weights[missed]) if missed.any() else None,
        all=mean(means, weights),
        best=mean(best, weights),
        intervals={
            "mistakes": _interval(means[missed], weights[missed]),
            "all": _interval(means, weights),
            "best": _interval(best, weights),
        },
    )


def _levels(
    hierarchy: Hierarchy, labels: Vector, decided: Vector, weights: Vector
) -> list[LevelAccuracy]:
    is_class, found = decided < len(hierarchy.classes), []
    for depth, level in enumerate(hierarchy.levels[1:], 1):
        hits = proportion(is_class & (level[labels] == level[decided * is_class]), weights)
        found.append(
            LevelAccuracy(depth, len(np.unique(level)), hits.estimate, hits.low, hits.high)
        )
    return found


def _worst_classes(
    classes: tuple[str, ...], scores: Scores, distances: Vector
) -> list[ClassSeverity]:
    labels, weights = scores.labels, scores.weights()
    rows, mistakes, totals = (
        np.bincount(labels, of) for of in (None, ~scores.correct, weights * distances)
    )
    means = ratio(totals, np.bincount(labels, weights))
    return [
        ClassSeverity(classes[at], int(rows[at]), int(mistakes[at]), float(means[at]))
        for at in np.lexsort((-totals, -means))[:LISTED]
        if mistakes[at]
    ]


def _nodes(hierarchy: Hierarchy, met: Vector) -> list[NodeMistakes]:
    """The groups where most mistakes meet, and all above them, parents first."""
    mistakes = np.bincount(met, minlength=hierarchy.groups)
    if isinstance(hierarchy, Tree):
        parents = hierarchy.parents
    else:  # Clusters need not nest, so each hangs from the one that holds its last member.
        parents = np.zeros(len(hierarchy.names), np.intp)
        parents[hierarchy.levels[1:]] = hierarchy.levels[:-1]
    shown = np.argsort(-mistakes, kind="stable")[: min(_MOST_NODES, np.count_nonzero(mistakes))]
    for _ in hierarchy.levels:
        shown = np.union1d(shown, parents[shown])
    names, sizes = hierarchy.names, hierarchy.sizes
    return [
        NodeMistakes(names[n], names[parents[n]] if n else None, int(sizes[n]), int(mistakes[n]))
        for n in shown
    ]
