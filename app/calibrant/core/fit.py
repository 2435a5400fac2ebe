"""A whole fit: the method, its decision rule, its out-of-fold metrics and its optional outputs."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Threshold
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.duplicates import deduplicated, row_hashes
from calibrant.core.data.priors import effective_size, observed_prior
from calibrant.core.data.spec import ModelSpec
from calibrant.core.methods.base import Fit, Fitted, Method, Problem
from calibrant.core.metrics.curves import NEVER, operating_point
from calibrant.core.metrics.intervals import group_totals
from calibrant.core.metrics.multilabel import TagScores
from calibrant.core.metrics.scores import Decisions, Scores, split_by_scope
from calibrant.core.metrics.summary import Bounds, Summary
from calibrant.core.multilabel import (
    calibrate_tags,
    distinct_rows,
    fit_tag_thresholds,
    loses_tag_recall,
    unmet_warning,
)
from calibrant.core.outputs import RowColumns
from calibrant.core.request import (
    FitRequest,
    check_fields,
    check_training_set,
    inherited_fields,
    method_named,
    read_target,
    validate_request,
)
from calibrant.core.selection import promotion
from calibrant.core.selection.diagnostics import AT_CHANCE, at_chance, cautions, miscalibration
from calibrant.core.selection.folds import HeldOut, cross_validate
from calibrant.core.selection.promotion import PromotionConditions, Verdict
from calibrant.core.uncertainty import BUILDERS
from calibrant.core.uncertainty.abstention import Abstention
from calibrant.core.uncertainty.base import Evidence
from calibrant.core.uncertainty.operating_points import fit_operating_point
from calibrant.core.version import HeldOutMetrics, HeldOutRows, Version, VersionMetadata

ONE_CLASS = (
    "Every label is of one class, so the fit could learn nothing about the others. "
    "Fit on rows of at least two classes."
)
NOT_VALIDATED = (
    "Nothing was validated: no labels were read, so the version has no metrics. It helps only if "
    "the rows really have this `prior`. A report on some labelled rows will show whether it does."
)
_MISSES_TARGET = "the rows do not show that it meets `target`."


@dataclass(frozen=True, slots=True)
class Outcome:
    """A fitted version, and the evidence that the promotion guard needs."""

    version: Version
    request: FitRequest
    """As the caller gave it, before it inherited anything."""
    problem: Problem
    fitted: Fitted
    held_out: HeldOut | None
    scores: Scores | None
    """The held-out rows' scores. A fit without labels has neither."""
    refusal: str | None
    """Why no job may promote it, whatever is live."""

    @property
    def adjuster(self) -> Adjuster:
        return self.version.adjuster

    @property
    def metadata(self) -> VersionMetadata:
        return self.version.metadata

    @property
    def metrics(self) -> HeldOutMetrics:
        assert self.metadata.metrics is not None
        return self.metadata.metrics

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(self.metadata.warnings)

    @property
    def promotable(self) -> bool:
        return self.refusal is None

    def record(self) -> dict[str, Any]:
        """`metadata`, as JSON."""
        return self.metadata.as_json()

    def judge(self, live: Version, conditions: PromotionConditions | None = None) -> Verdict:
        """Whether a job may put the version in the place of `live`, and why."""
        conditions = conditions or PromotionConditions()
        if refusal := self.refusal or conditions.refusal or self._dropped(live):
            return Verdict.refused(refusal)
        assert self.held_out is not None and self.scores is not None
        return promotion.guard(
            self.version, live, self.held_out, self.scores, self.problem, conditions.priors
        )

    def _dropped(self, live: Version) -> str | None:
        """What callers have from `live` and would lose, though the request did not give it up.

        That happens when `live` went live during the fit, or the model has lost a resource.
        """
        if not self.request.inherit:
            return None
        ours = inherited_fields(FitRequest(), self.metadata)
        ours |= {"method": self.metadata.method, "objective": self.metadata.objective}
        theirs = inherited_fields(self.request, live.metadata)
        lost = [name for name in theirs if not _is_same(theirs[name], ours.get(name))]
        lost += [f"include={name}" for name in live.adjuster.extras.keys() - self.adjuster.extras]
        if not lost:
            return None
        names = ", ".join(f"`{name}`" for name in lost)
        return f"it lacks the live version's {names}. Fit again, with `inherit` false to drop that."


