"""How bad the mistakes are, by the distance from the true class in the hierarchy."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored
from calibrant.core.adjuster.hierarchy import Distance, Hierarchy, Tree
from calibrant.core.arrays import Array, Vector
from calibrant.core.metrics.classes import LISTED, heaviest_pairs
from calibrant.core.metrics.intervals import Interval, mean_interval, proportion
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
class LcaFigures:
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


def lca_figures(
    hierarchy: Hierarchy | None, adjuster: Adjuster, scores: Scores
) -> LcaFigures | None:
    """From scores that were taken with `lca_measures`."""
    if hierarchy is None:
        return None
    labels, decided, wrong = scores.labels, scores.decided, ~scores.correct
    distances = hierarchy.between(labels, decided)
    expected = scores.more["lca_expected"].astype(np.float64)
    intervals = _intervals(mistakes=distances[wrong], all=distances, expected=expected)
    values, counts = np.unique(distances[wrong].round(6), return_counts=True)
    names = hierarchy.names
    return LcaFigures(
        by=hierarchy.by,
        mistakes=float(distances[wrong].mean()) if wrong.any() else None,
        all=float(distances.mean()),
        expected=float(expected.mean()),
        intervals=intervals,
        top_k=_top_k(hierarchy, labels, scores.more["lca_top_k"]),
        severities=[
            Severity(value, count, count / int(wrong.sum()))
            for value, count in zip(values.tolist(), counts.tolist(), strict=True)
        ],
        levels=_levels(hierarchy, labels, decided),
        worst_classes=_worst_classes(adjuster.classes, labels, wrong, distances),
        worst_pairs=[
            PairSeverity(
                adjuster.classes[pair.true],
                adjuster.decisions[pair.decided],
                names[int(hierarchy.meet(np.array(pair.true), np.array(pair.decided)))],
                pair.rows,
                pair.loss,
                pair.share,
            )
            for pair in heaviest_pairs(labels, decided, distances)
        ],
        nodes=_nodes(hierarchy, hierarchy.meet(labels[wrong], decided[wrong])),
    )


def _intervals(**samples: Vector) -> dict[str, Interval | None]:
    """One value says nothing of the spread."""
    return {
        name: mean_interval(values).within(0, np.inf) if len(values) > 1 else None
        for name, values in samples.items()
    }


def _top_k(hierarchy: Hierarchy, labels: Vector, ranked: Vector) -> LcaTopK:
    distances = hierarchy.between(labels[:, None], ranked)
    means, best = distances.mean(axis=1), distances.min(axis=1)
    missed = means[(ranked != labels[:, None]).all(axis=1)]
    return LcaTopK(
        k=ranked.shape[1],
        mistakes=float(missed.mean()) if len(missed) else None,
        all=float(means.mean()),
        best=float(best.mean()),
        intervals=_intervals(mistakes=missed, all=means, best=best),
    )


def _levels(hierarchy: Hierarchy, labels: Vector, decided: Vector) -> list[LevelAccuracy]:
    is_class, found = decided < len(hierarchy.classes), []
    for depth, level in enumerate(hierarchy.levels[1:], 1):
        hits = proportion(is_class & (level[labels] == level[decided * is_class]))
        found.append(
            LevelAccuracy(depth, len(np.unique(level)), hits.estimate, hits.low, hits.high)
        )
    return found


def _worst_classes(
    classes: tuple[str, ...], labels: Vector, wrong: Vector, distances: Vector
) -> list[ClassSeverity]:
    rows, mistakes, totals = (np.bincount(labels, of) for of in (None, wrong, distances))
    means = totals / np.maximum(rows, 1)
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
