"""Label requests: which rows are worth labelling, and unbiased metrics from their labels.

The metrics are prediction-powered (Angelopoulos et al., arXiv 2301.09633): what the probabilities
expect of all rows, corrected by the labelled rows' residuals, each weighted by the inverse of its
chance of being drawn. Poor probabilities widen the intervals, but bias nothing.
"""

import math
from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored
from calibrant.core.adjuster.costs import Costs
from calibrant.core.arrays import Vector
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.intervals import Interval
from calibrant.core.outputs import UNLABELLED, Outputs
from calibrant.core.predict import refuse_for_tags
from calibrant.core.shift import LEVEL, Z
from calibrant.core.shift.estimate import if_priced, target_column
from calibrant.core.shift.sample import decision_probability, scored_chunks, weights_of
from calibrant.errors import InputError

_EXPLORATION = 0.15
"""Added to each row's standard deviation, so that confident mistakes can be found. It comes from
a trial on natural shifts of tabular models."""
_VARIANCE_LOGITS = 1 << 22
"""Enough to find the variance of the cost over all rows, which only sizes an interval."""


@dataclass(frozen=True, slots=True)
class Expected:
    """What the probabilities expect of one quantity."""

    mean: float
    """Over all rows."""
    variance: float
    """That of the estimated mean, if the probabilities are calibrated."""
    values: list[float]
    """For each drawn row."""


@dataclass(frozen=True, slots=True)
class LabelRequest:
    """The rows to label, and all that `labelled_metrics` needs later. Every value is plain JSON."""

    rows: list[int]
    decided: list[int]
    inclusion: list[float]
    """Each row's chance of being drawn."""
    weights: list[float]
    """The share of all rows that each stands for."""
    amounts: list[float] | None
    target: int | None
    """The class whose precision and recall are wanted."""
    target_rate: float
    """The share of all rows for which it was decided."""
    expected: dict[str, Expected]


@dataclass(frozen=True, slots=True)
class LabelledMetrics:
    """Precision and recall are of `target_class`. A metric that does not apply is null."""

    accuracy: Interval
    precision: Interval | None
    recall: Interval | None
    cost: Interval | None
    target_class: str | None
    labelled_rows: int
    warnings: list[str]
    level: float = LEVEL


