"""The report of an adjuster on labelled rows, and the comparison of two adjusters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, KeptDecisions, Scored, Threshold
from calibrant.core.adjuster.hierarchy import Distance
from calibrant.core.arrays import Array, pick
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import balanced
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics import calibration, classes, curves
from calibrant.core.metrics.costs import CostMetrics, cost_measures, cost_metrics
from calibrant.core.metrics.intervals import Interval, mean, proportion
from calibrant.core.metrics.lca import LcaMetrics, lca_measures, lca_metrics
from calibrant.core.metrics.multilabel import TagScores, tag_report_fields
from calibrant.core.metrics.scores import Decisions, Measure, Scores, measure, split_by_scope
from calibrant.core.metrics.summary import Bounds, Metrics, Summary
from calibrant.core.outputs import OUT_OF_SCOPE
from calibrant.core.predict import require_columns
from calibrant.errors import InputError

TOP_K = (2, 3, 5, 10)

_MACRO_CLASSES, _MACRO_PROBABILITIES = 32, 1 << 22
"""The macro ROC AUC sorts every class's probabilities, which past these would slow a report."""


@dataclass(frozen=True, slots=True)
class Options:
    """What a report can be asked for.

    Args:
        by: The distance in the `lca` section; by default the hierarchy's own.
        top_k: The number of decisions in `lca.top_k`.
        critical: The least cost of a critical error.
        positive: The class that `roc_auc`, `average_precision`, `curve` and `segments` are about.
            By default it is the class of the version's threshold, or the second of two.
    """

    by: Distance | None = None
    top_k: int = 5
    critical: float | None = None
    positive: str | None = None


DEFAULTS = Options()


@dataclass(frozen=True, slots=True)
class SetMetrics:
    """`balanced_coverage` is the mean over classes; `empty` and `single` are shares of the rows."""

    target: float
    coverage: float
    coverage_interval: Interval
    balanced_coverage: float
    mean_size: float
    empty: float
    single: float


@dataclass(frozen=True, slots=True)
class AbstentionMetrics:
    """The share of rows `flagged`, and the accuracy of the rest, out-of-scope rows included."""

    target: float
    flagged: float
    accuracy: Interval | None


@dataclass(frozen=True, slots=True)
class OutOfScopeMetrics:
    """The rows of no class, and the share of them that the version abstains on."""

    rows: int
    abstained: Interval


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """How a version does on labelled rows. Rates and means use the rows' sample weights."""

    rows: int
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    macro_precision: float | None = None
    macro_recall: float | None = None
    micro_f1: float | None = None
    micro_precision: float | None = None
    micro_recall: float | None = None
    """These five are given for a multi-label model."""
    top_k_accuracy: dict[str, float]
    log_loss: float
    brier: float
    ece: float
    adaptive_ece: float | None
    classwise_ece: float
    roc_auc: float | None
    average_precision: float | None
    intervals: dict[str, Interval]
    curve: curves.TradeOff | None
    reliability: list[calibration.ReliabilityBin]
    groups: dict[str, classes.GroupMetrics | None]
    per_class: list[classes.ClassMetrics]
    most_confused: list[classes.Confusion]
    segments: dict[str, dict[str, calibration.SegmentMetrics]]
    worst_segments: list[calibration.SegmentMetrics]
    sets: SetMetrics | None
    abstention: AbstentionMetrics | None
    out_of_scope: OutOfScopeMetrics | None
    lca: LcaMetrics | None
    cost: float | None
    costs: CostMetrics | None


_NOT_FOR_TAGS: dict[str, Any] = {
    **dict.fromkeys(("adaptive_ece", "sets", "abstention", "out_of_scope", "lca", "cost", "costs")),
    "top_k_accuracy": {},
    "groups": dict.fromkeys(classes.GROUPS),
    "most_confused": [],
    "segments": {},
    "worst_segments": [],
}
"""The sections of a report that need one class a row."""


