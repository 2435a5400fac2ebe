"""The main metrics of some scores, and the paired change between two sets of scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, KeptDecisions, Scored
from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import Array, Vector, host
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import balanced
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.calibration import ece
from calibrant.core.metrics.intervals import (
    Z95,
    Interval,
    difference_interval,
    mean,
    mean_interval,
    proportion,
)
from calibrant.core.metrics.scores import WORST_LOG_LOSS, Decisions, Scores, measure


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
    micro_f1: float | None = None
    macro_f1: float | None = None
    """These two are given for a multi-label model."""


class RowValues(NamedTuple):
    """A metric that is a weighted mean over rows."""

    values: Vector
    weights: Vector
    groups: Vector | None


@dataclass(frozen=True, slots=True)
class Summary:
    """The main metrics of one adjuster on some rows, kept row by row so that two can be paired.

    Example:
        new, old = (Summary.of(Scores.of([(each, data)]), spec) for each in (adjuster, raw))
        new.metrics().log_loss, new.change_from(old, Bounds.of([(adjuster, data)], raw))
    """

    rows: dict[str, RowValues]
    others: dict[str, float]
    """The metrics that are not means over rows."""

    @classmethod
    def of(
        cls,
        scores: Scores,
        spec: ModelSpec,
        prior: Vector | None = None,
        decisions: Decisions | None = None,
    ) -> "Summary":
        """Under the class `prior`, if given. Pass `decisions` to count out-of-scope rows."""
        weights, groups = scores.weights(prior), scores.columns.groups
        decisions = decisions or Decisions.of(scores, prior)
        evenly = scores.weights(balanced(len(spec.classes)))
        rows = {
            "accuracy": RowValues(1.0 * decisions.correct, decisions.weights, decisions.groups),
            "balanced_accuracy": RowValues(1.0 * scores.correct, evenly, groups),
            "log_loss": RowValues(scores.log_loss, weights, groups),
            "brier": RowValues(scores.brier, weights, groups),
        }
        if spec.costs is not None and not (spec.costs.needs and scores.columns.amounts is None):
            rows["cost"] = RowValues(scores.losses("cost", spec), weights, groups)
        if spec.hierarchy is not None:
            rows["lca"] = RowValues(scores.losses("lca", spec), weights, groups)
        return cls(rows, {"ece": ece(scores.confidence, scores.correct, weights)})

    def metrics(self) -> Metrics:
        means = {name: mean(row.values, row.weights) for name, row in self.rows.items()}
        return Metrics(**means, **self.others)

    def intervals(self) -> dict[str, Interval]:
        """A 95% interval for each metric that is a mean over rows."""
        return {
            name: proportion(*row) if "accuracy" in name else mean_interval(*row).within(0, np.inf)
            for name, row in self.rows.items()
        }

    def change_from(
        self, baseline: "Summary", bounds: "Bounds", *, out_of_fold: bool = False
    ) -> dict[str, Interval]:
        """Each mean minus the baseline's on the same rows, with a paired 95% interval.

        An `out_of_fold` interval is wider, because it stands for the fit on all the rows.
        """
        z, found = Z95 * np.sqrt(_OUT_OF_FOLD_VARIANCE if out_of_fold else 1), {}
        for name, (new, weights, groups) in self.rows.items():
            old = baseline.rows[name].values
            limits = bounds.for_metric(name, new, old)
            found[name] = difference_interval(new - old, weights, groups, limits, z=float(z))
        return found


_OUT_OF_FOLD_VARIANCE = 1.25
"""Five folds share their training rows, so the rows' losses understate the variance. With this,
the intervals in docs/benchmarks/promotion.md keep their 95% at 1,000 rows."""

_BOUNDED_ROWS, _BOUNDED_LOGITS = 2000, 1 << 16
"""`Bounds` reads about this much. They only matter where there are few rows."""


@dataclass(frozen=True, slots=True)
class Bounds:
    """The least and the most that one row can add to the difference between two versions."""

    log_loss: tuple[float, float]
    decides_alike: bool
    """Whether their decisions are the same by construction."""

    @classmethod
    def of(cls, parts: Sequence[tuple[Adjuster, LabelledData]], baseline: Adjuster) -> "Bounds":
        """From the parts' outputs, had each row had any other label."""

        def extremes(scored: Scored, _: Array) -> Array:
            gaps = _every_log_loss(scored) - _every_log_loss(baseline.score(scored.outputs))
            return np.array([[gaps.min(), gaps.max()]])

        most = min(_BOUNDED_ROWS, _BOUNDED_LOGITS // len(baseline.classes)) // len(parts) + 1
        heads = [(each, data.take(np.arange(min(len(data), most)))) for each, data in parts]
        found = measure(heads, {"gaps": extremes})["gaps"]
        alike = all(decide_alike(each, baseline) for each, _ in parts)
        return cls((float(found.min(initial=0)), float(found.max(initial=0))), alike)

    def for_metric(self, name: str, new: Vector, old: Vector) -> tuple[float, float]:
        """The bounds for a metric whose values, row by row, are `new` and `old`."""
        if name == "log_loss":
            return self.log_loss
        is_fixed = not any(self.log_loss) if name == "brier" else self.decides_alike
        if is_fixed:
            return 0.0, 0.0
        most = float(max(new.max(), old.max())) if name in ("cost", "lca") else 1.0
        return -most, most


def _every_log_loss(scored: Scored) -> Vector:
    """What each row would lose under each label: a class, or each tag absent and present."""
    probabilities = host(scored.probabilities).astype(np.float64)
    if scored.adjuster.intake.task == "multilabel":  # A row's loss is the mean over its tags.
        both = np.hstack([1 - probabilities, probabilities]).clip(np.exp(-WORST_LOG_LOSS))
        return np.asarray(-np.log(both) / probabilities.shape[1])
    return np.asarray(-np.log(probabilities.clip(np.exp(-WORST_LOG_LOSS))))


def decide_alike(first: Adjuster, second: Adjuster) -> bool:
    """Whether two adjusters give the same decisions by construction.

    One may keep the other's, or both may have the raw model's, as after a temperature.
    """
    first, second = (
        each.rule.adjuster if isinstance(each.rule, KeptDecisions) else each
        for each in (first, second)
    )
    is_same = (
        first.steps is second.steps and first.rule is second.rule and first.intake is second.intake
    )
    return is_same or (_keeps_order(first) and _keeps_order(second))


def _keeps_order(adjuster: Adjuster) -> bool:
    return not (adjuster.rule or adjuster.intake.retrained) and all(
        isinstance(step, Affine) and step.scale.size == step.shift.size == 1 and step.scale[0] > 0
        for step in adjuster.steps
    )
