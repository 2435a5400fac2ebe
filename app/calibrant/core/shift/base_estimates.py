"""Five accounts of what happened to a classifier, and how much weight the evidence gives each.

Each account yields class probabilities for the target's rows, and so an estimate of any metric:

- unchanged: the reference's calibration still holds, as under covariate shift.
- adapted: only the class prior changed (label shift).
- rescaled: the prior and the scale of the logits changed.
- rebalanced: the prior is as it was, and the classifier has come to favour some classes.
- realigned: the logits were moved and stretched.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.shift import probit
from calibrant.core.shift.drift import LabelShiftModel
from calibrant.core.shift.label_shift import Calibration, matching_bias, reweighted
from calibrant.core.shift.reference import Reference
from calibrant.core.shift.sample import Sample, effective_rows

NAMES = ("unchanged", "adapted", "rescaled", "rebalanced", "realigned")

_MARGIN = 0.3
"""Standard errors more than `rejected_z`, which brings a test to the drift test's own level."""
_LEAST_LOG_SCALE, _LEAST_DRIFT = 0.08, 0.04
"""A smaller change of scale explains nothing, and this much drift is always supposed. Both were
fitted with `Constants`."""


@dataclass(frozen=True, slots=True)
class BaseEstimate:
    """Probabilities of the target's rows, and the reference under the same account.

    What the probabilities miss on the reference's labels is added back to the target's estimate.
    """

    probabilities: Vector
    prior: Vector
    reference_probabilities: Vector
    reference_weights: Vector


def base_estimates(
    reference: Reference, sample: Sample, adapted: LabelShiftModel, rescaled: LabelShiftModel
) -> list[BaseEstimate]:
    """In the order of `NAMES`."""

    def same_prior(probabilities: Vector) -> BaseEstimate:
        weights = reference.sample.weights
        return BaseEstimate(probabilities, reference.prior, reference.probabilities, weights)

    def new_prior(model: LabelShiftModel) -> BaseEstimate:
        old = model.reference_probabilities, model.reference_weights
        return BaseEstimate(model.probabilities, model.fit.prior, *old)

    return [
        same_prior(adapted.unadapted),
        new_prior(adapted),
        new_prior(rescaled),
        same_prior(_rebalanced(reference, sample, rescaled.unadapted)),
        same_prior(_realigned(reference, sample)),
    ]


def _rebalanced(reference: Reference, sample: Sample, probabilities: Vector) -> Vector:
    """Add the bias that undoes as much of the change in class shares as is not noise."""
    prior, rows = reference.prior, effective_rows(sample.weights)
    shares = sample.weights.astype(np.float32) @ probabilities
    noise = np.sum(prior * (1 - prior) / (shares + prior)) * (1 / rows + 1 / reference.rows)
    kept = min(1.0, noise / max(np.sum((shares - prior) ** 2 / (shares + prior)), 1e-12))
    sizes = rows * (prior + kept * (shares - prior))
    return reweighted(
        probabilities, np.exp(matching_bias(probabilities, rows * sample.weights, sizes))
    )


def _realigned(reference: Reference, sample: Sample) -> Vector:
    """The probabilities once the logits have the reference's mean and spread."""
    old, calibration = reference.sample, reference.calibration
    scale = calibration.scale * old.spread / sample.spread
    bias = calibration.bias + calibration.scale * old.mean - scale * sample.mean
    return Calibration(scale, bias).probabilities(sample.logits, sample.mask)


@dataclass(frozen=True, slots=True)
class Evidence:
    """What the weights depend on. Sizes are in standard deviations of the reference's rows."""

    classes: int
    reference_accuracy: float
    prior_z: float
    """The evidence that the prior changed, in standard errors."""
    extrapolated: float
    """The part of that change which a weak classifier's outputs do not show."""
    adapted_z: float
    """The evidence against label shift alone."""
    adapted_unexplained: float
    """How much drift label shift alone leaves."""
    rescaled_z: float
    """The evidence against label shift with a change of scale."""
    explained: float
    """How much drift those two explain."""
    unexplained: float
    """How much they leave."""
    log_scale: float