def report(
    adjuster: Adjuster, data: LabelledData, spec: ModelSpec, options: Options = DEFAULTS
) -> Report:
    """Measure an adjuster on labelled rows, in one pass over them.

    Args:
        adjuster: The version to measure.
        data: Rows on numpy. Unlabelled rows are left out, and out-of-scope rows count as mistakes
            unless the version abstains on them.
        spec: The model, whose counts, hierarchy and costs each add a section.
        options: Choices for those sections.

    Example:
        report(Adjuster(spec.classes), data, spec).intervals["accuracy"].low
    """
    data, outside = _labelled_rows(data, adjuster)
    if spec.task == "multilabel":
        tag = None if options.positive is None else _positive_class(adjuster, options.positive)
        return Report(**_NOT_FOR_TAGS, **tag_report_fields(adjuster, data, spec, tag))
    spec = replace(spec, hierarchy=spec.hierarchy and spec.hierarchy.measured(options.by))
    if spec.costs is not None and spec.costs.needs and data.columns.amounts is None:
        spec = replace(spec, costs=None)
    positive = _positive_class(adjuster, options.positive)
    ranked = _ranked_classes(positive, data)

    of_every_row: dict[str, Measure] = {}
    if ranked:
        of_every_row["ranked"] = curves.class_probabilities(slice(ranked.start, ranked.stop))
    if abstention := adjuster.extras.get("abstain"):
        of_every_row["abstain"] = lambda scored, _: abstention.answer(scored)
    classwise = calibration.ClasswiseEce(data.classes)
    more: dict[str, Measure] = {"rank": _rank, "classwise": classwise, **of_every_row}
    more |= _set_measures(adjuster, data) | lca_measures(spec.hierarchy, options.top_k)
    scores = Scores.of([(adjuster, data)], more | cost_measures(spec.costs, data.intake))
    decisions = Decisions.of(scores).with_out_of_scope(adjuster, data, outside, of_every_row)

    summary = Summary.of(scores, spec, None, decisions)
    per_class = classes.by_class(scores, decisions, spec)
    metrics, found = summary.metrics(), _curves(decisions, ranked)
    curve, predicted, observed = None, scores.confidence, scores.correct
    if positive is not None:
        predicted, observed = scores.more["ranked"][:, 0], scores.labels == positive
        if found:
            point = curves.operating_point(adjuster, decisions, positive)
            curve = curves.trade_off(found[0], point)
    segments, worst_segments = calibration.by_segment(scores, predicted, observed)
    # An out-of-scope row counts in top-k accuracy as it does in accuracy.
    ranks = np.append(scores.more["rank"], data.classes * ~decisions.correct[len(data) :])
    return Report(
        rows=len(decisions.labels),
        accuracy=metrics.accuracy,
        balanced_accuracy=metrics.balanced_accuracy,
        macro_f1=fmean(entry.f1 for entry in per_class if entry.f1 is not None),
        top_k_accuracy={
            str(k): mean(ranks < k, decisions.weights) for k in TOP_K if k < data.classes
        },
        log_loss=metrics.log_loss,
        brier=metrics.brier,
        ece=metrics.ece,
        adaptive_ece=calibration.adaptive_ece(scores),
        classwise_ece=classwise.ece,
        roc_auc=fmean(each.roc_auc for each in found) if found else None,
        average_precision=fmean(each.average_precision for each in found) if found else None,
        intervals=summary.intervals(),
        curve=curve,
        reliability=calibration.reliability(scores),
        groups=classes.by_group(scores, spec),
        per_class=per_class,
        most_confused=classes.most_confused(scores, spec.classes),
        segments=segments,
        worst_segments=worst_segments,
        sets=_set_metrics(adjuster, scores),
        abstention=_abstention_metrics(adjuster, decisions),
        out_of_scope=_out_of_scope_metrics(decisions),
        lca=lca_metrics(spec.hierarchy, adjuster, scores),
        cost=metrics.cost,
        costs=cost_metrics(spec.costs, adjuster, scores, options.critical),
    )


def _labelled_rows(
    data: LabelledData, *adjusters: Adjuster
) -> tuple[LabelledData, LabelledData | None]:
    known, outside = split_by_scope(data)
    if len(known) == 0:
        raise InputError(
            code="missing_labels",
            cause="No row is labelled with one of the model's classes.",
            remedy="Send rows with `labels`, and with weights above 0.",
        )
    for adjuster in adjusters:
        require_columns(adjuster.needs, data.outputs.columns)
    return known, outside


def _positive_class(adjuster: Adjuster, name: str | None) -> int | None:
    if name is not None:
        if name not in adjuster.classes:
            cause = f"The model has no class {name[:80]!r}."
            raise InputError("unknown_class", cause, "Name one of its classes.")
        return adjuster.classes.index(name)
    rule = (
        adjuster.rule.adjuster.rule if isinstance(adjuster.rule, KeptDecisions) else adjuster.rule
    )
    if isinstance(rule, Threshold):
        return rule.index
    return 1 if len(adjuster.classes) == 2 else None


def _ranked_classes(positive: int | None, data: LabelledData) -> range:
    """The classes whose ROC AUC and average precision are averaged."""
    if positive is not None:
        return range(positive, positive + 1)
    is_small = data.classes <= _MACRO_CLASSES and data.classes * len(data) <= _MACRO_PROBABILITIES
    return range(data.classes if is_small else 0)


def _curves(decisions: Decisions, columns: Sequence[int]) -> list[curves.Curve]:
    """The curve of each of the classes that has both positive and negative rows."""
    return [
        curves.Curve.of(decisions.more["ranked"][:, at], positive, decisions.weights)
        for at, column in enumerate(columns)
        if (positive := decisions.labels == column).any() and not positive.all()
    ]


