"""Accuracy, class prior and drift of unlabelled outputs, for datasets and live traffic alike."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Threshold
from calibrant.core.adjuster.base import Penalty
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.intervals import Interval
from calibrant.core.outputs import Outputs
from calibrant.core.predict import refuse_for_tags
from calibrant.core.selection.diagnostics import at_chance
from calibrant.core.shift import LEVEL, Z, drift, metrics, normal_cdf, probit
from calibrant.core.shift.base_estimates import (
    NAMES,
    BaseEstimate,
    Evidence,
    Mixture,
    base_estimates,
)
from calibrant.core.shift.drift import Drift, LabelShiftModel
from calibrant.core.shift.label_shift import PriorFit, arcsine, bbse, share, total_variation
from calibrant.core.shift.metrics import RateEstimates
from calibrant.core.shift.published import ByMethod
from calibrant.core.shift.reference import Reference, common_floor, floor_of
from calibrant.core.shift.residuals import Residual, residual_correction
from calibrant.core.shift.sample import (
    PredictionSummary,
    Sample,
    effective_rows,
    positions,
    sample_size,
    some_rows,
    summary_size,
)
from calibrant.core.version import MetadataSummary

P = TypeVar("P", bound=Penalty)

FEW_ROWS = 200
_MIN_ROWS = 20
"""Fewer rows cannot show that a model is stuck."""
_WEAK = 0.08
"""Tjur's R² on the reference. Under this, the benchmark's label shifts often went undetected."""
_FAR_PRIOR = 0.4
"""A total variation past which label shift is hard to tell from a collapsed model."""
_MAX_UNEXPLAINED, _MIN_SPREAD = 3.0, 0.12
"""No shift of the design models lay past these limits, so nothing is known of the error there."""
_CLASS_ERROR = 1.4
"""How much larger the method's error is for one class's precision or recall than for accuracy.
It was set on the design models."""
_COVARIATE_SHARE = 0.8
"""How much of a change's extrapolated part `adapt` discounts. At 0.6, natural shifts of the design
models were promoted that raised log loss by a third. At 1, half as many label shifts were."""
_MAX_UNTESTED = 0.2
"""The probability of other drift past which `adapt` does not promote. Half of it would refuse
true label shifts of strong models, for little gain in safety."""
_PRIOR_ERROR = 0.8
"""The error of the prior for each probit that other drift adds to the error of accuracy. It
was set on the design models."""


@dataclass(frozen=True, slots=True)
class EstimatedLca:
    all: float
    mistakes: float


@dataclass(frozen=True, slots=True)
class PriorByMethod:
    em: list[float]
    bbse: list[float]


@dataclass(frozen=True, slots=True)
class MovedClass:
    """A class whose share has surely changed from `reference`."""

    name: str
    reference: float
    estimate: float
    low: float
    high: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Estimate:
    """Intervals are of `level`, and lists of shares are in class order."""

    withheld: str | None = None
    """Why there is no estimate. The six metrics that follow are then null."""
    accuracy: Interval | None = None
    balanced_accuracy: float | None = None
    precision: Interval | None = None
    """Of `target_class`. Null if that is never decided."""
    recall: Interval | None = None
    cost_interval: Interval | None = None
    lca: EstimatedLca | None = None
    cost: float | None = None
    """The estimate in `cost_interval`."""
    target_class: str | None
    """The class of the version's operating point, or else the rarer of two classes."""
    reference_accuracy: float
    base_estimates: dict[str, float]
    base_weights: dict[str, float]
    by_method: ByMethod
    class_prior: list[float]
    class_prior_low: list[float]
    class_prior_high: list[float]
    moved_classes: list[MovedClass]
    """The largest change first."""
    class_prior_by_method: PriorByMethod
    reference_prior: list[float]
    drift: Drift
    rows: int
    level: float = LEVEL
    learned_from: list[str]
    warnings: list[str]


