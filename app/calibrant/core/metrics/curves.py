"""One class against the rest: precision, recall and rate at every threshold, ROC AUC and AP."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored, Threshold
from calibrant.core.arrays import Array, Vector
from calibrant.core.data.priors import effective_size
from calibrant.core.metrics.intervals import Interval, are_equal, proportion, ratio, wilson
from calibrant.core.metrics.scores import Decisions, Measure

NEVER = 2.0
"""A threshold that no probability reaches."""

ROUNDING = 1e-5
"""The relative error allowed for between batches, backends and ONNX, all in single precision."""

_STEPS = 50
"""A reported curve has a point for each fiftieth of the recall, and of the rate."""


@dataclass(frozen=True, slots=True)
class Curve:
    """Sums over the rows that score at least each of `thresholds`, which fall from `NEVER`.

    Example:
        curve = Curve.of(probabilities, labels == 1)
        curve.roc_auc, curve.precision[curve.recall >= 0.8].max()
    """

    thresholds: Vector
    flagged: Vector
    """Their weight."""
    hits: Vector
    """The weight of the positive ones."""
    rows: Vector
    """Their effective number."""
    positives: float
    """The effective number of all positive rows."""

    @classmethod
    def of(cls, scores: Vector, positive: Vector, weights: Vector | None = None) -> "Curve":
        if weights is None or (are_equal(weights) and weights[0] > 0):
            return cls._unweighted(scores, positive, 1.0 if weights is None else weights[0])
        order = np.flatnonzero(weights > 0)
        order = order[np.argsort(-scores[order])]
        scores, weights = scores[order].astype(np.float64), weights[order]
        hits = weights * positive[order]
        ends = np.flatnonzero(np.diff(scores, append=-np.inf))

        def summed(values: Vector) -> Vector:
            return np.append(0.0, np.cumsum(values)[ends])

        flagged = summed(weights)
        return cls(
            np.append(NEVER, scores[ends]),
            flagged,
            summed(hits),
            ratio(flagged**2, summed(weights**2)),
            effective_size(hits),
        )

    @classmethod
    def _unweighted(cls, scores: Vector, positive: Vector, weight: float) -> "Curve":
        """Sorting the scores alone is several times faster than carrying weights along."""
        ordered = np.sort(-scores)
        rows = np.flatnonzero(np.diff(ordered, prepend=-np.inf, append=np.inf))
        distinct = ordered[rows[:-1]]
        places = distinct.searchsorted(np.sort(-scores[positive.astype(bool)]))
        hits = np.cumsum(np.bincount(places + 1, minlength=len(rows)))
        thresholds = np.append(NEVER, -distinct.astype(np.float64))
        return cls(thresholds, weight * rows, weight * hits, 1.0 * rows, float(hits[-1]))

    @property
    def recall(self) -> Vector:
        return ratio(self.hits, self.hits[-1])

    @property
    def precision(self) -> Vector:
        return ratio(self.hits, self.flagged)

    @property
    def rate(self) -> Vector:
        return ratio(self.flagged, self.flagged[-1])

    @property
    def f1(self) -> Vector:
        return ratio(2 * self.hits, self.flagged + self.hits[-1])

    @property
    def roc_auc(self) -> float:
        """The area under the ROC curve. A tie counts for a half."""
        false_alarms, recall = self.flagged - self.hits, self.recall
        area = np.diff(false_alarms) @ (recall[1:] + recall[:-1]) / 2
        return min(float(ratio(area, false_alarms[-1])), 1.0)

    @property
    def average_precision(self) -> float:
        """The mean precision at the positive rows, without interpolation, as in scikit-learn."""
        return min(float(np.diff(self.recall) @ self.precision[1:]), 1.0)

    def threshold(self, at: int) -> float:
        """Just under `thresholds[at]`, so that rows tied with it stay in despite rounding."""
        if at == 0:
            return NEVER
        if at == len(self.thresholds) - 1:
            return 0.0  # Every row is flagged, and so is any new row.
        value, below = self.thresholds[at : at + 2]
        return float(value - min(ROUNDING * abs(value), (value - below) / 2))


@dataclass(frozen=True, slots=True)
class OperatingPoint:
    """What flagging the class `name` achieves. `rate` is the share of rows that are flagged.

    `threshold` is on the calibrated probability, and is null if the version decides another way.
    """

    name: str
    threshold: float | None
    precision: Interval | None
    recall: Interval | None
    rate: Interval
    f1: float


@dataclass(frozen=True, slots=True)
class CurvePoint:
    """Flagging the rows whose calibrated probability is at least `threshold`."""

    threshold: float
    precision: Interval
    recall: Interval
    rate: Interval


@dataclass(frozen=True, slots=True)
class TradeOff:
    """The precision-recall trade-off of the class `name`, from the highest threshold down."""

    name: str
    points: list[CurvePoint]
    version: OperatingPoint


def class_probabilities(columns: slice) -> Measure:
    """Some classes' probabilities in double precision, where those near 1 are still distinct."""

    def take(scored: Scored, _: Array) -> Array:
        odds = scored.odds.astype(np.float64)
        return odds[:, columns] / (odds @ np.ones(odds.shape[1]))[:, None]

    return take


def operating_point(adjuster: Adjuster, decisions: Decisions, column: int) -> OperatingPoint:
    """The precision, recall and rate of the adjuster's own decisions for one class."""
    flagged, positive = decisions.decided == column, decisions.labels == column
    weights, groups, rule = decisions.weights, decisions.groups, adjuster.rule

    def share(flags: Vector, among: Vector) -> Interval | None:
        if not weights[among].any():
            return None
        return proportion(flags[among], weights[among], None if groups is None else groups[among])

    threshold = 0.5 if rule is None and len(adjuster.classes) == 2 else None
    if isinstance(rule, Threshold) and rule.index == column:
        threshold = rule.threshold
    return OperatingPoint(
        name=adjuster.classes[column],
        threshold=threshold,
        precision=share(positive, flagged),
        recall=share(flagged, positive),
        rate=proportion(flagged, weights, groups),
        f1=float(ratio(2 * weights @ (flagged & positive), weights @ flagged + weights @ positive)),
    )


def trade_off(curve: Curve, version: OperatingPoint) -> TradeOff:
    """Up to about a hundred points of `curve`, each with Wilson's intervals."""
    steps = np.linspace(0, 1, _STEPS + 1)
    places = np.union1d(curve.recall.searchsorted(steps), curve.rate.searchsorted(steps))
    places = np.unique(places.clip(1, len(curve.thresholds) - 1))

    def intervals(shares: Vector, sizes: Vector) -> list[Interval]:
        ends = np.column_stack([shares, *wilson(shares * sizes, sizes)])
        return [Interval(*each) for each in ends.tolist()]

    points = map(
        CurvePoint,
        map(curve.threshold, places.tolist()),
        intervals(curve.precision[places], curve.rows[places]),
        intervals(curve.recall[places], np.array(curve.positives)),
        intervals(curve.rate[places], curve.rows[-1]),
    )
    return TradeOff(version.name, list(points), version)