def request_labels(
    adjuster: Adjuster, spec: ModelSpec, outputs: Outputs, count: int, seed: int | None = None
) -> LabelRequest:
    """Draw rows systematically, in proportion to √(c(1 − c)) + 0.15 for a confidence c.

    Args:
        adjuster: The version whose decisions are to be measured.
        spec: The model, for its costs.
        outputs: The rows to choose from. Their `weights` and `amounts` are respected.
        count: How many to draw; all of them if there are no more.
        seed: Makes the draw repeatable.

    Example:
        >>> request = request_labels(version.adjuster, spec, Outputs(logits=z), 100)
        >>> labelled_metrics(request, y[request.rows], spec).accuracy
    """
    refuse_for_tags(["label-requests"] * (spec.task == "multilabel"))
    if count < 1:
        raise InputError("bad_rows", f"`rows` is {count}.", "Ask for 1 or more; 100 is usual.")
    every, amounts = np.arange(len(outputs)), outputs.columns.amounts
    costs = if_priced(spec.costs, adjuster)
    costs = None if costs is None or (costs.needs and amounts is None) else costs
    decided = np.empty(len(every), np.intp)
    confidence, cost, cost_variance = np.zeros((3, len(every)))
    weights, shares = weights_of(outputs, every), np.zeros(len(spec.classes))
    candidates = {target_column(adjuster, prior) for prior in np.eye(2, len(spec.classes))}
    of_class = {column: np.zeros(len(every)) for column in candidates if column is not None}
    stride = math.ceil(len(every) * len(spec.classes) / _VARIANCE_LOGITS)
    for run, scored in scored_chunks(outputs, every, adjuster):
        probabilities, decided[run] = scored.probabilities, scored.decided
        confidence[run] = decision_probability(probabilities, scored.decided)
        shares += weights[run] @ probabilities
        for column, values in of_class.items():
            values[run] = probabilities[:, column]
        if costs is not None:
            cost[run], cost_variance[run] = _cost_moments(costs, scored, stride)

    deviation = np.sqrt(np.maximum(confidence * (1 - confidence), 0))
    inclusion = _inclusion(weights * (deviation + _EXPLORATION), count)
    rng, target = np.random.default_rng(seed), target_column(adjuster, shares)
    flagged = decided == target
    # Sorting before a systematic draw stratifies it.
    order = np.lexsort((rng.random(len(every)), confidence, flagged))
    ends = np.cumsum(inclusion[order])
    marks = rng.random() + np.arange(round(ends[-1]))
    rows = rng.permutation(np.unique(order[np.minimum(ends.searchsorted(marks), len(ends) - 1)]))

    def expected(values: Vector, variances: Vector | None = None) -> Expected:
        variances = values * (1 - values) if variances is None else variances
        variance = (weights**2 * (1 / np.maximum(inclusion, 1e-300) - 1)) @ variances
        return Expected(float(weights @ values), max(float(variance), 0.0), values[rows].tolist())

    quantities = {"correct": expected(confidence)}
    if target is not None:
        quantities["hit"] = expected(of_class[target] * flagged)
        quantities["miss"] = expected(of_class[target] * ~flagged)
    if costs is not None:
        quantities["cost"] = expected(cost, cost_variance)
    return LabelRequest(
        rows=rows.tolist(),
        decided=decided[rows].tolist(),
        inclusion=inclusion[rows].tolist(),
        weights=(weights[rows] / inclusion[rows]).tolist(),
        amounts=None if amounts is None else amounts[rows].tolist(),
        target=target,
        target_rate=float(weights @ flagged),
        expected=quantities,
    )


def _cost_moments(costs: Costs, scored: Scored, stride: int) -> tuple[Vector, Vector]:
    """Each row's expected cost, and its variance, for which one row stands for each `stride`."""
    probabilities, decided, columns = scored.probabilities, scored.decided, scored.outputs.columns
    means, some = costs.at(columns.amounts).expected_of(decided, probabilities), np.s_[::stride]
    classes = np.arange(probabilities.shape[1])[:, None]
    by_class = costs.at(columns[some].amounts).between(classes, decided[some])
    variances = np.sum(probabilities[some].T * (by_class - means[some]) ** 2, axis=0)
    return means, variances.repeat(stride)[: len(means)]


def _inclusion(sizes: Vector, count: int) -> Vector:
    """Chances in proportion to `sizes` that sum to `count`, once none is over 1."""
    certain = np.full(len(sizes), count >= len(sizes))
    while not certain.all():
        chances = np.where(certain, 1, sizes * (count - certain.sum()) / sizes[~certain].sum())
        if chances.max() <= 1:
            return chances
        certain |= chances >= 1
    return np.ones(len(sizes))