@dataclass(frozen=True, slots=True)
class Analysis:
    """A target under each model of the shift, and the weights that follow from their tests."""

    reference: Reference
    sample: Sample
    summary: PredictionSummary
    adapted: LabelShiftModel
    rescaled: LabelShiftModel
    bases: list[BaseEstimate]
    accuracies: RateEstimates
    class_mix_p_value: float
    other_p_value: float
    evidence: Evidence
    mixture: Mixture

    @classmethod
    def of(cls, reference: Reference, outputs: Outputs, rows: Vector | None = None) -> "Analysis":
        """`rows` are the rising row numbers to read; by default all."""
        rows = np.arange(len(outputs)) if rows is None else rows
        adjuster, classes, floor = reference.adjuster, len(reference.prior), reference.floor
        few, many = (
            rows[some_rows(len(rows), most)]
            for most in (sample_size(outputs, classes), summary_size(classes))
        )
        sample = Sample.read(outputs, few, adjuster, floor)
        calibrate = reference.calibration.probabilities
        summary = PredictionSummary.read(
            outputs, many, adjuster, reference.temperature, calibrate, floor
        )
        assert summary.calibrated is not None
        fit = PriorFit.of(summary.calibrated, summary.weights, reference.source)
        adapted = LabelShiftModel.of(reference, sample, fit=fit)
        rescaled = LabelShiftModel.rescaled(reference, sample)
        bases = base_estimates(reference, sample, adapted, rescaled)
        measured = reference.sample.weights @ (reference.sample.decided == reference.labels)
        offset = reference.accuracy - float(measured)
        accuracies = RateEstimates.of(metrics.accuracy, reference, sample, bases, fit, offset)
        assert accuracies is not None

        by_features = drift.feature_differences(reference, sample, adapted.reference_weights)
        tests = [*adapted.differences, *by_features]
        adapted_z = max(abs(each.z) for each in tests)
        class_mix_p_value = drift.class_mix_p_value(reference.summary, summary, fit)
        old_shares = np.pad(reference.prior, (0, len(adjuster.decisions) - classes))
        evidence = Evidence(
            classes=classes,
            reference_accuracy=reference.accuracy,
            identification=reference.identification,
            chance_accuracy=float(sample.weights @ old_shares[sample.decided]),
            moved=total_variation(sample.weights @ adapted.unadapted, reference.prior),
            prior_z=-float(probit(class_mix_p_value / 2, 1e-15)),
            extrapolated=fit.extrapolated,
            adapted_z=adapted_z,
            adapted_unexplained=adapted.unexplained,
            rescaled_z=max([rescaled.z, *(each.z for each in by_features)]),
            explained=rescaled.fit.explained,
            unexplained=rescaled.unexplained,
        )
        p_values = class_mix_p_value, drift.bonferroni(adapted_z, len(tests))
        parts = reference, sample, summary, adapted, rescaled, bases, accuracies
        return cls(*parts, *p_values, evidence, Mixture.of(evidence, accuracies.probits))

    @property
    def is_other(self) -> bool:
        return drift.drift_kind(self.class_mix_p_value, self.other_p_value) == "other"

    @property
    def shift_features(self) -> Vector:
        """Shifts that are close in these make for similar errors."""
        e, changes = self.evidence, self.accuracies.probits - probit(self.reference.accuracy)
        scale = math.log(self.rescaled.scale)
        return np.arcsinh([*changes, e.unexplained, e.explained, scale])

    @property
    def method_half_width(self) -> float:
        """What the interval of accuracy owes to other errors than sampling, in probits."""
        variances = self.mixture.method_variances(self.accuracies.probits)
        return Z * math.sqrt(self.mixture.probabilities @ variances)


def estimate_performance(
    adjuster: Adjuster,
    spec: ModelSpec,
    reference: LabelledData,
    target: Outputs,
    fitted_here: MetadataSummary | None = None,
) -> Estimate:
    """Estimate how a version does on outputs that have no labels.

    Args:
        adjuster: The version whose decisions are judged.
        spec: The model. Its costs and hierarchy, if it has them, are estimated too.
        reference: Labelled rows from before the shift.
        target: The new outputs, with the row columns that the version needs.
        fitted_here: The version's metadata, if it was fitted on `reference`.

    Example:
        >>> estimate_performance(version.adjuster, spec, validation, Outputs(logits=z)).accuracy
    """
    refuse_for_tags(["estimate"] * (spec.task == "multilabel"))
    floor = common_floor(floor_of(reference.outputs), floor_of(target))
    return estimate(Reference.of(reference, adjuster, floor, fitted_here), target, spec)


