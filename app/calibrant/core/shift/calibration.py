"""A scale and one bias a class, under which logits give probabilities fit to adapt to a new mix.

A temperature alone leaves the bias of a long-tailed model in place, and EM would take that bias
for a change of mix (Alexandari et al., arXiv 1901.06852).
"""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.inputs import masked
from calibrant.core.arrays import Vector, pick, row_slices, softmax

_WEAK_RIDGE = 0.2
"""The least precision of the normal prior on each bias."""
_ROUNDS = 6
_STEPS = 12


@dataclass(frozen=True, slots=True)
class Calibration:
    scale: float
    bias: Vector

    def probabilities(self, logits: Vector, mask: Vector | None = None) -> Vector:
        found = np.empty_like(logits)
        for run in row_slices(*logits.shape):
            scaled = logits[run] * np.float32(self.scale)
            scaled += self.bias
            found[run] = softmax(masked(scaled, None if mask is None else mask[run]))
        return found

    @classmethod
    def fit(
        cls, logits: Vector, mask: Vector | None, labels: Vector, scale: float
    ) -> "Calibration":
        """Least log loss, by turns: a Newton step for the scale from `scale`, then the biases."""
        sizes = np.bincount(labels, minlength=logits.shape[1])
        fitted = cls(scale, np.zeros(len(sizes), np.float32))
        ridge, squares = 0.0, np.square(logits)
        # With hardly a mistake, log loss would drive the scale to infinity.
        makes_mistakes = np.count_nonzero(logits.argmax(axis=1) != labels) >= 5
        for _ in range(_ROUNDS):
            probabilities = fitted.probabilities(logits, mask)
            ridge = ridge or _ridge(probabilities, sizes)
            means = np.einsum("nk,nk->n", probabilities, logits)
            curvature = np.einsum("nk,nk->n", probabilities, squares) - means**2
            step = (pick(logits, labels) - means).mean() / max(curvature.mean(), 1e-30)
            factor = float(np.clip(1 + step / fitted.scale, 0.7, 1.4))
            bias = fitted.bias + matching_bias(probabilities, sizes, ridge, fitted.bias)
            moved = max(abs(factor - 1), float(np.abs(bias - fitted.bias).mean()) / 3)
            fitted = cls(fitted.scale * (factor if makes_mistakes else 1), bias)
            if moved < 0.01:
                break
        return fitted


def _ridge(probabilities: Vector, sizes: Vector) -> float:
    """How tightly to hold the biases to 0: the more so, the more of their pull is mere noise."""
    totals = probabilities.sum(axis=0, dtype=np.float64)
    noise = np.maximum(totals - np.einsum("nk,nk->k", probabilities, probabilities), 1e-6)
    variance = np.sum((sizes - totals) ** 2 - noise) / np.sum(noise**2)
    return float(np.clip(0.5 / max(variance, 1e-9), _WEAK_RIDGE, 100))


def matching_bias(
    probabilities: Vector, sizes: Vector, ridge: float = _WEAK_RIDGE, start: Vector | float = 0.0
) -> Vector:
    """What to add to logits, which hold the bias `start`, for the classes to sum to `sizes`."""
    squares = probabilities.clip(1e-15, 1)  # Subnormal numbers are slow.
    squares *= squares
    bias, velocity = np.zeros((2, len(sizes)), np.float32)
    for _ in range(_STEPS):
        odds = np.exp(bias)
        inverse = 1 / (probabilities @ odds)
        received = odds * (inverse @ probabilities)
        curvature = np.maximum(received - odds**2 * (inverse**2 @ squares), 0)
        # Twice the Hessian's diagonal bounds the Hessian, so this step does not overshoot.
        step = (sizes - received - ridge * (start + bias)) / (2 * curvature + ridge)
        velocity = np.clip(step + 0.5 * velocity * (step * velocity > 0), -1, 1)
        bias = (bias + velocity).astype(np.float32)
        if np.abs(velocity).max() < 0.01:
            break
    return bias


def reweighted(probabilities: Vector, odds: Vector) -> Vector:
    """Bayes' rule: the probabilities once each class is `odds` times as common."""
    weighted = probabilities * odds.astype(np.float32)
    weighted /= np.maximum(weighted.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
    return weighted
