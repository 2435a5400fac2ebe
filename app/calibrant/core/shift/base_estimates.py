"""Four models of what happened to a classifier, and the mixture that the evidence makes of them.

Each model yields class probabilities for the target's rows, and so a base estimate of any metric:

- unchanged: the reference's calibration still holds, as under no shift or covariate shift.
- adapted: only the class prior changed (label shift).
- rescaled: the prior and the scale of the logits changed.
- realigned: the logits were moved and stretched, and the prior is as it was.

The first three can be tested against the outputs. What probability they do not earn goes to a
fourth component, other drift, which blends the base estimates and is far less sure of the result.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.shift import LEVEL, Z, probit
from calibrant.core.shift.drift import LabelShiftModel
from calibrant.core.shift.label_shift import Calibration
from calibrant.core.shift.reference import Reference
from calibrant.core.shift.sample import Sample

NAMES = ("unchanged", "adapted", "rescaled", "realigned")

_LEAST_DRIFT = 0.04
"""In deviations: about the least that a test on a few thousand rows can see."""
_TAIL = (1 - LEVEL) / 2
_LOGISTIC_SCALE = Z / np.log(1 / _TAIL - 1)
"""A logistic distribution of this scale has the normal's interval at `LEVEL`, and longer tails."""


@dataclass(frozen=True, slots=True)
class BaseEstimate:
    """Probabilities of the target's rows, and the reference under the same model.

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
        same_prior(_realigned(reference, sample)),
    ]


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
    identification: float
    """Tjur's R² on the reference: near 0 for a weak classifier, and 1 for a perfect one."""
    prior_z: float
    """The evidence that the prior changed, in standard errors."""
    extrapolated: float
    """The part of that change which a weak classifier's outputs do not show."""
    adapted_z: float
    """The evidence against label shift alone."""
    adapted_explained: float
    """How much drift label shift alone explains."""
    adapted_unexplained: float
    """How much it leaves."""
    rescaled_z: float
    """The evidence against label shift with a change of scale."""
    explained: float
    """How much drift those two explain."""
    unexplained: float
    """How much they leave."""


@dataclass(frozen=True, slots=True)
class Constants:
    """Fitted on real models, with errors rounded up. `benchmarks.shift_design` fits them afresh."""

    changed_z: float = 1.4
    """At this many standard errors, label shift is as likely as no shift."""
    rejected_z: float = 3.25
    """At this many against it, a model is as likely wrong as right."""
    extrapolation: float = 3.9
    """Log odds against label shift for each unit of `extrapolated`. Covariate shift passes for a
    large change of prior when the classifier is weak."""
    spurious_change: float = 3.3
    """The apparent label shift that comes with each deviation of unexplained drift."""
    binary_unchanged: float = 0.4
    """The weight of `unchanged` under other drift, when there are two classes."""
    loss: float = 0.5
    """Probits of accuracy that other drift takes unseen, times the reference's error rate."""
    further_loss: float = 0.22
    """The same for each probit of loss that the base estimates do see."""
    error_least: float = 0.06
    """A standard error, in probits, that every shift adds."""
    error_extrapolation: float = 0.13
    """What each probit between a component and `unchanged` adds."""
    error_rate: float = 0.26
    """Under other drift: what the reference's error rate adds."""
    error_change: float = 0.38
    """Under other drift: what each probit of estimated change adds."""
    error_binary: float = 0.65
    """Under other drift: what an apparent label shift adds, when two classes cannot test it."""


