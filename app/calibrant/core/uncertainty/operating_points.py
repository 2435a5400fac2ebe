"""Operating points: the threshold on a score that meets a target of recall, precision or rate.

`choose_threshold` works on plain arrays, and `fit_operating_point` applies it to a finished fit.
Targets are shown by exact binomial tests, as in Learn then Test (Angelopoulos et al., arXiv
2110.01052). Recall and rate move one way with the threshold, so one test decides them. Precision
need not, so thresholds are tested in a fixed sequence.
"""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, MacroF1, Scored, Threshold
from calibrant.core.adjuster.pooled import sigmoid
from calibrant.core.arrays import Array, Vector, best_columns
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import effective_size, row_weights
from calibrant.core.metrics.curves import NEVER, Curve
from calibrant.core.metrics.intervals import group_totals, ratio
from calibrant.core.metrics.scores import Decisions, Measure, Scores, measure
from calibrant.core.uncertainty.base import both_fits

if TYPE_CHECKING:  # Loading a version needs this module, and none of the code that fits.
    from calibrant.core.request import Target, TargetMetric
    from calibrant.core.selection.folds import HeldOut

_GRID = 1000
"""Where every threshold would cost too much, this many are looked at, densest at the top."""

_FRANK_WOLFE_STEPS = 20
"""The last step then moves the confusion matrix by a tenth of what is left."""

LOG_ODDS_LIMIT = 1e-6
"""Probabilities are held this far from 0 and 1, which single precision cannot resolve."""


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


def choose_threshold(
    scores: Vector,
    positive: Vector,
    metric: TargetMetric,
    target: float = 0.0,
    weights: Vector | None = None,
    confidence: float = 0.9,
    groups: Vector | None = None,
) -> Choice:
    """The threshold that meets `target` on new rows with probability `confidence`.

    If the rows cannot show the target, `met` is false and the threshold is the nearest there is:
    0 for recall, `NEVER` for rate, and for precision the one with the highest lower bound.

    Args:
        scores: Each row's probability of being positive. Rows at or over the threshold are flagged.
        positive: Whether each row is.
        metric: "recall" or "precision" (at least `target`), "rate" (at most `target`),
            "threshold" (`target` itself) or "f1" (the best; `target` is not read).
        target: The value to reach.
        weights: Row weights. The guarantee uses their effective sample size.
        confidence: The share of datasets on which the target is truly met.
        groups: An integer a row. Rows of one group count for less, as far as they are alike.

    Example:
        choice = choose_threshold(p, labels == 1, "recall", 0.8)
        flagged = new_p >= choice.threshold
    """
    curve = Curve.of(scores, positive, weights)
    choice = _choose(curve, metric, target, confidence)
    if groups is None or choice.bound is None or not choice.met:
        return choice
    flagged, weights = (
        scores >= choice.threshold,
        np.ones(len(scores)) if weights is None else weights,
    )
    among = {"recall": positive, "precision": flagged}.get(metric, True)
    effect = _design_effect(positive if metric == "precision" else flagged, weights * among, groups)
    curve = replace(curve, rows=curve.rows / effect, positives=curve.positives / effect)
    return _choose(curve, metric, target, confidence)


def _choose(curve: Curve, metric: TargetMetric, target: float, confidence: float) -> Choice:
    recall, precision, rate, f1 = curve.recall, curve.precision, curve.rate, curve.f1
    places, rows, met, bound = range(len(rate)), curve.rows, True, None
    if metric == "threshold":
        at = int(np.count_nonzero(curve.thresholds[1:] >= np.float32(target)))
    elif metric == "f1":
        # The smoothed curve's peak does better on new rows, unless it is clearly not the best.
        at = int(_smoothed(curve).f1.argmax())
        if f1.max() - f1[at] > 0.5 / np.sqrt(curve.positives + 1):
            at = int(f1.argmax())
    elif metric == "recall":
        at = bisect_left(
            places,
            True,
            key=lambda at: bool(shows(recall[at], curve.positives, target, confidence)),
        )
        met, at = at in places, min(at, places[-1])
        bound = float(lower_bound(recall[at], curve.positives, confidence))
    elif metric == "rate":
        over = bisect_left(
            places, True, key=lambda at: not shows(1 - rate[at], rows[-1], 1 - target, confidence)
        )
        met, at = over > 1, max(over - 1, 0)
        bound = 1 - float(lower_bound(1 - rate[at], rows[-1], confidence))
    else:
        at = _fixed_sequence(curve, target, confidence)
        if not (met := at > 0):
            grid = _grid(curve)
            at = int(grid[lower_bound(precision[grid], rows[grid], confidence).argmax()])
        bound = float(lower_bound(precision[at], rows[at], confidence))
    threshold = curve.threshold(at)
    if metric == "f1" and 0 < at < places[-1]:
        threshold = float(curve.thresholds[at : at + 2].mean())
    return Choice(
        threshold=target if metric == "threshold" else threshold,
        met=met,
        bound=bound,
        recall=float(recall[at]),
        precision=float(precision[at]) if at else None,
        rate=float(rate[at]),
        f1=float(f1[at]),
    )