def estimate(
    reference: Reference,
    outputs: Outputs,
    spec: ModelSpec,
    residuals: Callable[[], Mapping[str, Residual]] = dict,
) -> Estimate:
    """`estimate_performance` from a prepared reference.

    `residuals` gives those of labelled shifts, by name. It is called only under drift that label
    shift does not explain.
    """
    analysis = Analysis.of(reference, outputs)
    sample, mixture, summary = analysis.sample, analysis.mixture, analysis.summary
    withheld = _why_withheld(analysis)
    learned = residuals() if analysis.is_other and not withheld else {}
    prior, low, high, moved = _prior(analysis, bool(withheld))
    p_values = analysis.class_mix_p_value, analysis.other_p_value
    kind = "other" if withheld else drift.drift_kind(*p_values)
    found = Drift(
        drifted=kind != "none",
        kind=kind,
        p_value=min(1.0, 2 * min(p_values)),
        class_mix_p_value=p_values[0],
        other_p_value=p_values[1],
        class_mix_distance=total_variation(prior, reference.prior),
        logit_scale=analysis.rescaled.scale,
        strange_share=drift.ood_share(reference, sample),
    )
    column = target_column(reference.adjuster, reference.prior)
    by_method = reference.published.estimates(summary)
    by_confusion = bbse(reference.summary_labels, reference.summary, summary, reference.prior)
    without_metrics = Estimate(
        withheld=withheld,
        target_class=None if column is None else spec.classes[column],
        reference_accuracy=reference.accuracy,
        base_estimates=dict(
            zip(NAMES, normal_cdf(analysis.accuracies.probits).tolist(), strict=True)
        ),
        base_weights=dict(zip(NAMES, mixture.weights.tolist(), strict=True)),
        by_method=by_method,
        class_prior=prior.tolist(),
        class_prior_low=low.tolist(),
        class_prior_high=high.tolist(),
        moved_classes=moved,
        class_prior_by_method=PriorByMethod(
            analysis.adapted.fit.em.tolist(), by_confusion.tolist()
        ),
        reference_prior=reference.published.prior.tolist(),
        drift=found,
        rows=len(outputs),
        learned_from=sorted(learned),
        warnings=[withheld] if withheld else _warnings(analysis, spec, found, by_method),
    )
    return without_metrics if withheld else _with_metrics(without_metrics, analysis, spec, learned)


def target_column(adjuster: Adjuster, prior: Vector) -> int | None:
    """The class whose precision and recall matter most, if there is one."""
    if isinstance(adjuster.rule, Threshold):
        return adjuster.rule.index
    return int(prior[1] <= prior[0] + 0.05) if len(prior) == 2 else None


def if_priced(penalty: P | None, adjuster: Adjuster) -> P | None:
    """The penalty, unless it lacks the version's actions, as replaced costs or a hierarchy may."""
    actions = adjuster.decisions[len(adjuster.classes) :]
    return penalty if penalty is not None and penalty.actions[: len(actions)] == actions else None