@dataclass(frozen=True, slots=True)
class Mixture:
    """The distribution of a metric, with a component for each of no shift, label shift, label
    shift with a change of scale, and other drift. Arrays have the components first."""

    probabilities: Vector
    blends: Vector
    """The weight that each component gives each base estimate."""
    offsets: Vector
    """What each adds to that blend, in probits of accuracy."""
    errors: Vector
    """Each one's own standard error, in probits of accuracy."""
    extrapolation_error: float
    factor: float = 1.0
    """The residual correction's, on all but the sampling error."""

    @classmethod
    def of(cls, evidence: Evidence, probits: Vector, constants: Constants | None = None) -> Self:
        """From base estimates of accuracy. A last axis on the inputs holds many cases at once."""
        e, c = evidence, constants or Constants()
        binary, error_rate = e.classes == 2, 1 - e.reference_accuracy

        def fits(z: float) -> Vector:
            return _logistic((c.rejected_z**2 - z**2) / 2 - c.extrapolation * e.extrapolated)

        changed, label_shift = _logistic((e.prior_z**2 - c.changed_z**2) / 2), fits(e.adapted_z)
        # With two classes a row has one number, and a change of its scale cannot be tested.
        scale_shift = fits(e.rescaled_z) * (1 - binary)
        probabilities = np.array(
            [
                label_shift * (1 - changed),
                label_shift * changed,
                (1 - label_shift) * scale_shift,
                (1 - label_shift) * (1 - scale_shift),
            ]
        )

        # Under other drift, a new prior is believed as far as it exceeds what such drift fakes.
        drift = np.minimum(e.unexplained + e.adapted_unexplained / 2, 1) + _LEAST_DRIFT
        real = e.explained**2 / (e.explained**2 + (c.spurious_change * drift) ** 2)
        kept, zero = c.binary_unchanged * binary, np.zeros_like(real)
        other = np.array([kept, zero, (1 - kept) * real, (1 - kept) * (1 - real)])
        blends = np.array([*np.multiply.outer(np.eye(4)[:3], zero + 1), other])

        # Models lose more than their outputs show, but a weak one has little to lose.
        seen, strength = probit(e.reference_accuracy) - (other * probits).sum(0), e.identification
        loss = np.sqrt(strength) * (c.loss * error_rate + c.further_loss * np.maximum(seen, 0))
        variance = (
            c.error_least**2
            + (c.error_rate * error_rate) ** 2
            + (c.error_change * (seen + loss)) ** 2
            + (c.error_binary * binary * np.minimum(e.adapted_explained, 1)) ** 2 * strength
        )
        errors = np.array([zero, zero + c.error_least, zero + c.error_least, np.sqrt(variance)])
        offsets = np.array([zero, zero, zero, -loss])
        return cls(probabilities, blends, offsets, errors, c.error_extrapolation)

    @property
    def weights(self) -> Vector:
        """Of the base estimates, over all components."""
        return np.asarray(self.probabilities @ self.blends)

    @property
    def offset(self) -> float:
        return float(self.probabilities @ self.offsets)

    def corrected(self, offset: float, factor: float) -> Self:
        return replace(self, offsets=self.offsets + offset, factor=factor)

    def blended(self, values: Vector) -> Vector:
        """Each component's mean of one value for each base estimate."""
        return np.asarray((self.blends * values).sum(axis=1))

    def method_variances(self, values: Vector, unit: float = 1.0) -> Vector:
        """Each component's. `unit` is what one probit of accuracy is worth in `values`."""
        means = self.blended(values)
        disagreement = np.abs(self.blended(values**2) - means**2)
        extrapolation = self.extrapolation_error * (means + unit * self.offsets - values[0])
        variances = disagreement + extrapolation**2 + (unit * self.errors) ** 2
        return np.asarray(self.factor**2 * variances)

    def quantiles(self, values: Vector, sampling_variances: Vector, unit: float = 1.0) -> Vector:
        """The median and the ends of the interval, from a metric's base estimates, by bisection."""
        centres = self.blended(values) + unit * self.offsets
        variances = sampling_variances + self.method_variances(values, unit)
        scales = _LOGISTIC_SCALE * np.sqrt(variances) + 1e-100
        shares = np.multiply.outer([0.5, _TAIL, 1 - _TAIL], np.ones_like(centres[0]))
        low, high = (centres - 3 * scales).min(axis=0), (centres + 3 * scales).max(axis=0)
        for _ in range(30):
            middle = np.broadcast_to((low + high) / 2, shares.shape)
            below = self.probabilities * _logistic((middle[:, None] - centres) / scales)
            short = below.sum(axis=1) < shares
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return np.asarray(high)


def _logistic(log_odds: Vector | float) -> Vector:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)
