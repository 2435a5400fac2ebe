"""A whole fit: the method, its out-of-fold figures, and the extras that rest on them."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import observed_prior, row_weights
from calibrant.core.data.spec import ModelSpec
from calibrant.core.methods.base import Fit, Fitted, Fold, Method, Problem
from calibrant.core.metrics.scores import Scores
from calibrant.core.metrics.summary import changes, figures
from calibrant.core.request import (
    FitRequest,
    check_fields,
    check_training_set,
    method_named,
    validate_request,
)
from calibrant.core.selection.diagnostics import AT_CHANCE, at_chance, cautions, miscalibration
from calibrant.core.selection.folds import HeldOut, fit_fold, held_out_rows
from calibrant.core.uncertainty import BUILDERS
from calibrant.core.uncertainty.base import Evidence
from calibrant.core.version import HeldOutMetrics, Version, VersionMetadata


@dataclass(frozen=True, slots=True)
class Outcome:
    """An adjuster, and the evidence for it."""

    adjuster: Adjuster
    request: FitRequest
    device: str
    problem: Problem
    fitted: Fitted
    metrics: HeldOutMetrics
    warnings: tuple[str, ...]
    promotable: bool
    held_out: HeldOut
    scores: Scores
    """The held-out rows' scores."""

    @property
    def metadata(self) -> VersionMetadata:
        """What the version says of itself."""
        request, details = self.request, dict(self.fitted.details)
        prior = request.prior or ("validation" if self.problem.prior is None else "balanced")
        document = {
            "method": request.method,
            "objective": "f1" if request.objective == "f1" else self.problem.objective,
            "params": dict(self.fitted.params),
            "metrics": asdict(self.metrics),
            "warnings": list(self.warnings),
            "device": self.device,
            "prior": prior if isinstance(prior, str) else "explicit",
            "coverage": request.coverage,
            "target_accuracy": request.target_accuracy,
            "curve": details.pop("curve", None),
            "leaderboard": details.pop("leaderboard", None),
            "details": details,
            "coverage_by": request.coverage_by,
            "target": request.target,
            "confidence": request.confidence_level,
            "tags": request.tags,
            "description": request.description,
        }
        return VersionMetadata.of(self.adjuster, document)

    def record(self) -> dict[str, Any]:
        """`metadata`, as JSON."""
        return self.metadata.as_json()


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
    """Fit `request` on the labelled rows of `data`, on the backend that `data` names."""
    check_fields(request)
    request = replace(request, coverage_by=request.coverage_by or "marginal")
    data, method = data.known(), method_named(request.method)
    has_features = data.outputs.features is not None
    problem = replace(
        validate_request(method, request, spec, rows=len(data), has_features=has_features),
        train=None if train is None else train.known(),
        trainers=trainers or {},
        progress=lambda done: progress(0.7 * done),
    )
    if train is not None:
        check_training_set(method, train, data)
    fitted = _fit_method(method, data, problem)
    folds = fitted.folds or _cross_validate(partial(_fit_method, method), data, problem, progress)
    progress(0.9)

    held_out = HeldOut.of(folds, data, problem)
    scores = held_out.scores()
    raw = held_out.under(Adjuster(spec.classes, InputTransform(head=data.intake.head))).scores()
    metrics = HeldOutMetrics(
        **asdict(figures(scores, spec, problem.prior)),
        rows=len(scores.labels),
        raw=figures(raw, spec, problem.prior),
        change=changes(scores, raw, spec, problem.prior),
    )

    suspect = at_chance(data)
    warnings = [AT_CHANCE] * suspect + [*cautions(data, spec.classes, raw), *fitted.warnings]
    prior = (
        observed_prior(data.class_sizes, spec.counts) if problem.prior is None else problem.prior
    )
    adjuster = replace(fitted.adjuster(spec, data.intake), prior=prior)
    weights = row_weights(scores.labels, problem.prior)
    warnings += miscalibration(metrics.ece, weights)
    evidence = Evidence(
        request, problem, data, adjuster, held_out, scores, weights, warnings.append
    )
    extras = {name: extra for name, build in BUILDERS.items() if (extra := build(evidence))}
    return Outcome(
        adjuster=replace(adjuster, extras=extras),
        request=request,
        device=str(data.backend.device),
        problem=problem,
        fitted=replace(fitted, folds=folds),
        metrics=metrics,
        warnings=tuple(warnings),
        promotable=fitted.promotable and not suspect,
        held_out=held_out,
        scores=scores,
    )


def _fit_method(method: Method, data: LabelledData, problem: Problem) -> Fitted:
    """A method that only calibrates serves a cost or a distance by deciding on its least."""
    fitted = method.fit(data, problem)
    has_weighed_rules = bool(fitted.folds)
    if method.objective != "log_loss" or has_weighed_rules:
        return fitted
    return replace(fitted, rule=problem.spec.penalty(problem.objective))


def _cross_validate(
    fit: Fit, data: LabelledData, problem: Problem, progress: Callable[[float], None]
) -> tuple[Fold, ...]:
    splits, folds = held_out_rows(data.labels), []
    for done, rows in enumerate(splits):
        progress(0.7 + 0.2 * done / len(splits))
        folds.append(fit_fold(fit, data, problem, rows))
    return tuple(folds)