def _with_metrics(
    found: Estimate, analysis: Analysis, spec: ModelSpec, residuals: Mapping[str, Residual]
) -> Estimate:
    given, fit = (analysis.reference, analysis.sample, analysis.bases), analysis.adapted.fit
    correction, factor = residual_correction(
        analysis.shift_features, analysis.method_half_width, list(residuals.values())
    )
    mixture = analysis.mixture.corrected(correction, factor)
    accuracy = analysis.accuracies.interval(mixture)
    blend, step = mixture.weights @ analysis.accuracies.probits, min(mixture.offset, -0.1)
    mistakes_per_probit = float(1 - normal_cdf(-blend - step) / normal_cdf(-blend)) / step

    def of_target(rate: Callable[[int], metrics.Rate]) -> Interval | None:
        if found.target_class is None:
            return None
        rates = RateEstimates.of(rate(spec.classes.index(found.target_class)), *given, fit)
        wider = replace(mixture, factor=_CLASS_ERROR * max(factor, 1))
        return None if rates is None else rates.interval(wider)

    def mean_of(penalty: Penalty | None) -> Interval | None:
        penalty = if_priced(penalty, analysis.reference.adjuster)
        if penalty is None or _lacks_amounts(analysis, penalty):
            return None
        return metrics.mean_penalty(penalty, *given, fit, mixture, mistakes_per_probit)

    mistakes = max(1 - accuracy.estimate, 1e-9)
    cost, lca = mean_of(spec.costs), mean_of(spec.hierarchy)
    return replace(
        found,
        accuracy=accuracy,
        balanced_accuracy=metrics.balanced_accuracy(*given, mixture),
        precision=of_target(metrics.precision),
        recall=of_target(metrics.recall),
        cost=None if cost is None else cost.estimate,
        cost_interval=cost,
        lca=None if lca is None else EstimatedLca(lca.estimate, lca.estimate / mistakes),
    )


def _lacks_amounts(analysis: Analysis, penalty: Penalty) -> bool:
    samples = analysis.sample, analysis.reference.sample
    return "amounts" in penalty.needs and any(each.columns.amounts is None for each in samples)


def _prior(analysis: Analysis, withheld: bool) -> tuple[Vector, Vector, Vector, list[MovedClass]]:
    """The likelier of the old and new priors, its intervals' ends, and the classes that moved."""
    source, weights = analysis.reference.prior, analysis.mixture.weights
    if withheld:
        return source, np.zeros(len(source)), np.ones(len(source)), []
    # A mean of the two would inflate rare classes by a part of whatever other drift fakes.
    new = weights[1:3] @ np.array([base.prior for base in analysis.bases[1:3]])
    changed = new.sum() >= 0.5
    prior = new / new.sum() if changed else source
    model = analysis.rescaled if analysis.is_other else analysis.adapted
    unexplained = _PRIOR_ERROR * analysis.mixture.untested_error
    own_error = math.hypot(unexplained, effective_rows(analysis.summary.weights) ** -0.5)

    def bounds(z: float) -> tuple[Vector, Vector]:
        low, high = model.fit.bounds(z, unexplained)
        least, most = (share(arcsine(prior) + side * z * own_error) for side in (-1, 1))
        return np.minimum(low, least), np.maximum(high, most)

    low, high = bounds(Z)
    sure_z = -float(probit(drift.SIGNIFICANCE / len(source), 1e-15))
    least, most = bounds(sure_z)
    sure = ((source < least) | (most < source)) & (np.abs(model.fit.change_z) > sure_z)
    sure &= drift.drift_kind(analysis.class_mix_p_value, analysis.other_p_value) != "none"
    shares = np.array([analysis.reference.published.prior, prior, low, high])
    moved = [
        MovedClass(analysis.reference.adjuster.classes[column], *shares[:, column].tolist())
        for column in np.argsort(-np.abs(prior - source), kind="stable")
        if sure[column]
    ]
    return prior, low, high, moved


def _why_withheld(analysis: Analysis) -> str | None:
    reference, sample, distance = analysis.reference, analysis.sample, analysis.evidence.unexplained
    if effective_rows(sample.weights) < _MIN_ROWS - 0.5:
        return None
    if stuck := drift.stuck_share(reference, sample, analysis.adapted.reference_weights):
        cause = f"{stuck:.0%} of the rows have the same output, so the model may be stuck"
    elif analysis.is_other and (spread := sample.spread / reference.sample.spread) < _MIN_SPREAD:
        cause = f"the outputs vary only {spread:.0%} as much as they did, so the model may be stuck"
    elif analysis.is_other and distance > _MAX_UNEXPLAINED:
        cause = f"the outputs lie {distance:.1f} standard deviations from the reference's"
    else:
        return None
    return f"There is no estimate: {cause}. Check the model and its inputs, or label some rows."


