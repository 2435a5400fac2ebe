"""Whether a target differs from the reference, and whether label shift alone explains that."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from calibrant.core.arrays import Vector, pick
from calibrant.core.shift.label_shift import PriorFit, reweighted
from calibrant.core.shift.reference import NEIGHBOR_ROWS, OOD_ROWS, Reference
from calibrant.core.shift.sample import (
    Decisions,
    Sample,
    TopProbabilities,
    effective_rows,
    some_rows,
)

SIGNIFICANCE = 0.01
_NEAR_DUPLICATES = 0.3
"""Rows that were collected together lie closer to each other than new rows do. A rise in the
distance to neighbours of up to this many deviations, as in CLINC150's splits, is no evidence."""


@dataclass(frozen=True, slots=True)
class Drift:
    """Other drift moves the decisions too, so beside it a change of prior cannot be tested."""

    drifted: bool
    kind: Literal["none", "class_mix", "other"]
    p_value: float
    class_mix_p_value: float
    """That the decisions and the estimated prior are spread over the classes as they were."""
    other_p_value: float
    """That rows look like the reference's, once that is weighted to the new class prior."""
    class_mix_distance: float
    """Total variation between `class_prior` and the reference's."""
    logit_scale: float
    """The size of the logits over the reference's."""
    strange_share: float
    """The share of rows whose OOD score is above 95% of the reference's."""


@dataclass(frozen=True, slots=True)
class Difference:
    """The change in a row statistic's mean: in reference deviations, and in standard errors."""

    size: float
    z: float

    @classmethod
    def between(
        cls, before: Vector, old_weights: Vector, after: Vector, weights: Vector, unit: float = 0.0
    ) -> "Difference":
        """`unit` is the deviation to measure `size` in; by default that of `before`."""
        old, new = old_weights @ before, weights @ after
        variance = _variance(before, old_weights)
        old_error = max(old_weights**2 @ (before - old) ** 2, variance * old_weights @ old_weights)
        error = math.sqrt(old_error + max(variance, _variance(after, weights)) * weights @ weights)
        return cls(float((new - old) / (unit or math.sqrt(variance))), float((new - old) / error))


@dataclass(frozen=True, slots=True)
class LabelShiftModel:
    """The target explained by a new prior, once its logits are divided by `scale`.

    The model is tested by comparing statistics of the target's rows with those of the reference,
    weighted to that prior. Under label shift alone, they match.
    """

    scale: float
    fit: PriorFit
    unadapted: Vector
    """The target's probabilities under the reference's prior."""
    probabilities: Vector
    """The same under `fit.prior`."""
    reference_probabilities: Vector
    reference_weights: Vector
    differences: tuple[Difference, ...] = ()

    @classmethod
    def of(
        cls, reference: Reference, sample: Sample, scale: float = 1.0, fit: PriorFit | None = None
    ) -> "LabelShiftModel":
        """`fit` may come from more rows than `sample` holds."""
        unadapted = _calibrated(reference, sample, scale)
        fit = fit or _fit_prior(reference, sample, unadapted)
        odds = fit.prior / reference.prior
        after, before = (reweighted(each, odds) for each in (unadapted, reference.probabilities))
        model = cls(scale, fit, unadapted, after, before, reference.weights(fit.prior))
        return replace(model, differences=model._compare(reference, sample))

    @classmethod
    def rescaled(cls, reference: Reference, sample: Sample) -> "LabelShiftModel":
        """Classes differ in the size of their logits, so the scale and prior are found by turns."""
        norm, norms = float(sample.weights @ sample.norms), reference.sample.norms
        unadapted = _calibrated(reference, sample, norm / float(reference.sample.weights @ norms))
        weights = reference.weights(_fit_prior(reference, sample, unadapted).prior)
        return cls.of(reference, sample, norm / float(weights @ norms))

    @property
    def z(self) -> float:
        """The strongest evidence against the model, in standard errors."""
        return max(abs(each.z) for each in self.differences)

    @property
    def unexplained(self) -> float:
        """The largest difference that is left, in deviations, less what noise accounts for."""
        return max(
            abs(each.size) * math.sqrt(1 - 2 / max(each.z**2, 2)) for each in self.differences
        )

    def _compare(self, reference: Reference, sample: Sample) -> tuple[Difference, ...]:
        weights, labels = self.reference_weights, reference.labels
        classes, found = len(reference.prior), []
        before = _statistics(reference, reference.sample, self.reference_probabilities, 1.0)
        after = _statistics(reference, sample, self.probabilities, self.scale)
        before -= (means := before @ weights)[:, None]
        after -= means[:, None]
        counts = reference.sample.weights * reference.rows
        own = before * counts / (np.bincount(labels, counts, classes)[labels] + 2)
        class_means = np.array([np.bincount(labels, each, classes) for each in own], np.float32)
        # The prior was fitted to these very rows. Regressing out the part of each statistic that
        # the class probabilities predict keeps the prior's error out of the test. Each reference
        # row is left out of its own class's mean.
        old_probabilities = self.reference_probabilities
        expected = (
            class_means @ old_probabilities.T - own * pick(old_probabilities, labels),
            class_means @ self.probabilities.T,
        )
        for old, new, old_expected, new_expected in zip(before, after, *expected, strict=True):
            centred = old_expected - weights @ old_expected
            slope = weights @ (old * centred) / (weights @ centred**2 + 1e-12)
            unit = math.sqrt(_variance(old, weights))
            residuals = old - slope * old_expected, new - slope * new_expected
            found.append(
                Difference.between(residuals[0], weights, residuals[1], sample.weights, unit)
            )
        return tuple(found)