def _rank(scored: Scored, labels: Array) -> Array:
    """How many classes are likelier than the true one. Later ones win ties, as in scikit-learn."""
    ranks, missed = np.zeros(len(labels), np.intp), np.flatnonzero(scored.likeliest != labels)
    logits, labels = scored.logits[missed], labels[missed]
    true = pick(logits, labels)[:, None]
    later = np.arange(logits.shape[1], dtype=np.int32) > labels[:, None].astype(np.int32)
    ranks[missed] = np.count_nonzero((logits > true) | ((logits == true) & later), axis=1)
    return ranks


def _set_measures(adjuster: Adjuster, data: LabelledData) -> dict[str, Measure]:
    """None for a version without sets, or whose sets read a segment column that the rows lack."""

    def size_and_hit(scored: Scored, labels: Array) -> Array:
        members = adjuster.extras["sets"].answer(scored)
        return np.stack([np.count_nonzero(members, axis=1), pick(members, labels)], axis=1)

    try:
        require_columns(adjuster.needs_for(["sets"]), data.outputs.columns)
    except InputError:
        return {}
    return {"sets": size_and_hit} if "sets" in adjuster.extras else {}


def _set_metrics(adjuster: Adjuster, scores: Scores) -> SetMetrics | None:
    if "sets" not in scores.more:
        return None
    (sizes, hits), weights = scores.more["sets"].T, scores.weights()
    return SetMetrics(
        target=adjuster.extras["sets"].coverage,  # type: ignore[attr-defined]
        coverage=mean(hits, weights),
        coverage_interval=proportion(hits, weights, scores.columns.groups),
        balanced_coverage=mean(hits, scores.weights(balanced(len(adjuster.classes)))),
        mean_size=mean(sizes, weights),
        empty=mean(sizes == 0, weights),
        single=mean(sizes == 1, weights),
    )


def _abstention_metrics(adjuster: Adjuster, decisions: Decisions) -> AbstentionMetrics | None:
    if "abstain" not in decisions.more:
        return None
    answered, weights = ~decisions.more["abstain"], decisions.weights
    return AbstentionMetrics(
        target=adjuster.extras["abstain"].target_accuracy,  # type: ignore[attr-defined]
        flagged=mean(~answered, weights),
        accuracy=proportion(decisions.correct[answered], weights[answered])
        if answered.any()
        else None,
    )


def _out_of_scope_metrics(decisions: Decisions) -> OutOfScopeMetrics | None:
    if not (rows := decisions.labels == OUT_OF_SCOPE).any():
        return None
    abstained = proportion(decisions.correct[rows], decisions.weights[rows])
    return OutOfScopeMetrics(int(rows.sum()), abstained)


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """`change` is the version's value minus the baseline's, with paired 95% intervals.

    `changed`, `fixed` and `broken` count the rows whose decision differs, became right and became
    wrong.
    """

    rows: int
    before: Metrics
    after: Metrics
    change: dict[str, Interval]
    groups_before: dict[str, classes.GroupMetrics | None]
    groups_after: dict[str, classes.GroupMetrics | None]
    changed: int
    fixed: int
    broken: int


def compare(after: Adjuster, before: Adjuster, data: LabelledData, spec: ModelSpec) -> Comparison:
    """Score a version (`after`) and a baseline (`before`) on the same rows, as `report` does.

    Example:
        compare(adjuster, Adjuster(spec.classes), data, spec).change["log_loss"].high < 0
    """
    data, outside = _labelled_rows(data, after, before)

    def scored(adjuster: Adjuster) -> tuple[Scores, Decisions, Summary]:
        if spec.task == "multilabel":
            tags = TagScores.of([(adjuster, data)])
            return tags.scores, Decisions.of(tags.scores), tags.summary(spec)
        scores = Scores.of([(adjuster, data)])
        decisions = Decisions.of(scores).with_out_of_scope(adjuster, data, outside)
        return scores, decisions, Summary.of(scores, spec, None, decisions)

    (new_scores, new, new_summary), (old_scores, old, old_summary) = scored(after), scored(before)
    changed = new.decided != old.decided
    if spec.task == "multilabel":

        def differs(scored: Scored, _: Array) -> Array:
            return (scored.decided != before.score(scored.outputs).decided).any(axis=1)

        changed = measure([(after, data)], {"changed": differs})["changed"]
    return Comparison(
        rows=len(new.labels),
        before=old_summary.metrics(),
        after=new_summary.metrics(),
        change=new_summary.change_from(old_summary, Bounds.of([(after, data)], before)),
        groups_before=classes.by_group(old_scores, spec),
        groups_after=classes.by_group(new_scores, spec),
        changed=int(np.count_nonzero(changed)),
        fixed=int(np.count_nonzero(new.correct & ~old.correct)),
        broken=int(np.count_nonzero(old.correct & ~new.correct)),
    )
