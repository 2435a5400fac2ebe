"""Metrics of unlabelled rows, as the base estimates' probabilities imply them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from calibrant.core.adjuster.base import Penalty
from calibrant.core.arrays import Vector, pick, row_slices
from calibrant.core.metrics.intervals import Interval
from calibrant.core.shift import normal_cdf, probit
from calibrant.core.shift.base_estimates import COMPONENTS, BaseEstimate, Mixture
from calibrant.core.shift.label_shift import PriorFit
from calibrant.core.shift.reference import Reference
from calibrant.core.shift.sample import Sample, decision_probability, effective_rows

_PSEUDO_ROWS = 2.0
"""What the probabilities expect of the reference counts as this many of its labelled rows."""

_PRIOR_ERROR = 1.4
"""EM's standard errors suppose perfect calibration. This factor brings the benchmark's weakest
models close to their coverage under label shift."""
_USUAL_CHANGE = 0.2
"""However weak the classifier, a share errs by no more than shares tend to move: this times
`_PRIOR_ERROR` is about how far the benchmark's label shifts move one of two classes."""
_ESTIMATES_PRIOR = np.isin(COMPONENTS, ("label shift", "change of scale"))
"""The components of a `Mixture` that carry the error of the prior."""

Rate: TypeAlias = Callable[[Vector, Callable[[Vector], Vector]], tuple[Vector, Vector]]
"""Each row's hits and trials, from its decision and the probability of any class for each row."""


def accuracy(decided: Vector, probability: Callable[[Vector], Vector]) -> tuple[Vector, Vector]:
    return probability(decided), np.ones(len(decided))


def precision(column: int) -> Rate:
    return lambda decided, probability: (
        (decided == column) * probability(decided),
        decided == column,
    )


def recall(column: int) -> Rate:
    return lambda decided, probability: (
        (decided == column) * probability(decided),
        probability(np.full(len(decided), column)),
    )


@dataclass(frozen=True, slots=True)
class RateEstimates:
    """A rate under each base estimate, as probits, and the rows that each rests on."""

    probits: Vector
    inverse_trials: Vector
    """One over the target's trials, plus one over the reference's."""
    prior_error: float
    """The standard error of the rate that is due to that of the prior."""

    @classmethod
    def of(
        cls,
        rate: Rate,
        reference: Reference,
        sample: Sample,
        bases: Sequence[BaseEstimate],
        fit: PriorFit,
        offset: float = 0.0,
    ) -> "RateEstimates | None":
        """None if the target has no trials. `offset` is added to the reference's measured rate."""
        old = reference.sample
        hits, trials = rate(old.decided, lambda columns: columns == reference.labels)
        probits, inverse = [], []
        for base in bases:
            weights = base.reference_weights
            after, rows = _expected(rate, sample.decided, base.probabilities, sample.weights)
            if rows == 0:
                return None
            before, _ = _expected(rate, old.decided, base.reference_probabilities, weights)
            measured, old_rows = _ratio(hits, trials, weights)
            measured = (old_rows * (measured + offset) + _PSEUDO_ROWS * before) / (
                old_rows + _PSEUDO_ROWS
            )
            edge = 0.5 / (max(old_rows, rows) + _PSEUDO_ROWS)
            correction = probit(measured, edge) - probit(before, edge)
            probits.append(probit(after, edge) + correction)
            inverse.append(1 / rows + 1 / (old_rows + _PSEUDO_ROWS))
        weights = reference.weights(fit.prior)
        influence = (hits - _ratio(hits, trials, weights)[0] * trials) / max(
            float(weights @ trials), 1e-3
        )
        return cls(np.array(probits), np.array(inverse), _prior_error(reference, influence, fit))

    def sampling_variances(self, mixture: Mixture) -> Vector:
        """For each component: the binomial error of both datasets, and the error of the prior."""
        inverse = mixture.blended(self.inverse_trials)
        rates = normal_cdf(mixture.blended(self.probits) + mixture.offsets)
        rates = np.clip(rates, np.minimum(inverse, 0.25), np.maximum(1 - inverse, 0.75))
        variances = rates * (1 - rates) * inverse + _ESTIMATES_PRIOR * self.prior_error**2
        return np.asarray(variances * 2 * np.pi * np.exp(probit(rates) ** 2))

    def interval(self, mixture: Mixture) -> Interval:
        quantiles = mixture.quantiles(self.probits, self.sampling_variances(mixture))
        middle, low, high = normal_cdf(quantiles).tolist()
        # A rate of a few rows can be exactly 0 or 1, which no probit reaches.
        one_trial = float(mixture.weights @ self.inverse_trials)
        return Interval(middle, low * (low > one_trial), high if high < 1 - one_trial else 1.0)


def _ratio(hits: Vector, trials: Vector, weights: Vector) -> tuple[float, float]:
    """The weighted rate, and the effective number of trials."""
    total = float(weights @ trials)
    if total < 1e-100:
        return 0.5, 0.0
    return float(weights @ hits) / total, total**2 / float(weights**2 @ trials)


def _expected(
    rate: Rate, decided: Vector, probabilities: Vector, weights: Vector
) -> tuple[float, float]:
    hits, trials = rate(decided, lambda columns: decision_probability(probabilities, columns))
    return _ratio(hits, trials, weights)