def _calibrated(reference: Reference, sample: Sample, scale: float) -> Vector:
    calibration = replace(reference.calibration, scale=reference.calibration.scale / scale)
    return calibration.probabilities(sample.logits, sample.mask)


def _fit_prior(reference: Reference, sample: Sample, probabilities: Vector) -> PriorFit:
    top = TopProbabilities.of(probabilities)
    return PriorFit.of(top, sample.weights, reference.source)


def _statistics(reference: Reference, rows: Sample, probabilities: Vector, scale: float) -> Vector:
    """Six statistics of each row, as [6, rows]. Logarithms keep outliers from ruling their means.

    They are the norm of the logits, the top logit and its margin over that norm, the confidence,
    the distance from the reference's mean, and the logit of the reference's commonest class.
    """
    old, commonest, norms = reference.sample, reference.prior.argmax(), rows.norms / scale
    squares = norms**2 - 2 * (rows.logits @ old.mean) / scale + old.mean @ old.mean
    top, second = rows.top_two
    return np.array(
        [
            np.log(norms + old.norms.mean() / 10),
            top / rows.norms,
            (top - second) / rows.norms,
            probabilities.max(axis=1),
            np.log(np.sqrt(np.maximum(squares, 0)) + old.spread / 10),
            np.arcsinh(rows.logits[:, commonest] / scale / (old.logits[:, commonest].std() + 1e-9)),
        ]
    )


def _variance(values: Vector, weights: Vector) -> float:
    """Never quite 0: a statistic can be constant, as the margin is with two classes."""
    return float(weights @ (values - weights @ values) ** 2) + 1e-6


def feature_differences(reference: Reference, sample: Sample, weights: Vector) -> list[Difference]:
    """Distance to the nearest reference rows, and whether their label is the decision.

    Only a change for the worse counts, because a target may hold some of the reference's own rows.
    """
    near = reference.neighbors
    if near is None or sample.features is None or sample.features.shape[1] != near.index.width:
        return []
    rows = some_rows(len(sample), NEIGHBOR_ROWS)
    old, new = (each / each.sum() for each in (weights[near.rows], sample.weights[rows]))
    nearest, distances = near.index.nearest(sample.features[rows])
    allowed = near.distances + _NEAR_DUPLICATES * near.distances.std()
    disagreements = reference.labels[near.rows][nearest] != sample.decided[rows]
    found = (
        Difference.between(allowed, old, distances, new),
        Difference.between(~near.agreements, old, disagreements, new),
    )
    return [Difference(max(each.size, 0), max(each.z, 0)) for each in found]