def _warnings(analysis: Analysis, spec: ModelSpec, found: Drift, by_method: ByMethod) -> list[str]:
    reference = analysis.reference
    rows = effective_rows(reference.summary.weights)
    cautions = {
        f"With fewer than {FEW_ROWS} rows in the dataset or labelled rows in the reference, the "
        "estimate is rough and drift is hard to detect.": (
            min(effective_rows(analysis.summary.weights), rows) < FEW_ROWS - 0.5
        ),
        "The model makes almost no mistakes on the reference, so its confidence cannot be "
        "calibrated. Use a reference that it was not trained on.": (
            (1 - reference.accuracy) * rows < 4.5
        ),
        "The model tells the classes apart so poorly that its outputs say little of a shift, and "
        "the interval may be too narrow. Label some rows.": reference.identification < _WEAK,
        f"The class mix seems to have moved by {found.class_mix_distance:.0%}. A model that has "
        "collapsed onto a few classes looks the same: if the mix has not really changed, "
        f"accuracy is nearer `cot`, {by_method.cot:.2f}.": (
            found.kind == "class_mix" and found.class_mix_distance > _FAR_PRIOR
        ),
        "More than the class mix has changed, so `class_prior` is uncertain, and EM and BBSE "
        "mistake the model's new errors for a new mix.": found.kind == "other",
        "There is no estimate of cost, because the costs depend on `amounts` and the dataset or "
        "the reference has none.": spec.costs is not None and _lacks_amounts(analysis, spec.costs),
    }
    return [text for text, applies in cautions.items() if applies]


@dataclass(frozen=True, slots=True)
class Adaptation:
    """The prior to fit a version for, and what must hold before that version goes live."""

    prior: list[float]
    refusal: str | None
    """Why it must not, if label shift does not explain the drift."""
    plausible_priors: list[list[float]]
    """The version must gain under these too: the least that the prior may have moved. A gain is
    linear in the prior, so a move further than `prior` only adds to it."""


def adaptation(reference: Reference, outputs: Outputs) -> Adaptation:
    """What `adapt` needs to know of unlabelled outputs."""
    analysis = Analysis.of(reference, outputs)
    refusal = withheld = _why_withheld(analysis)
    if not withheld and drift.drift_kind(analysis.class_mix_p_value, 1) == "none":
        refusal = "The class mix has not clearly changed."
    elif not withheld and (
        analysis.is_other or analysis.mixture.untested_probability > _MAX_UNTESTED
    ):
        refusal = "A change of class mix does not explain the drift."

    # Under covariate shift, which no test can rule out, only the identified part is a real change.
    fit, prior = analysis.adapted.fit, _prior(analysis, bool(withheld))[0]
    change = arcsine(prior) - arcsine(fit.source)
    credible = change * (1 - _COVARIATE_SHARE * (1 - fit.identification))
    # The classes' errors are nearly independent, so one margin serves for the move as a whole.
    distance = math.sqrt((1 - fit.source) @ (credible**2 / fit.variance))
    least = share(arcsine(fit.source) + credible * (1 - Z / max(distance, Z)))
    return Adaptation(prior.tolist(), refusal, [(least / least.sum()).tolist()])


def residual(reference: Reference, data: LabelledData) -> Residual | None:
    """The estimate's error on labelled rows, or None unless they are shifted and no easier.

    That rules out the training set, which looks easy and is easier still, and labels at chance.
    """
    known = data.known().sample(sample_size(data.outputs, data.classes))
    if at_chance(known):
        return None
    analysis = Analysis.of(reference, data.outputs, positions(known))
    if not analysis.is_other or _why_withheld(analysis):
        return None
    sample, mixture, accuracies = analysis.sample, analysis.mixture, analysis.accuracies
    true = float(probit(sample.weights @ (sample.decided == known.labels), 0.5 / len(known)))
    noise = Z * math.sqrt(mixture.probabilities @ accuracies.sampling_variances(mixture))
    if true - probit(reference.accuracy) > noise:
        return None
    error = true - float(probit(accuracies.interval(mixture).estimate))
    return Residual(analysis.shift_features, error, analysis.method_half_width, noise)