@dataclass(frozen=True, slots=True)
class Constants:
    """Fitted on real models and rounded. `python -m benchmarks.shift_design` fits them afresh."""

    changed_z: float = 2.4
    """At this many standard errors, a change of prior is half believed."""
    rejected_z: float = 2.8
    """At this many, label shift is half rejected."""
    large_change: float = 4.2
    """Other drift can pass for a large, weakly identified change, so that must fit more closely."""
    unchanged: float = 0.1
    """The weight of `unchanged` under drift that no model explains."""
    spurious_change: float = 3.0
    """The apparent label shift that comes with each deviation of unexplained drift."""
    spurious_rebalancing: float = 0.33
    """The same for the gap between `realigned` and `rebalanced`, in probits."""
    loss: float = 0.25
    """Probits of accuracy that unexplained drift takes unseen, times the reference's error rate."""
    further_loss: float = 0.12
    """The same for each probit of loss that the base estimates do see."""
    width_disagreement: float = 1.3
    """The method's half-width for each probit of weighted disagreement among base estimates."""
    width_label_shift: float = 0.07
    """Its least half-width under label shift."""
    width_least: float = 0.1
    """Its least half-width under drift that no model explains."""
    width_error_rate: float = 0.25
    """What the reference's error rate adds to that."""
    width_drift: float = 0.4
    """What each deviation of unexplained drift adds."""
    width_binary: float = 0.45
    """The same for explained drift, when two classes leave little to test the explanation by."""
    width_above: float = 0.75
    """The half-width above the estimate over that below. Drift seldom helps a model."""


@dataclass(frozen=True, slots=True)
class Combination:
    """The estimate is the weighted mean of the base estimates' probits, less `loss`."""

    weights: Vector
    loss: float
    drift_half_width: float
    """What drift that no model explains adds to an interval, in probits."""
    constants: Constants

    @classmethod
    def of(cls, evidence: Evidence, probits: Vector, constants: Constants | None = None) -> Self:
        """Weigh base estimates of accuracy. Each model of the shift is tried, the simplest first.

        Fields of `evidence` may be arrays, to weigh many cases at once.
        """
        e, c = evidence, constants or Constants()
        fits = _below(e.adapted_z, c.rejected_z + _MARGIN)
        no_shift = _below(e.prior_z, c.changed_z) * fits
        misfit = np.hypot(e.adapted_z, np.sqrt(c.large_change) * e.extrapolated)
        label_shift = _below(misfit, c.rejected_z)
        # With two classes a row has one number, and a change of its scale cannot be tested.
        scale_shift = _below(e.rescaled_z, c.rejected_z + _MARGIN) * (e.classes > 2)
        scale_shift *= np.maximum(fits, 1 - _below(abs(e.log_scale), _LEAST_LOG_SCALE))
        adapted, other = (1 - no_shift) * label_shift, (1 - no_shift) * (1 - label_shift)
        rest = other * (1 - scale_shift)

        # No model fits. An apparent change is believed as far as it exceeds what such drift fakes.
        drift = e.unexplained + e.adapted_unexplained / 2 + _LEAST_DRIFT
        real_change = 1 - _below(e.explained, c.spurious_change * drift, 2)
        rebalancing = np.maximum(probits[4] - probits[3], 0)
        real_bias = _below(rebalancing, c.spurious_rebalancing * drift, 2)
        corrected = rest * (1 - c.unchanged)
        weights = np.array(
            [
                no_shift + rest * c.unchanged,
                adapted,
                other * scale_shift + corrected * real_change,
                corrected * (1 - real_change) * real_bias,
                corrected * (1 - real_change) * (1 - real_bias),
            ]
        )
        error_rate = 1 - e.reference_accuracy
        seen = np.maximum(probit(e.reference_accuracy) - np.sum(weights * probits, axis=0), 0)
        loss = rest * (c.loss * error_rate + c.further_loss * seen)
        untested = (e.classes == 2) * np.minimum(np.hypot(e.explained, e.log_scale), 1)
        width = c.width_least + c.width_error_rate * error_rate + c.width_binary * untested
        width += c.width_drift * np.minimum(e.unexplained, 1)
        return cls(weights, loss, np.sqrt(rest) * width, c)

    def mean(self, values: Vector) -> Vector:
        return np.asarray(np.sum(self.weights * values, axis=0))

    def half_width(self, values: Vector, unit: float = 1.0) -> Vector:
        """The method's own error. `unit` is what one probit of accuracy is worth in `values`."""
        c, variance = self.constants, np.abs(self.mean((values - self.mean(values)) ** 2))
        least = np.hypot(c.width_label_shift * self.weights[1], self.drift_half_width)
        return np.asarray(np.hypot(c.width_disagreement * np.sqrt(variance), unit * least))

    def bounds(self, probits: Vector, centre: Any, method: Any, sampling: Any) -> Vector:
        """The ends of an interval. The errors are independent, so they add in squares.

        Covariate shift can look exactly like label shift, so the interval reaches `unchanged`.
        """
        gap = self.weights[1] * (probits[0] - probits[1])
        below = method**2 + np.minimum(gap, 0) ** 2
        above = (self.constants.width_above * method) ** 2 + np.maximum(gap, 0) ** 2
        return np.array(
            [centre - np.sqrt(below + sampling**2), centre + np.sqrt(above + sampling**2)]
        )


def _below(value: Vector | float, threshold: float, power: int = 12) -> Vector:
    """A smooth step from 1 down to 0, which is a half at `threshold`."""
    return np.asarray(1 / (1 + np.minimum(value / threshold, 1e6) ** power))
