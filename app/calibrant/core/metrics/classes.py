"""Figures class by class, for the head, middle and tail, and for the most confused pairs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.data.priors import balanced, row_weights
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.calibration import ece
from calibrant.core.metrics.intervals import mean
from calibrant.core.metrics.scores import Scores

GROUPS = ("head", "middle", "tail")

_MOST_PAIRS = 20


@dataclass(frozen=True, slots=True)
class ClassFigures:
    """`count` is from training and `rows` from this dataset. A figure without rows is null."""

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
class GroupFigures:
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


def by_class(scores: Scores, spec: ModelSpec) -> list[ClassFigures]:
    classes, groups = len(spec.classes), groups_of(spec.counts)
    rows, hits, losses = (
        np.bincount(scores.labels, of, classes) for of in (None, scores.correct, scores.log_loss)
    )
    predicted = np.bincount(scores.decided, minlength=classes)[:classes]
    columns = (
        spec.classes,
        [None] * classes if spec.counts is None else spec.counts.tolist(),
        [None] * classes if groups is None else [GROUPS[group] for group in groups],
        rows.tolist(),
        predicted.tolist(),
        _ratios(hits, rows),
        _ratios(hits, predicted),
        _ratios(2 * hits, rows + predicted),
        _ratios(losses, rows),
    )
    return [ClassFigures(*entry) for entry in zip(*columns, strict=True)]


def by_group(scores: Scores, spec: ModelSpec) -> dict[str, GroupFigures | None]:
    """Null for a group without rows, and for all three where counts are missing or all equal."""
    found: dict[str, GroupFigures | None] = dict.fromkeys(GROUPS)
    if (groups := groups_of(spec.counts)) is None:
        return found
    for group in np.unique(groups[scores.labels]):
        rows = groups[scores.labels] == group
        labels, correct = scores.labels[rows], scores.correct[rows]
        found[GROUPS[group]] = GroupFigures(
            classes=int(np.count_nonzero(groups == group)),
            rows=len(labels),
            accuracy=float(correct.mean()),
            balanced_accuracy=mean(correct, row_weights(labels, balanced(len(groups)))),
            log_loss=float(scores.log_loss[rows].mean()),
            brier=float(scores.brier[rows].mean()),
            ece=ece(scores.confidence[rows], correct, row_weights(labels, None)),
        )
    return found


def most_confused(scores: Scores, classes: tuple[str, ...]) -> list[Confusion]:
    wrong = ~scores.correct & (scores.decided < len(classes))
    codes = scores.labels[wrong].astype(np.int64) * len(classes) + scores.decided[wrong]
    pairs, rows = np.unique(codes, return_counts=True)
    true, predicted = np.divmod(pairs, len(classes))
    shares = rows / np.bincount(scores.labels)[true]
    return [
        Confusion(classes[true[at]], classes[predicted[at]], int(rows[at]), float(shares[at]))
        for at in np.lexsort((-shares, -rows))[:_MOST_PAIRS]
    ]


def _ratios(parts: Vector, wholes: Vector) -> list[float | None]:
    pairs = zip(parts.tolist(), wholes.tolist(), strict=True)
    return [part / whole if whole else None for part, whole in pairs]


LISTED = 20


class Pair(NamedTuple):
    """Each of its `rows` loses `loss`; together they lose `share` of the total."""

    true: int
    decided: int
    rows: int
    loss: float
    share: float


def heaviest_pairs(labels: Vector, decided: Vector, losses: Vector) -> list[Pair]:
    losing = np.flatnonzero(losses > 0)
    codes = labels[losing].astype(np.int64) * (decided.max() + 1) + decided[losing]
    _, first, counts = np.unique(codes, return_index=True, return_counts=True)
    rows = losing[first]
    shares = counts * losses[rows] / losses.sum()
    order = np.argsort(-shares, kind="stable")[:LISTED]
    columns = labels[rows], decided[rows], counts, losses[rows], shares
    return list(map(Pair._make, zip(*(column[order].tolist() for column in columns), strict=True)))
