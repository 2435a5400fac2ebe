"""The report of an adjuster on labelled rows, from one pass over them."""

from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored
from calibrant.core.adjuster.hierarchy import Distance
from calibrant.core.arrays import Array, pick
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import row_weights
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics import calibration, classes
from calibrant.core.metrics.classes import GroupFigures, by_group
from calibrant.core.metrics.costs import CostFigures, cost_figures, cost_measures
from calibrant.core.metrics.coverage import (
    AbstentionFigures,
    SetFigures,
    abstention_figures,
    set_figures,
    set_measures,
)
from calibrant.core.metrics.intervals import Interval
from calibrant.core.metrics.lca import LcaFigures, lca_figures, lca_measures
from calibrant.core.metrics.scores import Measure, Scores
from calibrant.core.metrics.summary import Metrics, changes, figures, intervals

TOP_K = (2, 3, 5, 10)


@dataclass(frozen=True, slots=True)
class Options:
    """`by` and `top_k` shape the `lca` section. `critical` is a critical error's least cost."""

    by: Distance | None = None
    top_k: int = 5
    critical: float | None = None


DEFAULTS = Options()


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    rows: int
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    top_k_accuracy: dict[str, float]
    log_loss: float
    brier: float
    ece: float
    adaptive_ece: float
    classwise_ece: float
    intervals: dict[str, Interval]
    reliability: list[calibration.ReliabilityBin]
    groups: dict[str, classes.GroupFigures | None]
    per_class: list[classes.ClassFigures]
    most_confused: list[classes.Confusion]
    sets: SetFigures | None
    abstention: AbstentionFigures | None
    lca: LcaFigures | None
    cost: float | None
    costs: CostFigures | None


def report(
    adjuster: Adjuster, data: LabelledData, spec: ModelSpec, options: Options = DEFAULTS
) -> Report:
    """`data` is on numpy, and all its rows are labelled."""
    spec = replace(spec, hierarchy=spec.hierarchy and spec.hierarchy.measured(options.by))
    gaps = calibration.ClasswiseGaps(data.classes)
    more: dict[str, Measure] = {"rank": _rank, "gaps": gaps, **set_measures(adjuster)}
    more |= lca_measures(spec.hierarchy, options.top_k)
    more |= cost_measures(spec.costs, data.intake)
    scores = Scores.of([(adjuster, data)], more)
    headline, per_class = figures(scores, spec), classes.by_class(scores, spec)
    confidence, correct, ranks = scores.confidence, scores.correct, scores.more["rank"]
    return Report(
        rows=len(data),
        accuracy=headline.accuracy,
        balanced_accuracy=headline.balanced_accuracy,
        macro_f1=fmean(entry.f1 for entry in per_class if entry.f1 is not None),
        top_k_accuracy={str(k): float(np.mean(ranks < k)) for k in TOP_K if k < data.classes},
        log_loss=headline.log_loss,
        brier=headline.brier,
        ece=headline.ece,
        adaptive_ece=calibration.adaptive_ece(confidence, correct, row_weights(data.labels, None)),
        classwise_ece=gaps.ece,
        intervals=intervals(scores, spec),
        reliability=calibration.reliability(confidence, correct),
        groups=classes.by_group(scores, spec),
        per_class=per_class,
        most_confused=classes.most_confused(scores, spec.classes),
        sets=set_figures(adjuster, scores),
        abstention=abstention_figures(adjuster, scores),
        lca=lca_figures(spec.hierarchy, adjuster, scores),
        cost=headline.cost,
        costs=cost_figures(spec.costs, adjuster, scores, options.critical),
    )


def _rank(scored: Scored, labels: Array) -> Array:
    """How many classes are likelier than the true one. Later ones win ties, as in scikit-learn."""
    ranks, missed = np.zeros(len(labels), np.intp), np.flatnonzero(scored.likeliest != labels)
    logits, labels = scored.logits[missed], labels[missed]
    true = pick(logits, labels)[:, None]
    later = np.arange(logits.shape[1], dtype=np.int32) > labels[:, None].astype(np.int32)
    ranks[missed] = np.count_nonzero((logits > true) | ((logits == true) & later), axis=1)
    return ranks


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """`change` is after less before, with paired 95% intervals. The last three count rows."""

    rows: int
    before: Metrics
    after: Metrics
    change: dict[str, Interval]
    groups_before: dict[str, GroupFigures | None]
    groups_after: dict[str, GroupFigures | None]
    changed: int
    fixed: int
    broken: int


def compare(after: Adjuster, before: Adjuster, data: LabelledData, spec: ModelSpec) -> Comparison:
    new, old = Scores.of([(after, data)]), Scores.of([(before, data)])
    return Comparison(
        rows=len(data),
        before=figures(old, spec),
        after=figures(new, spec),
        change=changes(new, old, spec),
        groups_before=by_group(old, spec),
        groups_after=by_group(new, spec),
        changed=int(np.count_nonzero(new.decided != old.decided)),
        fixed=int(np.count_nonzero(new.correct & ~old.correct)),
        broken=int(np.count_nonzero(old.correct & ~new.correct)),
    )