def _is_same(first: object, second: object) -> bool:
    if isinstance(first, list) and isinstance(second, list):
        return np.allclose(first, second)
    return first == second


def fit(
    data: LabelledData,
    spec: ModelSpec,
    request: FitRequest,
    *,
    live: Version | None = None,
    train: LabelledData | None = None,
    trainers: Mapping[str, Fit] | None = None,
    progress: Callable[[float], None] = lambda done: None,
) -> Outcome:
    """Fit a version. The worker, the command line and `calibrant.fit` all call this.

    Args:
        data: The rows, on the backend to fit with. Unlabelled rows are left out.
        spec: The model's classes, counts, hierarchy, costs and head.
        request: What to fit.
        live: The version in service, by default the raw model. The fit inherits its settings, and
            keeps its decisions if calibrating would cost the rare classes much of their recall.
        train: The dataset that `params.train` names.
        trainers: The methods that need autograd, from `calibrant.training`.
        progress: Called with the share of the work that is done.

    Example:
        outcome = fit(data, spec, FitRequest(coverage=0.9))
        outcome.metrics.change["log_loss"], outcome.adjuster.score(outputs).probabilities
    """
    check_fields(request)
    raw = Adjuster(spec.classes, InputTransform(head=data.intake.head, task=spec.task))
    live = live if live is not None and request.inherit else Version.raw(raw)
    asked, inherited = request, inherited_fields(request, live.metadata, spec)
    request = replace(request, **inherited)
    method = method_named(request.method)

    data, outside = replace(data, intake=replace(data.intake, kind=data.outputs.kind)), None
    if reads_labels := "prior" not in method.needs:
        data, outside = split_by_scope(data)
        if len(data):
            data = distinct_rows(data) if spec.task == "multilabel" else deduplicated(data)
    problem = replace(
        validate_request(
            method,
            request,
            spec,
            rows=len(data),
            has_features=data.outputs.features is not None,
            columns=_names(data.outputs.columns),
        ),
        train=None if train is None else train.known(),
        trainers=trainers or {},
        progress=lambda done: progress(0.9 * done),
    )
    if train is not None:
        check_training_set(method, train, data)
    if not reads_labels:
        result = _fit_without_labels(method, data, problem)
    elif spec.task == "multilabel":
        result = _fit_tags(data, problem, request, raw, live)
    else:
        result = _fit_classes(data, outside, problem, request, raw, live)
    progress(0.9)

    adjuster, fitted, scores = result.adjuster, result.fitted, result.scores
    details, results = dict(fitted.details), None
    document = _settings(request, problem) | {
        "params": dict(fitted.params),
        "metrics": result.metrics,
        "warnings": list(fitted.warnings),
        "device": str(data.backend.device),
        "inherited": list(inherited),
        "curve": details.pop("curve", None),
        "leaderboard": details.pop("leaderboard", None),
        "details": details,
    }
    if scores is not None:
        results = HeldOutRows(
            decided=scores.decided.astype(np.int32),
            log_loss=scores.log_loss.astype(np.float32),
            actions=adjuster.decisions[len(spec.classes) :],
            hashes=row_hashes(data),
            rows=np.concatenate([fold.rows for fold in fitted.folds]).astype(np.int32),
        )
    version = Version(adjuster, VersionMetadata.of(adjuster, document), results)
    return Outcome(version, asked, problem, fitted, result.held_out, scores, result.refusal)


@dataclass(frozen=True, slots=True)
class _Result:
    """What each kind of fit gives. `fitted` holds its folds, and all its warnings and details."""

    adjuster: Adjuster
    fitted: Fitted
    refusal: str | None
    metrics: HeldOutMetrics | None = None
    held_out: HeldOut | None = None
    scores: Scores | None = None