def _fixed_sequence(curve: Curve, target: float, confidence: float) -> int:
    """Lower the threshold for as long as its precision is shown to reach `target`; 0 if never.

    The top few rows can show nothing, so the sequence starts where the smoothed curve promises
    the most evidence. Trying other starts after a failure would spend the confidence twice.
    """
    possible = np.flatnonzero(target**curve.rows <= 1 - confidence)
    if len(possible) == 0:
        return 0
    margins = (_smoothed(curve).precision - target) * np.sqrt(curve.rows)
    start, precision = int(possible[margins[possible].argmax()]), curve.precision
    run = slice(start, start + int(np.append(precision[start:] >= target, False).argmin()))
    passed = int(np.append(shows(precision[run], curve.rows[run], target, confidence), 0).argmin())
    return start + passed - 1 if passed else 0


def _grid(curve: Curve) -> Vector:
    """Places on the curve, after the first: all of them, or about `_GRID`."""
    last = len(curve.thresholds) - 1
    if last <= _GRID:
        return np.arange(1, last + 1)
    places: Vector = np.ceil(np.linspace(0, 1, _GRID + 1)[1:] ** 2 * last).astype(np.intp)
    return np.unique(places)


def _smoothed(curve: Curve) -> Curve:
    """With the hits that Platt scaling of the scores expects, free of single rows' noise."""
    odds = log_odds(curve.thresholds[1:])
    predictors = np.stack([np.ones(len(odds)), odds], axis=1)
    ends, unit = np.append(0, _grid(curve)), curve.rows[-1] / curve.flagged[-1]
    coefficients = logistic_regression(
        predictors[(ends[:-1] + ends[1:] - 1) // 2],
        np.diff(curve.hits[ends]) * unit,
        np.diff(curve.flagged[ends]) * unit,
    )
    expected = sigmoid(predictors @ coefficients) * np.diff(curve.flagged)
    return replace(curve, hits=np.append(0.0, np.cumsum(expected)))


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


def _design_effect(flags: Vector, weights: Vector, groups: Vector) -> float:
    """How many times the variance of the flags' mean is that of independent rows; at least 1."""
    errors = weights * (flags - np.average(flags, weights=weights))
    if not errors.any():  # Nothing shows how alike a group's rows are, so take them for copies.
        errors = weights
    sums = group_totals(errors, groups)
    return max(float(sums @ sums / (errors @ errors)), 1.0)


def log_odds(probabilities: Vector) -> Vector:
    held = np.clip(probabilities.astype(np.float64), LOG_ODDS_LIMIT, 1 - LOG_ODDS_LIMIT)
    return np.asarray(np.log(held / (1 - held)))


def logistic_regression(predictors: Vector, hits: Vector, rows: Vector) -> Vector:
    """Coefficients, with a unit ridge towards the second predictor alone, a log odds."""
    centre = np.eye(predictors.shape[1])[1]

    def loss(at: Vector) -> float:
        odds = predictors @ at
        return float(rows @ np.logaddexp(0, odds) - hits @ odds + np.sum((at - centre) ** 2) / 2)

    found = centre
    for _ in range(30):  # Newton's method, with step halving.
        chance = sigmoid(predictors @ found)
        curvature = predictors.T * (rows * chance * (1 - chance)) @ predictors + np.eye(len(centre))
        step = np.linalg.solve(curvature, (rows * chance - hits) @ predictors + found - centre)
        while np.abs(step).max() > 1e-4 and loss(found - step) > loss(found):
            step /= 2
        found = found - step
        if np.abs(step).max() <= 1e-4:
            break
    return np.asarray(found)


@dataclass(frozen=True, slots=True)
class TargetRule:
    """A decision rule that serves a fit's `target` or its objective `f1`."""

    rule: Threshold | MacroF1 | None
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
    outside: LabelledData | None = None,
) -> TargetRule:
    """The rule that serves `target`, for `adjuster`, which was fitted on `data` for `prior`.

    The out-of-scope rows `outside` count as negatives.
    """
    if (index := target.column) is None:
        return TargetRule(_fit_macro_f1(adjuster, data, held_out, prior))
    # Calibration keeps a binary model's rows in order, so none needs holding out.
    keeps_order = data.classes == 2 and not replace(adjuster, rule=None).needs
    choices = []
    more: dict[str, Measure] = {"score": lambda scored, _: scored.probability_of(index)}
    every_row = replace(held_out, parts=[(adjuster, data)])
    for fit in [every_row] if keeps_order else both_fits(held_out, adjuster):
        rows = Decisions.of(Scores.of(fit.parts, more), prior)
        rows = rows.with_out_of_scope(adjuster, data, outside, more)
        choices.append(
            choose_threshold(
                rows.more["score"],
                rows.labels == index,
                target.metric,
                target.value or 0.0,
                rows.weights,
                confidence,
                rows.groups,
            )
        )
    caution = {"recall": -1, "precision": 1, "rate": 1}.get(target.metric, 0)
    choice = max(choices, key=lambda each: (not each.met, caution * each.threshold))
    if choice.met:
        return TargetRule(Threshold(index, choice.threshold), choice)
    # Only flagging every row is sure of a recall, and flagging none never breaks the others.
    safe = Threshold(index, 0.0 if target.metric == "recall" else NEVER)
    return TargetRule(safe, choice, (_shortfall(target, confidence, choice, adjuster),))


