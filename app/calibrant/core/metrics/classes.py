"""Metrics class by class, for the head, middle and tail, and for the most confused pairs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.data.priors import balanced, row_weights
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.calibration import ece
from calibrant.core.metrics.intervals import mean
from calibrant.core.metrics.scores import Decisions, Scores

GROUPS = ("head", "middle", "tail")

LISTED = 20
"""The length of a report's lists of the worst classes and pairs."""


@dataclass(frozen=True, slots=True)
class ClassMetrics:
    """`count` is from training and `rows` from this dataset. A metric without rows is null."""

    name: str
    count: float | None
    group: str | None
    rows: int
    predicted: int
    recall: float | None
    precision: float | None
    f1: float | None
    log_loss: float | None


@dataclass(frozen=True, slots=True)
class GroupMetrics:
    """The rows of the head, middle or tail classes."""

    classes: int
    rows: int
    accuracy: float
    balanced_accuracy: float
    log_loss: float
    brier: float
    ece: float


@dataclass(frozen=True, slots=True)
class Confusion:
    """`share` is of the true class's rows."""

    true: str
    predicted: str
    rows: int
    share: float


def groups_of(counts: Vector | None) -> Vector | None:
    """Each class's place in `GROUPS`: thirds by training count, keeping equal counts together."""
    if counts is None or np.ptp(counts) == 0:
        return None
    ranked = np.sort(counts)
    rank = (ranked.searchsorted(counts) + ranked.searchsorted(counts, side="right")) / 2
    groups: Vector = 2 - (3 * rank / len(counts)).astype(np.intp)
    groups[counts == ranked[-1]], groups[counts == ranked[0]] = 0, 2
    return groups


def by_class(scores: Scores, decisions: Decisions, spec: ModelSpec) -> list[ClassMetrics]:
    """An out-of-scope row that is answered lowers the precision of the class that it is given."""
    classes = len(spec.classes)
    scaled = decisions.weights / decisions.weights.max()  # Equal weights are then exactly 1.
    weights = scaled[: len(scores.labels)]
    totals, hits, losses = (
        np.bincount(scores.labels, weights * of, classes)
        for of in (1, scores.correct, scores.log_loss)
    )
    counted = (decisions.labels >= 0) | ~decisions.correct
    predicted, flagged = (
        np.bincount(decisions.decided[counted], of, classes)[:classes]
        for of in (None, scaled[counted])
    )
    rows = np.bincount(scores.labels, minlength=classes)
    return class_metrics(spec, rows, predicted, hits, totals, flagged, losses)


def class_metrics(
    spec: ModelSpec,
    rows: Vector,
    predicted: Vector,
    hits: Vector,
    totals: Vector,
    flagged: Vector,
    losses: Vector,
) -> list[ClassMetrics]:
    """From each class's numbers of true and of predicted rows, and then its weighted sums."""
    classes, groups = len(spec.classes), groups_of(spec.counts)
    columns = (
        spec.classes,
        [None] * classes if spec.counts is None else spec.counts.tolist(),
        [None] * classes if groups is None else [GROUPS[group] for group in groups],
        rows.tolist(),
        predicted.tolist(),
        _ratios(hits, totals),
        _ratios(hits, flagged),
        _ratios(2 * hits, totals + flagged),
        _ratios(losses, totals),
    )
    return [ClassMetrics(*entry) for entry in zip(*columns, strict=True)]


def by_group(scores: Scores, spec: ModelSpec) -> dict[str, GroupMetrics | None]:
    """Null for a group without rows, and for all three where counts are missing or all equal."""
    found: dict[str, GroupMetrics | None] = dict.fromkeys(GROUPS)
    if (groups := groups_of(spec.counts)) is None or spec.task == "multilabel":
        return found
    members = groups[scores.labels]
    for group in np.flatnonzero(np.bincount(members)):
        rows = np.flatnonzero(members == group)
        labels, correct = scores.labels[rows], scores.correct[rows]
        given = scores.columns[rows].weights
        weights = row_weights(labels, None, given)
        found[GROUPS[group]] = GroupMetrics(
            classes=int(np.count_nonzero(groups == group)),
            rows=len(labels),
            accuracy=mean(correct, weights),
            balanced_accuracy=mean(correct, row_weights(labels, balanced(len(groups)), given)),
            log_loss=mean(scores.log_loss[rows], weights),
            brier=mean(scores.brier[rows], weights),
            ece=ece(scores.confidence[rows], correct, weights),
        )
    return found


def most_confused(scores: Scores, classes: tuple[str, ...]) -> list[Confusion]:
    """The commonest mistakes, by weight."""
    wrong = ~scores.correct & (scores.decided < len(classes))
    weights = np.ones(len(wrong)) if scores.columns.weights is None else scores.columns.weights
    codes = scores.labels[wrong].astype(np.int64) * len(classes) + scores.decided[wrong]
    pairs, members, rows = np.unique(codes, return_inverse=True, return_counts=True)
    (true, predicted), totals = np.divmod(pairs, len(classes)), np.bincount(members, weights[wrong])
    shares = totals / np.bincount(scores.labels, weights)[true]
    return [
        Confusion(classes[true[at]], classes[predicted[at]], int(rows[at]), float(shares[at]))
        for at in np.lexsort((-shares, -totals))[:LISTED]
    ]


def _ratios(parts: Vector, wholes: Vector) -> list[float | None]:
    pairs = zip(parts.tolist(), wholes.tolist(), strict=True)
    return [part / whole if whole else None for part, whole in pairs]


class Pair(NamedTuple):
    """Its `rows` lose `loss` on average, and together `share` of the total."""

    true: int
    decided: int
    rows: int
    loss: float
    share: float


def heaviest_pairs(scores: Scores, losses: Vector) -> list[Pair]:
    """The pairs of true class and decision that account for most of the `losses`."""
    losing, width = losses > 0, scores.decided.max() + 1
    codes = scores.labels[losing].astype(np.int64) * width + scores.decided[losing]
    pairs, members, counts = np.unique(codes, return_inverse=True, return_counts=True)
    weights = scores.weights()[losing]
    totals, lost = np.bincount(members, weights), np.bincount(members, weights * losses[losing])
    order = np.argsort(-lost, kind="stable")[:LISTED]
    columns = *np.divmod(pairs, width), counts, lost / totals, lost / lost.sum()
    return list(map(Pair._make, zip(*(column[order].tolist() for column in columns), strict=True)))