def _fit_classes(
    data: LabelledData,
    outside: LabelledData | None,
    problem: Problem,
    request: FitRequest,
    raw: Adjuster,
    live: Version,
) -> _Result:
    spec, method = problem.spec, method_named(request.method)
    first = replace(problem, progress=lambda done: problem.progress(0.8 * done))
    fitted = _fit_method(method, data, first)
    folds = fitted.folds or cross_validate(
        partial(_fit_method, method), data, problem, lambda done: problem.progress(0.8 + 0.2 * done)
    )
    if (prior := problem.prior) is None:
        prior = observed_prior(data.class_totals, spec.counts)
    adjuster = replace(fitted.adjuster(spec, data.intake), prior=prior)
    held_out, details = HeldOut.of(folds, data, problem), dict(fitted.details)
    raw_scores = held_out.under(raw).scores()
    checks = {ONE_CLASS: np.count_nonzero(data.class_sizes) < 2, AT_CHANCE: at_chance(data)}
    faults = [fault for fault, found in checks.items() if found]
    warnings = [*faults, *cautions(data, spec.classes, raw_scores), *fitted.warnings]
    refusal = None if fitted.promotable and not faults else "see the version's warnings."

    rule = adjuster.rule
    if target := read_target(request, spec):
        level = request.confidence_level
        point = fit_operating_point(target, level, adjuster, data, held_out, problem.prior, outside)
        rule, warnings = point.rule, [*warnings, *point.warnings]
        details["operating_point"] = point.choice and asdict(point.choice)
        refusal = refusal or (None if point.met else _MISSES_TARGET)
    elif (
        request.objective is None
        and problem.objective == "log_loss"
        and promotion.loses_rare_recall(adjuster, live.adjuster, data, problem.prior)
    ):
        rule = adjuster.keeping(live.adjuster, live.number).rule
        warnings.append(_kept_decisions(live))
    if rule is not adjuster.rule:
        adjuster, held_out = replace(adjuster, rule=rule), held_out.deciding_by(rule)

    scores = held_out.scores()
    weights = scores.weights(problem.prior)
    evidence = Evidence(
        request, problem, data, adjuster, held_out, scores, weights, warnings.append, outside
    )
    extras = {name: extra for name, build in BUILDERS.items() if (extra := build(evidence))}
    adjuster = replace(adjuster, extras=extras)
    abstention = extras.get("abstain")
    if isinstance(abstention, Abstention) and abstention.threshold >= NEVER:
        refusal = refusal or "it would abstain on every row. See the version's warnings."
    metrics = _metrics(replace(evidence, adjuster=adjuster), raw, raw_scores)
    warnings += miscalibration(metrics.ece, weights)

    fitted = replace(fitted, folds=folds, warnings=tuple(warnings), details=details)
    return _Result(adjuster, fitted, refusal, metrics, held_out, scores)


def _fit_tags(
    data: LabelledData, problem: Problem, request: FitRequest, raw: Adjuster, live: Version
) -> _Result:
    spec, fitted = problem.spec, calibrate_tags(data, problem)
    adjuster, held_out = fitted.adjuster(spec, data.intake), HeldOut.of(fitted.folds, data, problem)
    warnings, details = list(fitted.warnings), {}
    refusal = None if data.labels.max() == 1 else "no row has a tag."
    if target := read_target(request, spec):
        rule, unmet = fit_tag_thresholds(target, request.confidence_level, held_out, spec.classes)
        adjuster, held_out = replace(adjuster, rule=rule), held_out.deciding_by(rule)
        if unmet:
            warnings.append(unmet_warning(unmet))
            details["tags_without_guarantee"] = unmet
        if len(unmet) == (data.classes if target.column is None else 1):
            refusal = refusal or _MISSES_TARGET

    after, before = TagScores.of(held_out.parts), TagScores.of(held_out.under(raw).parts)
    if request.objective is None and target is None:
        theirs = TagScores.of(held_out.under(live.adjuster).parts) if live.number else before
        if loses_tag_recall(after, theirs):
            adjuster = adjuster.keeping(live.adjuster, live.number)
            held_out = held_out.deciding_by(adjuster.rule)
            after = TagScores.of(held_out.parts)
            warnings.append(_kept_decisions(live))
    summaries = after.summary(spec), before.summary(spec)
    metrics = _held_out_metrics(
        *summaries, Bounds.of(held_out.parts, raw), len(after.scores.labels), data
    )
    fitted = replace(fitted, warnings=tuple(warnings), details=details)
    return _Result(adjuster, fitted, refusal, metrics, held_out, after.scores)


