"""Partial pooling: logistic regression with random effects, by empirical Bayes.

Each group (a segment's value, or a tag) has its own coefficients, which are shrunk towards a trend
that all the groups share. The spread about that trend is chosen by the evidence (MacKay, 1992), so
a large group keeps its own estimate and a small one borrows from the rest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from calibrant.core.arrays import Vector

_MOST_SWEEPS = 30
_CONVERGED_NATS = 0.05
_EVIDENCE_UPDATES = 4
_LARGEST_STEP = 3.0
"""In log odds. Newton's method can overshoot without bound where probabilities are near 0 or 1."""
_TREND_VARIANCE = 9.0
"""A weak prior for coefficients on standardised features, like that of Gelman et al. (2008)."""
_FIRST_VARIANCE = 0.1


@dataclass
class RandomEffect:
    """Adds `coefficients[group] @ features` to the score of each entry that has a group."""

    groups: Vector
    """The group of each entry, or -1 for none. In order of group, entries are summed faster."""
    features: Vector
    """[features, entries], of about unit size."""
    covariates: Vector
    """[groups, covariates]: what the trend is linear in."""
    coefficients: Vector = field(init=False)
    variances: Vector = field(init=False)
    """Of each coefficient about its trend."""
    evidence: float = 0.0
    """The log marginal likelihood with this effect, minus that without it."""
    is_dropped: bool = False

    def __post_init__(self) -> None:
        self.coefficients = np.zeros((len(self.covariates), len(self.features)))
        self.variances = np.full(len(self.features), _FIRST_VARIANCE)
        self.groups = np.where(self.groups < 0, len(self.covariates), self.groups).astype(np.intp)
        self._sizes = np.bincount(self.groups, minlength=len(self.covariates) + 1)
        self._is_sorted = bool(np.all(self.groups[:-1] <= self.groups[1:]))

    def drop(self) -> None:
        self.coefficients[:], self.is_dropped = 0, True

    def scores(self, coefficients: Vector) -> Vector:
        table = np.pad(coefficients.T, ((0, 0), (0, 1))).astype(self.features.dtype)
        own = table.repeat(self._sizes, 1) if self._is_sorted else table.take(self.groups, 1)
        return np.asarray(np.einsum("fn,fn->n", own, self.features))

    def newton_step(self, residuals: Vector, curvatures: Vector) -> tuple[Vector, float]:
        """The change in the coefficients, and twice the log likelihood that it should gain."""
        count, width = self.coefficients.shape
        gradient, hessian = np.empty((count, width)), np.empty((count, width, width))
        for i, feature in enumerate(self.features):
            gradient[:, i] = self._by_group(residuals * feature)
            weighted = curvatures * feature
            for j in range(i + 1):
                hessian[:, i, j] = hessian[:, j, i] = self._by_group(weighted * self.features[j])
        moments = gradient + _times(hessian, self.coefficients)
        for _ in range(_EVIDENCE_UPDATES):
            mode = self._posterior_mode(hessian, moments)
        step = mode - self.coefficients
        return step, float(np.vdot(step, _times(hessian, step)))

    def _by_group(self, values: Vector) -> Vector:
        sizes = self._sizes
        if not self._is_sorted:
            return np.bincount(self.groups, values, len(sizes))[:-1]
        sums = np.zeros(len(sizes))
        sums[sizes > 0] = np.add.reduceat(values, (sizes.cumsum() - sizes)[sizes > 0])
        return sums[:-1]

    def _posterior_mode(self, hessian: Vector, moments: Vector) -> Vector:
        """Under the log likelihood `moments @ c - c @ hessian @ c / 2` of each group's `c`.

        It also records the evidence, and moves the variances by one of MacKay's updates.
        """
        covariates, width = self.covariates, len(self.variances)
        widened = np.eye(width) + hessian * self.variances
        shrinkage = np.linalg.inv(widened)
        marginal = shrinkage @ hessian  # What each group says of the trend, its own part unknown.

        size = width * covariates.shape[1]
        pairs = covariates[:, :, None] * covariates[:, None, :]
        precision = np.tensordot(marginal, pairs, (0, 0)).transpose(0, 2, 1, 3).reshape(size, size)
        precision += np.eye(size) / _TREND_VARIANCE
        pull = _times(shrinkage, moments).T @ covariates
        trend = covariates @ np.linalg.solve(precision, pull.ravel()).reshape(pull.shape).T

        own = self.variances * _times(shrinkage, moments - _times(hessian, trend))
        occam = (
            np.linalg.slogdet(widened)[1].sum() + np.linalg.slogdet(precision * _TREND_VARIANCE)[1]
        )
        self.evidence = float(np.vdot(moments, trend + own) - occam) / 2
        determined = self.variances * np.einsum("gff->f", marginal)
        self.variances = ((own**2).sum(axis=0) / np.maximum(determined, 1e-12)).clip(1e-6, 25)
        return np.asarray(trend + own)


def fit_effects(
    effects: Sequence[RandomEffect],
    scores: Vector,
    outcomes: Vector,
    weights: Vector,
    link: Callable[[Vector], Vector],
    damping: float = 1.0,
) -> None:
    """Fit the effects in place, one Newton step at a time for each in turn (backfitting).

    Args:
        effects: They start from their present coefficients.
        scores: Each entry's score without the effects.
        outcomes: 1 or 0 for each entry.
        weights: How many entries each one stands for.
        link: From scores to probabilities.
        damping: The share of each step to take, for a link under which entries interact.
    """
    scores = scores + sum(effect.scores(effect.coefficients) for effect in effects)
    for _ in range(_MOST_SWEEPS):
        gain = 0.0
        for effect in effects:
            probabilities = link(scores)
            curvatures = weights * probabilities * (1 - probabilities)
            step, expected = effect.newton_step(weights * (outcomes - probabilities), curvatures)
            step *= damping / np.maximum(np.abs(step).max(axis=1, keepdims=True) / _LARGEST_STEP, 1)
            effect.coefficients += step
            scores += effect.scores(step)
            gain += expected / 2
        if gain < _CONVERGED_NATS + 1e-3 * sum(effect.coefficients.size for effect in effects):
            return


def _times(matrices: Vector, vectors: Vector) -> Vector:
    return np.asarray(np.einsum("gij,gj->gi", matrices, vectors))