def _shortfall(target: Target, confidence: float, best: Choice, adjuster: Adjuster) -> str:
    name, value = adjuster.classes[target.column or 0], target.value or 0.0
    if target.metric == "recall":
        needed = int(np.ceil(np.log(1 - confidence) / np.log(value)))
        outcome = (
            f"That takes {needed:,} rows of the class; these can show a recall of {best.bound:.3f} "
            "at most. The version flags every row"
        )
    elif target.metric == "rate":
        outcome = "Even the top score is too common, or the rows too few. The version flags no row"
    else:
        outcome = (
            f"The best threshold, {best.threshold:.4g}, gives a precision of {best.precision:.3f} "
            f"(at least {best.bound:.3f}) and a recall of {best.recall:.3f}; set it as "
            "`target.threshold` if that will do. The version flags no row"
        )
    return (
        f"The target cannot be met: no threshold shows a {target.metric} of {value:g} for {name!r} "
        f"with {confidence:.0%} confidence. {outcome}. Fit on more rows, or ease the target or "
        "`confidence`."
    )


_MACRO_F1_NUMBERS = 1 << 23
"""The probabilities that macro F1 is fitted on are cut to 32 MB."""


def _fit_macro_f1(
    adjuster: Adjuster, data: LabelledData, held_out: HeldOut, prior: Vector | None
) -> MacroF1 | None:
    """Frank-Wolfe steps on the expected confusion matrix (Narasimhan et al., 2015).

    Predicting class k for a row raises its F1 in proportion to (2 p - F1) / (true + predicted).
    None where that does no better on held-out rows than the likeliest class does.
    """
    sample, classes = data.sample(_MACRO_F1_NUMBERS // data.classes), data.classes
    chances = measure([(adjuster, sample)], {"p": lambda scored, _: scored.probabilities})["p"]
    weights = row_weights(sample.labels, prior, sample.columns.weights)
    true = weights.astype(np.float32) @ chances + 1 / (classes * effective_size(weights))
    rule = MacroF1(np.ones(classes, np.float32), np.zeros(classes, np.float32))
    counts: Vector = np.zeros((2, classes))
    for step in range(_FRANK_WOLFE_STEPS):
        decided = best_columns(chances * rule.scale - rule.shift)
        right = chances[np.arange(len(decided)), decided]
        found = np.stack(
            [np.bincount(decided, each, classes) for each in (weights * right, weights)]
        )
        hits, predicted = counts = counts + (found - counts) * 2 / (step + 2)
        scale = 1 / (true + predicted)
        scale /= scale.mean()
        shift = scale * hits / (true + predicted)
        rule = MacroF1(scale.astype(np.float32), shift.astype(np.float32))

    def by_rule(scored: Scored, _: Array) -> Array:
        return replace(scored.adjuster, rule=rule).score(scored.outputs).decided

    scores = held_out.scores({"new": by_rule, "plain": lambda scored, _: scored.likeliest})
    labels, weights = scores.labels, scores.weights(prior)

    def summed_f1(decided: Vector) -> float:
        totals = np.bincount(labels, weights, classes) + np.bincount(decided, weights, classes)
        return float(
            ratio(np.bincount(labels, weights * (decided == labels), classes), totals).sum()
        )

    return rule if summed_f1(scores.more["new"]) >= summed_f1(scores.more["plain"]) else None
