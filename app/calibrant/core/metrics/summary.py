"""The headline figures of some scores, and the paired change between two sets of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from calibrant.core.arrays import Vector
from calibrant.core.data.priors import balanced, row_weights
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.calibration import ece
from calibrant.core.metrics.intervals import (
    Interval,
    mean,
    mean_interval,
    proportion,
    weighted_proportion,
)
from calibrant.core.metrics.scores import Scores


@dataclass(frozen=True, slots=True)
class Metrics:
    """`cost` and `lca` (the mean distance over all rows) are null without costs or a hierarchy."""

    accuracy: float
    balanced_accuracy: float
    log_loss: float
    brier: float
    ece: float
    cost: float | None = None
    lca: float | None = None


def figures(scores: Scores, spec: ModelSpec, mix: Vector | None = None) -> Metrics:
    means = {name: mean(values, weights) for name, values, weights in _rows(scores, spec, mix)}
    weights = row_weights(scores.labels, mix)
    return Metrics(**means, ece=ece(scores.confidence, scores.correct, weights))


def intervals(scores: Scores, spec: ModelSpec) -> dict[str, Interval]:
    """A 95% interval for each figure that is a mean over rows."""
    found = {name: mean_interval(values, weights) for name, values, weights in _rows(scores, spec)}
    evenly = row_weights(scores.labels, balanced(len(spec.classes)))
    return {name: interval.within(0, float("inf")) for name, interval in found.items()} | {
        "accuracy": proportion(scores.correct),
        "balanced_accuracy": weighted_proportion(scores.correct, evenly),
    }


def changes(
    after: Scores, before: Scores, spec: ModelSpec, mix: Vector | None = None
) -> dict[str, Interval]:
    """After less before, on the same rows, for each figure that is a mean over rows."""
    pairs = zip(_rows(after, spec, mix), _rows(before, spec, mix), strict=True)
    return {name: mean_interval(new - old, weights) for (name, new, weights), (_, old, _) in pairs}


def _rows(
    scores: Scores, spec: ModelSpec, mix: Vector | None = None
) -> Iterator[tuple[str, Vector, Vector]]:
    weights = row_weights(scores.labels, mix)
    correct = scores.correct.astype(float)
    yield "accuracy", correct, weights
    yield "balanced_accuracy", correct, row_weights(scores.labels, balanced(len(spec.classes)))
    yield "log_loss", scores.log_loss, weights
    yield "brier", scores.brier, weights
    if spec.costs is not None:
        yield "cost", scores.losses("cost", spec), weights
    if spec.hierarchy is not None:
        yield "lca", scores.losses("lca", spec), weights
