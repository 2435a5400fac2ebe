"""What the decisions cost, beside those of the raw model, and where the cost comes from."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored
from calibrant.core.adjuster.costs import Costs
from calibrant.core.adjuster.inputs import InputTransform, masked
from calibrant.core.arrays import Array, best_columns
from calibrant.core.metrics.classes import heaviest_pairs
from calibrant.core.metrics.intervals import Interval, mean, mean_interval
from calibrant.core.metrics.scores import Measure, Scores

_CRITICAL_MULTIPLE = 10


@dataclass(frozen=True, slots=True)
class PairCost:
    """`cost` is the mean cost of one such decision; `share` is of the whole cost."""

    true: str
    predicted: str
    count: int
    cost: float
    share: float


@dataclass(frozen=True, slots=True)
class CriticalErrors:
    """Mistakes that cost `threshold` or more: `before` under the raw model, `after` under this."""

    threshold: float
    before: int
    after: int


@dataclass(frozen=True, slots=True, kw_only=True)
class CostMetrics:
    """`change` is from the `raw` model's mean cost. `actions` has each one's share of rows."""

    interval: Interval
    raw: float
    change: Interval
    pairs: list[PairCost]
    critical: CriticalErrors
    actions: dict[str, float]


def cost_measures(costs: Costs | None, intake: InputTransform) -> dict[str, Measure]:
    """The raw model's decisions, from its input transform `intake`."""

    def raw_decision(scored: Scored, _: Array) -> Array:
        if scored.adjuster.intake.retrained or scored.outputs.kind == "features":
            return best_columns(masked(*intake.read(scored.outputs)))
        return best_columns(masked(scored.raw, scored.mask))

    return {} if costs is None else {"raw_decision": raw_decision}


def cost_metrics(
    costs: Costs | None, adjuster: Adjuster, scores: Scores, critical: float | None = None
) -> CostMetrics | None:
    """From scores that were taken with `cost_measures`."""
    if costs is None:
        return None
    labels, decided, raw = scores.labels, scores.decided, scores.more["raw_decision"]
    amounts, weights, groups = scores.columns.amounts, scores.weights(), scores.columns.groups
    after = costs.charged(labels, decided, adjuster.penalty, amounts)
    before = costs.at(amounts).between(labels, raw)
    usual = costs if amounts is None else costs.at(mean(amounts, weights))
    threshold = critical_cost(usual) if critical is None else critical
    classes, decisions = adjuster.classes, adjuster.decisions
    mistaken = (decided != labels) & (decided < len(classes))
    return CostMetrics(
        interval=mean_interval(after, weights, groups).within(0, np.inf),
        raw=mean(before, weights),
        change=mean_interval(after - before, weights, groups),
        pairs=[
            PairCost(classes[pair.true], decisions[pair.decided], pair.rows, pair.loss, pair.share)
            for pair in heaviest_pairs(scores, after)
        ],
        critical=CriticalErrors(
            threshold,
            before=int(np.count_nonzero((before >= threshold) & (raw != labels))),
            after=int(np.count_nonzero((after >= threshold) & mistaken)),
        ),
        actions={
            action: mean(decided == index, weights)
            for index, action in enumerate(decisions[len(classes) :], len(classes))
        },
    )


def critical_cost(costs: Costs) -> float:
    """Ten times the median cost of a mistake; if none costs that much, 3/4 of the most."""
    values, pairs = costs.mistakes()
    if values[-1] == 0:
        return 1.0
    values, pairs = values[values > 0], pairs[values > 0]
    multiple = _CRITICAL_MULTIPLE * values[np.searchsorted(pairs.cumsum(), pairs.sum() / 2)]
    return float(multiple if multiple <= values[-1] else 0.75 * values[-1])
