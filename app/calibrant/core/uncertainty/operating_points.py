"""Operating points: the threshold on a score that meets a target of recall, precision or rate.

`choose_threshold` works on plain arrays. `fit_operating_point` applies it to a finished fit.
"""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, MacroF1, Threshold
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import row_weights
from calibrant.core.metrics.scores import measure
from calibrant.core.request import Target, TargetMetric
from calibrant.core.selection.folds import HeldOut

NEVER = 2.0
"""A threshold that no probability reaches."""

ROUNDING = 1e-5
"""The relative error allowed for between batches, backends and ONNX, all in single precision."""


@dataclass(frozen=True, slots=True)
class Choice:
    """A threshold, and the recall, precision, rate and F1 that it has on the rows it came from.

    `met` says whether the rows show that the target holds. `bound` is what they do show of the
    target's metric at the stated confidence: a lower bound, or an upper one for the rate.
    """

    threshold: float
    met: bool
    bound: float | None
    recall: float
    precision: float | None
    rate: float
    f1: float


@dataclass(frozen=True, slots=True)
class Curve:
    """Sums over the rows that score at least each of `thresholds`, which fall from `NEVER`."""

    thresholds: Vector
    flagged: Vector
    """Their weight."""
    hits: Vector
    """The weight of the positive ones."""
    expected_hits: Vector
    """What `hits` would be if the scores were calibrated probabilities."""
    rows: Vector
    """Their effective number."""
    positives: float
    """The effective number of all positive rows."""

    @classmethod
    def of(cls, scores: Vector, positive: Vector, weights: Vector | None = None) -> "Curve":
        weights = np.ones(len(scores)) if weights is None else weights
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
            summed(weights * scores),
            _ratio(flagged**2, summed(weights**2)),
            float(_ratio(hits.sum() ** 2, hits @ hits)),
        )

    @property
    def recall(self) -> Vector:
        return _ratio(self.hits, self.hits[-1])

    @property
    def precision(self) -> Vector:
        return _ratio(self.hits, self.flagged)

    @property
    def rate(self) -> Vector:
        return _ratio(self.flagged, self.flagged[-1])

    @property
    def f1(self) -> Vector:
        return _ratio(2 * self.hits, self.flagged + self.hits[-1])

    def threshold(self, at: int) -> float:
        """Just under `thresholds[at]`, so that rows tied with it stay in despite rounding."""
        if at == 0:
            return NEVER
        below = self.thresholds[at + 1] if at + 1 < len(self.thresholds) else -np.inf
        value = self.thresholds[at]
        return float(value - min(ROUNDING * abs(value), (value - below) / 2))


def choose_threshold(
    scores: Vector,
    positive: Vector,
    metric: TargetMetric,
    target: float = 0.0,
    weights: Vector | None = None,
    confidence: float = 0.9,
) -> Choice:
    """The threshold that meets `target` on new rows with probability `confidence`.

    Args:
        scores: Each row's probability of being positive. Rows at or over the threshold are flagged.
        positive: Whether each row is.
        metric: "recall" or "precision" (at least `target`), "rate" (at most `target`),
            "threshold" (`target` itself) or "f1" (the best; `target` is not read).
        target: The value to reach.
        weights: Row weights. The guarantee uses their effective sample size.
        confidence: The share of datasets on which the target is truly met.

    Example:
        choice = choose_threshold(p, labels == 1, "recall", 0.8)
        flagged = new_p >= choice.threshold
    """
    curve, met, bound = Curve.of(scores, positive, weights), True, None
    if metric == "threshold":
        at = int(np.count_nonzero(curve.thresholds[1:] >= np.float32(target)))
    elif metric == "f1":
        at = int(curve.f1.argmax())
    elif metric == "recall":
        shown = shows(curve.recall, curve.positives, target, confidence)
        met, at = bool(shown.any()), int(shown.argmax() if shown.any() else len(shown) - 1)
        bound = float(lower_bound(curve.recall[at], curve.positives, confidence))
    elif metric == "rate":
        shown = shows(1 - curve.rate, curve.rows[-1], 1 - target, confidence)
        at = max(int(shown.sum()) - 1, 0)
        met, bound = at > 0, 1 - float(lower_bound(1 - curve.rate[at], curve.rows[-1], confidence))
    else:
        at = most_rows_at_precision(curve, target, confidence)
        if not (met := at > 0):
            at = int(lower_bound(curve.precision, curve.rows, confidence).argmax())
        bound = float(lower_bound(curve.precision[at], curve.rows[at], confidence))
    return Choice(
        threshold=target if metric == "threshold" else curve.threshold(at),
        met=met,
        bound=bound,
        recall=float(curve.recall[at]),
        precision=float(curve.precision[at]) if at else None,
        rate=float(curve.rate[at]),
        f1=float(curve.f1[at]),
    )


def most_rows_at_precision(curve: Curve, target: float, confidence: float) -> int:
    """The last place on `curve` that a fixed-sequence test shows to reach `target`; 0 if none."""
    margin = (_ratio(curve.expected_hits, curve.flagged) - target) * np.sqrt(curve.rows)
    possible = np.flatnonzero(target**curve.rows <= 1 - confidence)
    if len(possible) == 0:
        return 0
    start = int(possible[margin[possible].argmax()])
    shown = shows(curve.precision[start:], curve.rows[start:], target, confidence)
    passed = int(np.append(shown, False).argmin())
    return start + passed - 1 if passed else 0


def shows(share: Vector, rows: Vector | float, target: float, confidence: float) -> Vector:
    """Whether an exact binomial test finds the true share over `target`, from `share` of `rows`."""
    from scipy.special import betainc

    hits = np.maximum(share * rows, 1e-12)
    return np.asarray(betainc(hits, rows - hits + 1, target) <= 1 - confidence)


def lower_bound(share: Vector, rows: Vector | float, confidence: float) -> Vector:
    """The one-sided Clopper-Pearson bound that goes with `shows`."""
    from scipy.special import betaincinv

    hits = np.maximum(share * rows, 1e-12)
    return np.asarray(betaincinv(hits, rows - hits + 1, 1 - confidence))


def _ratio(top: Vector, bottom: Vector) -> Vector:
    """0 where `bottom` is."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.inf))


@dataclass(frozen=True, slots=True)
class OperatingPoint:
    """A decision rule that serves a fit's `target` or its objective `f1`."""

    rule: Threshold | MacroF1
    choice: Choice | None = None
    """None for macro F1, which has no single threshold."""
    warnings: tuple[str, ...] = ()

    @property
    def met(self) -> bool:
        return self.choice is None or self.choice.met


def fit_operating_point(
    target: Target,
    confidence: float,
    adjuster: Adjuster,
    data: LabelledData,
    held_out: HeldOut,
    prior: Vector | None,
) -> OperatingPoint:
    """The rule that serves `target`, for `adjuster`, which was fitted on `data` for `prior`."""
    index = target.column or 0
    found = measure([(adjuster, data)], {"p": lambda scored, _: scored.probability_of(index)})
    weights = row_weights(data.labels, prior, data.columns.weights)
    positive = data.labels == index
    choice = choose_threshold(
        found["p"], positive, target.metric, target.value or 0.0, weights, confidence
    )
    return OperatingPoint(Threshold(index, choice.threshold), choice)
