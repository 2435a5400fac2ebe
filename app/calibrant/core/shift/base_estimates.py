"""Four base estimates of a shifted classifier, and the mixture that the evidence makes of them.

Each yields class probabilities for the target's rows, and so an estimate of any metric:

- unchanged: the reference's calibration still holds, as under no shift or covariate shift.
- adapted: only the class prior changed (label shift).
- rescaled: the prior and the scale of the logits changed.
- realigned: the logits were moved and stretched, and the prior is as it was.

No shift, label shift and a change of scale can be tested against the outputs. What probability they
do not earn goes to covariate shift and to corrupted inputs, which cannot, and are far less sure of
the result.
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
COMPONENTS = ("no shift", "label shift", "change of scale", "covariate shift", "corruption")
_UNTESTED = slice(3, None)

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
    """What the weights depend on. Drift is in standard deviations of the reference's rows."""

    classes: int
    reference_accuracy: float
    identification: float
    """Tjur's R² on the reference: near 0 for a weak classifier, and 1 for a perfect one."""
    chance_accuracy: float
    """That of the target's decisions, if they told nothing about labels of the old prior."""
    moved: float
    """The total variation between the target's mean probabilities and the reference's."""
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


@dataclass(frozen=True, slots=True)
class Constants:
    """Fitted on real models, with errors rounded up. `benchmarks.shift_design` fits them afresh."""

    changed_z: float = 1.65
    """At this many standard errors, label shift is as likely as no shift."""
    rejected_z: float = 3.25
    """At this many against it, a model is as likely wrong as right."""
    extrapolation: float = 3.3
    """Log odds against label shift for each unit of `extrapolated`. Covariate shift passes for a
    large change of prior when the classifier is weak."""
    few_classes: float = 4.0
    """With this many classes, corruption is as likely as covariate shift. With fewer, a new
    population alone fails the tests; with more, it seldom does."""
    usual_move: float = 0.19
    """The same for `moved`. Populations seldom move further, but broken inputs do."""
    spurious_change: float = 5.0
    """The apparent label shift that comes with each deviation of unexplained drift."""
    loss_by_drift: float = 0.17
    """Probits of accuracy that each deviation of unexplained drift takes unseen."""
    loss_by_error: float = 0.48
    """What corruption takes besides, times the reference's error rate."""
    error_least: float = 0.08
    """A standard error, in probits, that every shift adds."""
    error_covariate: float = 0.16
    """What covariate shift adds, for the concept drift that comes with it."""
    error_corruption: float = 0.3
    """What corruption adds, times the reference's error rate."""
    error_drift: float = 0.3
    """What each deviation of unexplained drift adds."""


@dataclass(frozen=True, slots=True)
class Mixture:
    """The distribution of a metric over `COMPONENTS`, which are the first axis of each array."""

    probabilities: Vector
    blends: Vector
    """The weight that each component gives each base estimate."""
    offsets: Vector
    """What each adds to that blend, in probits of accuracy."""
    errors: Vector
    """Each one's own standard error, in probits of accuracy."""
    factor: float = 1.0
    """The residual correction's, on all but the sampling error."""

    @classmethod
    def of(cls, evidence: Evidence, probits: Vector, constants: Constants | None = None) -> Self:
        """From base estimates of accuracy. A last axis on the inputs holds many cases at once."""
        e, c = evidence, constants or Constants()
        # With two classes a row has one number, and a change of its scale cannot be tested.
        binary = e.classes == 2

        def fits(z: float) -> Vector:
            return _logistic((c.rejected_z**2 - z**2) / 2 - c.extrapolation * e.extrapolated)

        changed, label_shift = _logistic((e.prior_z**2 - c.changed_z**2) / 2), fits(e.adapted_z)
        scale = (1 - label_shift) * fits(e.rescaled_z) * (1 - binary)
        other = 1 - label_shift - scale
        covariate = 1 / (1 + (e.classes / c.few_classes) ** 4) / (1 + (e.moved / c.usual_move) ** 4)
        tested = label_shift * (1 - changed), label_shift * changed, scale
        probabilities = np.array([*tested, other * covariate, other * (1 - covariate)])

        # Under corruption, a new prior is believed as far as it exceeds what such drift fakes.
        faked = np.minimum(e.unexplained + e.adapted_unexplained / 2, 1) + _LEAST_DRIFT
        real = e.explained**2 / (e.explained**2 + (c.spurious_change * faked) ** 2)
        zero, one = np.zeros_like(real), np.ones_like(real)
        unchanged, adapted, rescaled, realigned = np.multiply.outer(np.eye(len(NAMES)), one)
        corrupted = real * rescaled + (1 - real) * realigned
        blends = np.array([unchanged, adapted, rescaled, unchanged, corrupted])

        # Models lose more than their outputs show, but a weak one has little to lose.
        drift = np.minimum(np.maximum(e.unexplained, binary * e.adapted_unexplained), 1)
        error_rate, loss = 1 - e.reference_accuracy, c.loss_by_drift * drift
        losses = np.array([zero, zero, zero, loss, loss + c.loss_by_error * error_rate])
        above_chance = (blends * probits).sum(axis=1) - probit(e.chance_accuracy)
        offsets = -np.clip(above_chance, 0, np.sqrt(e.identification) * losses)

        least = c.error_least * one
        untested = np.hypot(least, c.error_drift * drift)
        own = c.error_covariate, c.error_corruption * error_rate
        errors = np.array([zero, least, least, *(np.hypot(untested, each) for each in own)])
        return cls(probabilities, blends, offsets, errors)

    @property
    def weights(self) -> Vector:
        """Of the base estimates, over all components."""
        return np.asarray(self.probabilities @ self.blends)

    @property
    def untested_probability(self) -> float:
        """That of covariate shift or corruption, the drift that no change of prior explains."""
        return float(self.probabilities[_UNTESTED].sum())

    @property
    def untested_error(self) -> float:
        """What those two add to the standard error of accuracy, in probits."""
        return float(np.sqrt(self.probabilities[_UNTESTED] @ self.errors[_UNTESTED] ** 2))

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
        disagreement = np.abs(self.blended(values**2) - self.blended(values) ** 2)
        return np.asarray(self.factor**2 * (disagreement + (unit * self.errors) ** 2))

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
