"""Realised metrics from labels that arrive for only some rows, which may not be a fair sample.

A tree splits the rows by decision, confidence and amount wherever the share that is labelled
clearly differs. With no split, the labels are fair. Otherwise each leaf's labels are weighted to
its share of all rows (inverse propensity weighting), and a leaf without labels withholds the
metrics that depend on it.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import Literal, TypeAlias

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.data.priors import effective_size
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.intervals import (
    Interval,
    mean,
    mean_interval,
    proportion,
)
from calibrant.core.outputs import UNLABELLED

LabelSample: TypeAlias = Literal["fair", "weighted", "unfair"]

MIN_LABELS = 20
"""With fewer, the interval spans some 40 points and an unfair sample can pass the test."""
_MIN_LEAF_LABELS = 5
_MAX_UNCOVERED = 0.02
"""The share of rows that may lie in leaves without labels. Intervals are widened by it."""
_SIGNIFICANCE = 0.01
_THRESHOLDS_TRIED = 100
"""What the search for a threshold counts for in the Bonferroni correction."""
_MAX_LEAVES = 200


@dataclass(frozen=True, slots=True)
class ServedRows:
    """A weighted sample of what was served, with the labels that have arrived."""

    decided: Vector
    """The decision. For a multi-label model, the rarest tag that was given."""
    confidences: Vector
    weights: Vector
    labels: Vector
    """As in a dataset, with `UNLABELLED` where none has arrived."""
    amounts: Vector | None = None
    flags: Vector | None = None
    """The tags that a multi-label model gave."""

    def __getitem__(self, rows: Vector) -> "ServedRows":
        arrays = (getattr(self, each.name) for each in fields(self))
        return ServedRows(*(None if array is None else array[rows] for array in arrays))  # type: ignore[arg-type]

    @property
    def labelled(self) -> Vector:
        return is_labelled(self.labels)

    @property
    def correct(self) -> Vector:
        if self.flags is None:
            return np.asarray(self.labels == self.decided)
        return np.asarray(((self.labels == self.flags) | (self.labels == UNLABELLED)).all(axis=1))


@dataclass(frozen=True, slots=True)
class LabelWeights:
    weights: Vector
    """How many served rows each labelled row stands for; 0 for the others."""
    covered: Vector
    """Whether enough rows like this one are labelled."""
    sample: LabelSample
    reason: str | None
    """Why the sample is unfair."""


@dataclass(frozen=True, slots=True)
class Realised:
    """Metrics of all served rows, with 95% intervals. Those that labels cannot give are null."""

    labelled_rows: int = 0
    label_sample: LabelSample | None = None
    withheld: str | None = None
    """Why there is no accuracy, although there are labels."""
    target_class: str | None = None
    accuracy: Interval | None = None
    precision: Interval | None = None
    recall: Interval | None = None
    cost: Interval | None = None


def is_labelled(labels: Vector) -> Vector:
    """Whether each row has a label, or one for any of its tags."""
    known = labels != UNLABELLED
    return np.asarray(known if known.ndim == 1 else known.any(axis=1))


def realised_metrics(rows: ServedRows, spec: ModelSpec, target: int | None = None) -> Realised:
    """Accuracy, precision, recall and cost of the traffic that `rows` stand for.

    Args:
        rows: Labelled and unlabelled rows.
        spec: The model, for its costs.
        target: The class whose precision and recall are wanted. Tags are micro-averaged instead.

    Example:
        >>> realised_metrics(ServedRows(decided, confidences, weights, labels), spec, 1).recall
    """
    known = rows.labelled
    if not known.any():
        return Realised()
    found = label_weights(rows)
    accuracy = None if found.reason else _rate(rows.correct, rows, found, MIN_LABELS)
    too_few = f"The labels are too few: it takes {MIN_LABELS}, drawn evenly from what was served."
    result = Realised(
        labelled_rows=int(known.sum()),
        label_sample=found.sample,
        withheld=None if accuracy else found.reason or too_few,
        target_class=None if target is None else spec.classes[target],
        accuracy=accuracy,
    )
    if rows.flags is not None:
        return _with_tag_metrics(result, rows, found.weights) if accuracy else result
    if target is not None:
        flagged = rows.decided == target
        precision, missed = (_class_share(rows[part], target) for part in (flagged, ~flagged))
        odds = rows.weights[~flagged].sum() / max(rows.weights[flagged].sum(), 1e-300)
        if accuracy and missed and missed.estimate > 0 and not flagged.any():
            result = replace(result, recall=Interval(0.0, 0.0, 0.0))
        elif accuracy and precision and missed:
            result = replace(result, recall=_recall(precision, missed, float(odds)))
        result = replace(result, precision=precision)
    return replace(result, cost=_cost(rows, found.weights, spec) if accuracy else None)


def label_weights(rows: ServedRows) -> LabelWeights:
    """Test whether the labelled rows are a fair sample, and weight them if they are not."""
    known, weights = rows.labelled, np.zeros(len(rows.weights))
    covered, leaves = np.ones(len(known), bool), _leaves(rows)
    for leaf in leaves:
        used = leaf[known[leaf]]
        share = rows.weights[used].sum() / rows.weights[leaf].sum()
        weights[used] = rows.weights[used] / max(share, 1e-300)
        covered[leaf] = len(leaves) == 1 or len(used) >= _MIN_LEAF_LABELS or share >= 0.5

    if (uncovered := mean(~covered, rows.weights)) > _MAX_UNCOVERED:
        cause = (
            f"{uncovered:.0%} of the rows have decisions or scores that are almost never labelled"
        )
    elif _only_mistakes(rows):
        cause = "they seem to arrive only where the decision was wrong"
    else:
        return LabelWeights(weights, covered, "fair" if len(leaves) == 1 else "weighted", None)
    reason = (
        f"The late labels are not a fair sample of what was served: {cause}. "
        "Label a random share of all rows too. For the metrics alone, make a label request."
    )
    return LabelWeights(weights, covered, "unfair", reason)


def _rate(hits: Vector, rows: ServedRows, found: LabelWeights, least: int) -> Interval | None:
    """None unless the labels are as good as `least` drawn at random, or cover half of the rows."""
    known, weights = rows.labelled, found.weights[rows.labelled]
    if effective_size(weights) < least - 1e-6 and mean(known, rows.weights) < 0.5:
        return None
    share, uncovered = proportion(hits[known], weights), mean(~found.covered, rows.weights)
    return Interval(share.estimate, share.low - uncovered, share.high + uncovered).within(0, 1)


def _class_share(rows: ServedRows, target: int) -> Interval | None:
    """Labels that are unfair to all rows may be fair to some, as reviews are to alerts."""
    if not rows.labelled.any():
        return None
    found = label_weights(rows)
    if mean(~found.covered, rows.weights) > _MAX_UNCOVERED:
        return None
    return _rate(rows.labels == target, rows, found, MIN_LABELS // 2)


def _leaves(rows: ServedRows) -> list[Vector]:
    """Row numbers, in groups within which labelled and unlabelled rows look alike."""
    leaves: list[Vector] = []
    known, nodes = rows.labelled, [np.arange(len(rows.weights))]
    amounts = [] if rows.amounts is None else [np.nan_to_num(rows.amounts, nan=-1)]
    while nodes:
        node = nodes.pop()
        numbers = [each[node] for each in (rows.confidences, *amounts)]
        left = _split(rows.decided[node], numbers, rows.weights[node], known[node])
        if left is None or len(leaves) + len(nodes) >= _MAX_LEAVES:
            leaves.append(node)
        else:
            nodes += [node[left], node[~left]]
    return leaves


def _split(decided: Vector, numbers: list[Vector], weights: Vector, known: Vector) -> Vector | None:
    """One side of the split that best tells labelled rows from the rest, if it is significant."""
    if known.all() or not known.any():
        return None
    sides = [
        weights * side * effective_size(weights[side]) / weights[side].sum()
        for side in (known, ~known)
    ]
    totals = [float(side.sum()) for side in sides]
    by_decision = _log_likelihood_ratios([np.bincount(decided, side) for side in sides], totals)
    best, left = by_decision.max(), decided == by_decision.argmax()
    for values in numbers:
        distinct, ranks = np.unique(values, return_inverse=True)
        below = [np.bincount(ranks, side).cumsum() for side in sides]
        if (ratios := _log_likelihood_ratios(below, totals)).max() > best:
            best, left = ratios.max(), values <= distinct[ratios.argmax()]
    tried = len(by_decision) + _THRESHOLDS_TRIED * len(numbers)
    return left if best > math.log(tried / _SIGNIFICANCE) else None


def _log_likelihood_ratios(left: list[Vector], totals: list[float]) -> Vector:
    """Half the G statistic of each 2 × 2 table: labelled or not, and left of the split or not."""
    share, ratios = (left[0] + left[1]) / sum(totals), np.zeros(len(left[0]))
    for counts, total in zip(left, totals, strict=True):
        for seen, expected in ((counts, total * share), (total - counts, total * (1 - share))):
            ratios += seen * np.log(np.maximum(seen, 1e-9) / np.maximum(expected, 1e-9))
    return ratios


def _only_mistakes(rows: ServedRows) -> bool:
    """Complaints and chargebacks: the usual decision is seldom labelled, and then as wrong."""
    usual = rows.decided == np.bincount(rows.decided, rows.weights).argmax()
    used = usual & rows.labelled
    if used.sum() < _MIN_LEAF_LABELS or rows.weights[used].sum() > rows.weights[usual].sum() / 2:
        return False
    right = proportion(rows.correct[used], rows.weights[used])
    return right.estimate < 0.1 and right.high < mean(rows.confidences[usual], rows.weights[usual])


def _recall(precision: Interval, missed: Interval, odds: float) -> Interval | None:
    """From the share of positives among flagged rows, and among the `odds` times as many others.

    The two come from different rows, so their effects on each end add in squares.
    """

    def recall(hits: float, misses: float) -> float:
        return hits / (hits + odds * misses + 1e-300)

    hits, misses = precision.estimate, missed.estimate
    if hits + misses == 0:
        return None
    middle = recall(hits, misses)
    below, above = (
        math.hypot(recall(other_hits, misses) - middle, recall(hits, other_misses) - middle)
        for other_hits, other_misses in ((precision.low, missed.high), (precision.high, missed.low))
    )
    return Interval(middle, middle - below, middle + above).within(0, 1)


def _cost(rows: ServedRows, weights: Vector, spec: ModelSpec) -> Interval | None:
    """Rows that are out of scope have no price, as in a report."""
    costs, used = spec.costs, rows.labels >= 0
    if costs is None or not used.any():
        return None
    amounts = None if rows.amounts is None else rows.amounts[used]
    if costs.needs and (amounts is None or np.isnan(amounts).any()):
        return None
    if rows.decided.max() >= len(spec.classes) + len(costs.actions):
        return None  # It was an action of costs that have since been replaced.
    losses = costs.at(amounts).between(rows.labels[used], rows.decided[used])
    cost = mean_interval(np.asarray(losses, np.float64), weights[used])
    # A few rows carry much of a cost, so the interval reaches further up than down.
    return replace(cost, high=cost.estimate + 1.5 * (cost.high - cost.estimate)).within(0, math.inf)


def _with_tag_metrics(result: Realised, rows: ServedRows, weights: Vector) -> Realised:
    assert rows.flags is not None

    def share(hits: Vector, among: Vector) -> Interval | None:
        row, tag = np.nonzero(among)
        return proportion(hits[row, tag], weights[row], row) if len(row) else None

    present, given = rows.labels == 1, rows.flags & (rows.labels != UNLABELLED)
    return replace(result, precision=share(present, given), recall=share(given, present))
