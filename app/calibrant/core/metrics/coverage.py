"""Whether prediction sets and abstention keep their promises."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored
from calibrant.core.arrays import Array, pick
from calibrant.core.data.priors import balanced, row_weights
from calibrant.core.metrics.intervals import Interval, mean, proportion
from calibrant.core.metrics.scores import Measure, Scores
from calibrant.core.uncertainty.abstention import Abstention
from calibrant.core.uncertainty.sets import Sets


@dataclass(frozen=True, slots=True)
class SetFigures:
    """`balanced_coverage` is the mean over classes; `empty` and `single` are shares of the rows."""

    target: float
    coverage: float
    coverage_interval: Interval
    balanced_coverage: float
    mean_size: float
    empty: float
    single: float


@dataclass(frozen=True, slots=True)
class AbstentionFigures:
    """The share of rows `flagged`, and the accuracy of the rest."""

    target: float
    flagged: float
    accuracy: Interval | None


def set_measures(adjuster: Adjuster) -> dict[str, Measure]:
    def size_and_hit(scored: Scored, labels: Array) -> Array:
        members = adjuster.extras["sets"].answer(scored)
        return np.stack([np.count_nonzero(members, axis=1), pick(members, labels)], axis=1)

    return {"sets": size_and_hit} if "sets" in adjuster.extras else {}


def set_figures(adjuster: Adjuster, scores: Scores) -> SetFigures | None:
    if not isinstance(sets := adjuster.extras.get("sets"), Sets):
        return None
    sizes, hits = scores.more["sets"].T
    evenly = row_weights(scores.labels, balanced(len(adjuster.classes)))
    return SetFigures(
        target=sets.coverage,
        coverage=float(hits.mean()),
        coverage_interval=proportion(hits),
        balanced_coverage=mean(hits, evenly),
        mean_size=float(sizes.mean()),
        empty=float(np.mean(sizes == 0)),
        single=float(np.mean(sizes == 1)),
    )


def abstention_figures(adjuster: Adjuster, scores: Scores) -> AbstentionFigures | None:
    if not isinstance(abstention := adjuster.extras.get("abstain"), Abstention):
        return None
    kept = scores.confidence >= abstention.threshold
    accuracy = proportion(scores.correct[kept]) if kept.any() else None
    return AbstentionFigures(abstention.target_accuracy, float(np.mean(~kept)), accuracy)