def _prior_error(reference: Reference, influence: Vector, fit: PriorFit) -> float:
    """By the delta method: each class's mean `influence` times the error of its share."""
    classes, labels, weights = len(fit.prior), reference.labels, reference.sample.weights
    sizes = np.bincount(labels, weights, classes) + 1 / reference.rows
    slopes = np.bincount(labels, weights * influence, classes) / sizes
    low, high = fit.bounds(1)
    # Hundreds of unidentified shares cannot all be large, because they sum to 1.
    largest = np.minimum(np.maximum(fit.prior, 1 / classes), _USUAL_CHANGE)
    errors = np.abs(slopes) * np.minimum((high - low) / 2, largest)
    return _PRIOR_ERROR * float(errors.sum() if classes == 2 else np.sqrt(errors @ errors))


def mean_penalty(
    penalty: Penalty,
    reference: Reference,
    sample: Sample,
    bases: Sequence[BaseEstimate],
    fit: PriorFit,
    mixture: Mixture,
    mistakes_per_probit: float,
) -> Interval:
    """The mean cost or LCA distance. Each probit of accuracy lost multiplies the mistakes by
    1 + `mistakes_per_probit`."""
    old = reference.sample
    losses = penalty.at(old.columns.amounts).between(reference.labels, old.decided)
    old_right = _penalty_if_right(penalty, old, reference.probabilities.shape[1])
    right = float(
        sample.weights @ _penalty_if_right(penalty, sample, reference.probabilities.shape[1])
    )
    mistakes = np.count_nonzero(losses != old_right)
    values, variances = np.zeros((2, len(bases)))
    for number, base in enumerate(bases):
        if number and mixture.weights[number] < 1e-3:
            values[number], variances[number] = values[0], variances[0]
            continue
        weights = base.reference_weights
        after = _expected_penalty(penalty, sample, base.probabilities)
        before = _expected_penalty(penalty, old, base.reference_probabilities)
        measured, implied = weights @ (losses - old_right), weights @ (before - old_right)
        ratio = (
            (measured / implied) ** (mistakes / (mistakes + 10)) if measured * implied > 0 else 1
        )
        values[number] = right + ratio * (sample.weights @ after - right)
        # The reference's costs stand for the target's, scaled if those are larger on the whole.
        old_mean, new_mean = weights @ losses, sample.weights @ after
        scale = np.clip(abs(new_mean / old_mean), 1, 100) if old_mean else 1.0
        spread = max(
            scale**2 * (weights @ (losses - old_mean) ** 2),
            sample.weights @ (after - new_mean) ** 2,
        )
        variances[number] = spread * (1 / effective_rows(sample.weights) + weights @ weights)

    prior_error = _prior_error(reference, losses - reference.weights(fit.prior) @ losses, fit)
    sampling = mixture.blended(variances) + _ESTIMATES_PRIOR * prior_error**2
    unit = -mistakes_per_probit * (float(mixture.weights @ values) - right)
    centre, low, high = mixture.quantiles(values, sampling, unit).tolist()
    if centre <= 0 or losses.min() < 0:
        return Interval(centre, low, high)
    # A few rows carry much of a cost, so the interval reaches further up than down.
    return Interval(centre, max(low, 0.0), high + (high - centre) * min(high / centre - 1, 1) / 2)


def _penalty_if_right(penalty: Penalty, rows: Sample, classes: int) -> Vector:
    """A cost table may charge for right decisions too. An action is priced as for class 0."""
    true = np.where(rows.decided < classes, rows.decided, 0)
    return penalty.at(rows.columns.amounts).between(true, rows.decided)


def _expected_penalty(penalty: Penalty, rows: Sample, probabilities: Vector) -> Vector:
    losses = [
        pick(penalty.at(rows.columns[run].amounts).expected(probabilities[run]), rows.decided[run])
        for run in row_slices(*probabilities.shape)
    ]
    return np.concatenate(losses).astype(np.float64)


def balanced_accuracy(
    reference: Reference,
    sample: Sample,
    bases: Sequence[BaseEstimate],
    mixture: Mixture,
) -> float:
    """The mean recall over the classes that the reference has."""
    old, classes = reference.sample, len(reference.prior)
    sizes = np.bincount(reference.labels, old.weights, classes)
    held = sizes > 0
    hits = np.bincount(reference.labels, old.weights * (old.decided == reference.labels), classes)
    recalls = hits[held] / sizes[held]

    def mean_recall(rows: Sample, probabilities: Vector, weights: Vector) -> Vector:
        counts = weights * effective_rows(weights)
        right = counts * decision_probability(probabilities, rows.decided)
        hits = np.bincount(rows.decided, right, classes)[:classes][held]
        trials = (counts.astype(np.float32) @ probabilities)[held]
        # A class with hardly any rows keeps its recall, scaled as that of the others is.
        usual = np.minimum(recalls * hits.sum() / max(trials @ recalls, 1e-9), 1)
        return probit(float(np.mean((hits + _PSEUDO_ROWS * usual) / (trials + _PSEUDO_ROWS))))

    changes = [
        mean_recall(sample, base.probabilities, sample.weights)
        - mean_recall(old, base.reference_probabilities, base.reference_weights)
        for base in bases
    ]
    sampling = np.full(len(COMPONENTS), 1 / reference.rows)
    change = mixture.quantiles(np.array(changes), sampling)[0]
    return float(normal_cdf(probit(float(recalls.mean())) + change))
