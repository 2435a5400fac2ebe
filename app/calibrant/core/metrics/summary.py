"""The main metrics of some scores, and the paired change between two sets of scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.data.priors import balanced
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.calibration import ece
from calibrant.core.metrics.intervals import Interval, mean, mean_interval, proportion
from calibrant.core.metrics.scores import Decisions, Scores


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
        new.metrics().log_loss, new.change_from(old)["log_loss"].high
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

    def change_from(self, baseline: "Summary") -> dict[str, Interval]:
        """Each mean minus the baseline's on the same rows, with a paired 95% interval."""
        return {
            name: mean_interval(values - baseline.rows[name].values, weights, groups)
            for name, (values, weights, groups) in self.rows.items()
        }