def bonferroni(z: float, tests: int) -> float:
    """The p-value of the largest of several normal statistics."""
    return min(1.0, tests * math.erfc(z / math.sqrt(2)))


def drift_kind(
    class_mix_p_value: float, other_p_value: float
) -> Literal["none", "class_mix", "other"]:
    """The two tests share the significance level."""
    if 2 * other_p_value < SIGNIFICANCE:
        return "other"
    return "class_mix" if 2 * class_mix_p_value < SIGNIFICANCE else "none"


def class_mix_p_value(before: Decisions, after: Decisions, fit: PriorFit) -> float:
    """A rare class can grow without changing a decision, so the estimated prior is tested too."""
    tests = len(fit.prior) if len(fit.prior) > 2 else 1
    by_prior = bonferroni(float(np.abs(fit.change_z).max()), tests)
    return min(1.0, 2 * by_prior, 2 * homogeneity_p_value(before, after))


def homogeneity_p_value(before: Decisions, after: Decisions) -> float:
    """Pearson's test of homogeneity, against its mean and variance under permutation.

    The χ² table would raise false alarms where classes have only a row or two (Haldane, 1940).
    """
    size = int(max(before.decided.max(), after.decided.max())) + 1
    old, counts = (
        np.bincount(each.decided, each.weights, size) * effective_rows(each.weights)
        for each in (before, after)
    )
    seen = old + counts > 0.5
    counts, totals = counts[seen], (old + counts)[seen]
    if (freedom := len(totals) - 1) < 1 or counts.sum() < 0.5:
        return 1.0
    share = counts.sum() / totals.sum()
    spread = share * (1 - share)
    statistic = np.sum((counts - share * totals) ** 2 / (totals * spread))
    sparsity = np.sum(1 / totals) - len(totals) ** 2 / totals.sum()
    variance = (2 * freedom + (1 / spread - 6) * sparsity) * (1 - freedom / totals.sum())
    if variance <= 0:
        return 1.0
    # A scaled χ² with those two moments, by Wilson and Hilferty's cube root.
    ninth = variance / (9 * freedom**2)
    z = ((statistic / freedom) ** (1 / 3) - 1 + ninth) / math.sqrt(ninth)
    return math.erfc(z / math.sqrt(2)) / 2


def ood_share(reference: Reference, sample: Sample) -> float:
    """The share of rows whose OOD score is above 0.95."""
    rows, by_features = some_rows(len(sample), OOD_ROWS), reference.ood_scorer.by_features
    features = None
    if sample.features is not None and by_features is not None:
        features = (
            sample.features[rows] if sample.features.shape[1] == by_features.bank.width else None
        )
    scores = reference.ood_scorer.scores(sample.logits[rows], features)
    return float(np.average(scores > 0.95, weights=sample.weights[rows]))


def stuck_share(reference: Reference, sample: Sample, weights: Vector) -> float:
    """The share of rows with one and the same output, if the reference cannot account for it.

    A forest or a saturated network repeats its outputs too, so the reference is counted in the
    same way, under `weights`. Rows that differ must have become less than half as common.
    """
    rows = effective_rows(sample.weights)
    mode = np.median(sample.logits[some_rows(len(sample), 200)], axis=0)
    tolerance = 0.03 * reference.sample.spread

    def differing(some: Sample, weights: Vector) -> float:
        squares = some.norms**2 - 2 * (some.logits @ mode) + mode @ mode
        return float(weights @ (squares > tolerance**2 + 1e-5 * some.norms**2))

    before, after = differing(reference.sample, weights), differing(sample, sample.weights)
    error = math.sqrt(before * abs(1 - before) * (1 / rows + 1 / reference.rows))
    return 1 - after if after < min(before / 2, before - 4 * error) else 0.0
