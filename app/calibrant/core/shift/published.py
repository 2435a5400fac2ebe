"""The published estimates of accuracy without labels, each as its paper defines it.

Average confidence (Hendrycks and Gimpel, 2017), DoC (Guillory et al., 2021), ATC (Garg et al.,
2022), and COT and COTT (Lu et al., 2023).
"""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.shift.sample import PredictionSummary, TopProbabilities

_EPSILONS = (0.05, 0.015, 0.005, 0.002)
"""Sinkhorn's regularisation, stage by stage. exp(1 / 0.002) still fits in a double."""
_STEPS = 40
_MISPLACED = 3e-4
"""A stage ends when this share of the rows, or less, is in the wrong class."""
_MOMENTUM = 0.75


@dataclass(frozen=True, slots=True)
class ByMethod:
    average_confidence: float
    doc: float
    atc: float
    cot: float
    cott: float


@dataclass(frozen=True, slots=True)
class PublishedMethods:
    """What the methods take from the reference."""

    prior: Vector
    overconfidence: float
    confidence_threshold: float
    cost_threshold: float

    @classmethod
    def of(cls, reference: PredictionSummary, labels: Vector, prior: Vector) -> "PublishedMethods":
        """`prior` is that of the whole reference, of which these rows may be only some."""
        weights, confidence = reference.weights, reference.confidence
        accuracy = float(weights @ (reference.decided == labels))
        plan = transport(reference.probabilities, weights, np.bincount(labels, weights, len(prior)))
        threshold = _quantile(np.append(confidence, 0), np.append(weights, 0), 1 - accuracy)
        overconfidence = float(weights @ confidence) - accuracy
        return cls(prior, overconfidence, threshold, _quantile(plan.costs, plan.shares, accuracy))

    def estimates(self, target: PredictionSummary) -> ByMethod:
        confidence = target.weights @ target.confidence
        plan = transport(target.probabilities, target.weights, self.prior)
        figures = (
            confidence,
            confidence - self.overconfidence,
            target.weights @ (target.confidence > self.confidence_threshold),
            1 - plan.mean_cost,
            plan.share_below(self.cost_threshold),
        )
        return ByMethod(*np.array(figures).clip(0, 1).tolist())


def _quantile(values: Vector, weights: Vector, share: float) -> float:
    """The least value that this share of the weight does not pass."""
    order = np.argsort(values)
    place = np.searchsorted(np.cumsum(weights[order]), share - 1e-9)
    return float(values[order[min(int(place), len(order) - 1)]])


@dataclass(frozen=True, slots=True)
class Plan:
    """The share of all rows that travels at each cost."""

    costs: Vector
    shares: Vector

    @property
    def mean_cost(self) -> float:
        return float(self.costs @ self.shares)

    def share_below(self, cost: float) -> float:
        return float(self.shares[self.costs <= cost].sum())


def transport(probabilities: TopProbabilities, weights: Vector, prior: Vector) -> Plan:
    """Optimal transport from the rows to `prior`, where sending a row to class k costs 1 − p_k.

    It is Sinkhorn's iteration, with momentum and shrinking regularisation.
    """
    top = probabilities.values.max(axis=1)
    log_prior = np.log(np.maximum(prior, 1e-12))
    potential = np.zeros(len(prior))
    for epsilon in _EPSILONS:
        kernel = replace(
            probabilities,
            values=np.exp((probabilities.values - top[:, None]) / epsilon),
            rest=np.exp((probabilities.rest - top) / epsilon) * (probabilities.columns is not None),
        )
        log_class_scale, velocity = potential / epsilon, np.zeros(len(prior))
        for _ in range(_STEPS):
            class_scale = np.exp(np.maximum(log_class_scale - log_class_scale.max(), -600))
            row_scale = weights / kernel.row_sums(class_scale)
            received = class_scale * kernel.class_sums(row_scale)
            if np.abs(received - prior).sum() / 2 < _MISPLACED:
                break
            step = np.clip(log_prior - np.log(np.maximum(received, 1e-300)), -3, 3)
            velocity = step + _MOMENTUM * velocity * (step * velocity > 0)
            log_class_scale = log_class_scale + velocity
        potential = log_class_scale * epsilon
    shares = kernel.values * kernel.at(class_scale) * row_scale[:, None]
    elsewhere = np.maximum(weights - shares.sum(axis=1), 0)
    costs = 1 - np.concatenate([probabilities.values.ravel(), probabilities.rest])
    shares = np.concatenate([shares.ravel(), elsewhere])
    return Plan(costs[shares > 1e-15], shares[shares > 1e-15])