def _fit_without_labels(method: Method, data: LabelledData, problem: Problem) -> _Result:
    fitted = method.fit(data, problem)
    adjuster = replace(fitted.adjuster(problem.spec, data.intake), prior=problem.prior)
    fitted = replace(fitted, warnings=(*fitted.warnings, NOT_VALIDATED))
    return _Result(adjuster, fitted, "nothing was validated. Promote it yourself if you want it.")


def _kept_decisions(live: Version) -> str:
    source = "the live version" if live.number else "the raw model"
    return (
        "Deciding by the calibrated probabilities could cost the rare classes much of their "
        f"recall, so the version keeps the decisions of {source}. "
        "To change them, name an `objective` or a `target`."
    )


def _names(columns: RowColumns) -> list[str]:
    return ["amounts"] * (columns.amounts is not None) + [f"segments.{n}" for n in columns.segments]


def _fit_method(method: Method, data: LabelledData, problem: Problem) -> Fitted:
    """A method that only calibrates decides by least expected cost or distance, if asked to."""
    fitted = method.fit(data, problem)
    has_compared_rules = bool(fitted.folds)
    if method.objective != "log_loss" or has_compared_rules:
        return fitted
    return replace(fitted, rule=problem.spec.penalty(problem.objective))


def _metrics(evidence: Evidence, raw: Adjuster, raw_scores: Scores) -> HeldOutMetrics:
    data, adjuster, problem = evidence.data, evidence.adjuster, evidence.problem

    def summarised(adjuster: Adjuster, scores: Scores) -> tuple[Decisions, Summary]:
        decisions = Decisions.of(scores, problem.prior)
        decisions = decisions.with_out_of_scope(adjuster, data, evidence.out_of_scope)
        return decisions, Summary.of(scores, problem.spec, problem.prior, decisions)

    decisions, after = summarised(adjuster, evidence.scores)
    before = summarised(raw, raw_scores)[1]
    bounds = Bounds.of(evidence.held_out.parts, raw)
    metrics = _held_out_metrics(after, before, bounds, len(decisions.labels), data)
    if not isinstance(rule := adjuster.rule, Threshold):
        return metrics
    return replace(metrics, operating_point=operating_point(adjuster, decisions, rule.index))


def _held_out_metrics(
    after: Summary, raw: Summary, bounds: Bounds, rows: int, data: LabelledData
) -> HeldOutMetrics:
    weights, groups = data.columns.weights, data.columns.groups
    weights = np.ones(len(data)) if weights is None else weights
    return HeldOutMetrics(
        **asdict(after.metrics()),
        rows=rows,
        effective_rows=effective_size(weights if groups is None else group_totals(weights, groups)),
        raw=raw.metrics(),
        change=after.change_from(raw, bounds, out_of_fold=True),
    )


def _settings(request: FitRequest, problem: Problem) -> dict[str, Any]:
    """The fields of a version's metadata that record its request."""
    prior = "validation" if problem.prior is None else request.prior or "balanced"
    is_promised = request.target is not None or request.target_accuracy is not None
    return {
        "method": request.method,
        "objective": "f1" if request.objective == "f1" else problem.objective,
        "prior": prior if isinstance(prior, str) else "explicit",
        "coverage": request.coverage,
        "coverage_by": request.coverage_by if request.coverage else None,
        "target_accuracy": request.target_accuracy,
        "target": request.target,
        "confidence": request.confidence_level if is_promised else None,
        "tags": request.tags,
        "description": request.description,
    }