def labelled_metrics(request: LabelRequest, labels: Vector, spec: ModelSpec) -> LabelledMetrics:
    """Accuracy, precision, recall and cost of all the rows that `request` was drawn from.

    Args:
        request: From `request_labels`.
        labels: The class index of each of `request.rows`. `UNLABELLED` rows are passed over, and
            `OUT_OF_SCOPE` rows count as mistakes that have no price.
        spec: The model.
    """
    labels, decided = np.asarray(labels), np.array(request.decided)
    if labels.shape != decided.shape or (labels == UNLABELLED).all():
        raise InputError(
            code="wrong_length" if labels.shape != decided.shape else "missing_labels",
            cause=f"There are {np.count_nonzero(labels != UNLABELLED)} labels in a list of "
            f"{labels.size}, and {len(decided)} rows were requested.",
            remedy="Send one label for each requested row, in the order of the request.",
        )
    known = labels != UNLABELLED
    weights, inclusion = np.array(request.weights), np.array(request.inclusion) * known.mean()
    weights = weights * known / known.mean()
    # No draw rules out a mistake among the rows that it left, so part of one is always allowed for.
    unseen = weights**2 * (1 - inclusion)

    def mean(name: str, observed: Vector) -> tuple[float, float]:
        """The estimate and its variance."""
        expected = request.expected[name]
        residuals = weights * (observed - np.array(expected.values))
        variance = (1 - inclusion) @ (residuals - known * residuals[known].mean()) ** 2
        return expected.mean + residuals.sum(), max(variance, expected.variance)

    accuracy, variance = mean("correct", labels == decided)
    precision = recall = cost = None
    if (target := request.target) is not None:
        flagged, positive = decided == target, labels == target
        hits, hits_variance = mean("hit", flagged & positive)
        misses, misses_variance = mean("miss", ~flagged & positive)
        hits_variance += unseen[flagged].mean() / 2 if flagged.any() else request.target_rate**2
        misses_variance += unseen[~flagged].max(initial=0) / 4
        hits, misses = min(max(hits, 0), request.target_rate), max(misses, 0)
        if request.target_rate > 0:
            precision = _rate(hits / request.target_rate, hits_variance / request.target_rate**2)
        if hits + misses > 0:
            recall = _recall(hits, hits_variance, misses, misses_variance)
    if "cost" in request.expected and spec.costs is not None:
        amounts = None if request.amounts is None else np.array(request.amounts)
        losses = spec.costs.at(amounts).between(np.maximum(labels, 0), decided) * (labels >= 0)
        middle, cost_variance = mean("cost", losses)
        half = Z * math.sqrt(cost_variance)
        # A few rows carry much of a cost, so the interval reaches further up than down.
        middle = max(float(middle), 0.0)
        cost = Interval(middle, middle - half, middle + 1.5 * half).within(0, math.inf)
    skipped = (
        f"{np.count_nonzero(~known)} rows have no label. If they were skipped for being hard, "
        "the metrics are too high."
    )
    return LabelledMetrics(
        accuracy=_rate(accuracy, variance + unseen.mean() / 2),
        precision=precision,
        recall=recall,
        cost=cost,
        target_class=None if target is None else spec.classes[target],
        labelled_rows=int(known.sum()),
        warnings=[] if known.all() else [skipped],
    )


def _rate(estimate: float, variance: float) -> Interval:
    """The normal interval, widened to Wilson's for the number of rows that gives this variance."""
    rate, half = float(np.clip(estimate, 0, 1)), Z * math.sqrt(variance)
    ratio = half**2 / max(rate * (1 - rate), half, 1e-12)
    middle = (rate + ratio / 2) / (1 + ratio)
    spread = math.sqrt(ratio * rate * (1 - rate) + ratio**2 / 4) / (1 + ratio)
    low, high = min(rate - half, middle - spread), max(rate + half, middle + spread)
    return Interval(rate, low, high).within(0, 1)


def _recall(hits: float, hits_variance: float, misses: float, misses_variance: float) -> Interval:
    """Hits and misses come from different rows, so their effects on each end add in squares."""

    def recall(hits: float, misses: float) -> float:
        return float(max(hits, 0) / (max(hits, 0) + max(misses, 0) + 1e-300))

    middle, by_hits = recall(hits, misses), Z * math.sqrt(hits_variance)
    by_misses = Z * math.sqrt(misses_variance)
    below, above = (
        math.hypot(
            recall(hits + sign * by_hits, misses) - middle,
            recall(hits, misses - sign * by_misses) - middle,
        )
        for sign in (-1, 1)
    )
    return Interval(middle, middle - below, middle + above).within(0, 1)
