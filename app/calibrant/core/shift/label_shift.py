"""Label shift: the class prior of unlabelled rows, supposing that each class looks as it did."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.inputs import masked
from calibrant.core.arrays import Vector, pick, row_slices, softmax
from calibrant.core.shift.sample import Decisions, Sample, TopProbabilities, effective_rows

_TINY = 1e-12
_WEAK_RIDGE = 0.2
"""The least precision of the normal prior on each bias: a standard deviation of about 2."""
_ROUNDS, _STEPS = 6, 12


@dataclass(frozen=True, slots=True)
class Calibration:
    """Bias-corrected temperature scaling (Alexandari et al., arXiv 1901.06852).

    A temperature alone leaves the bias of a long-tailed model in place, and EM would take that
    bias for a change of prior.
    """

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
    def fit(cls, sample: Sample, labels: Vector, scale: float) -> "Calibration":
        """Least log loss, by turns: a Newton step for the scale from `scale`, then the biases."""
        logits, counts = sample.logits, sample.weights * effective_rows(sample.weights)
        sizes = np.bincount(labels, counts, logits.shape[1])
        fitted = cls(scale, np.zeros(len(sizes), np.float32))
        ridge, squares = 0.0, np.square(logits)
        # With hardly a mistake, log loss would drive the scale to infinity.
        makes_mistakes = np.count_nonzero(logits.argmax(axis=1) != labels) >= 5
        for _ in range(_ROUNDS):
            probabilities = fitted.probabilities(logits, sample.mask)
            ridge = ridge or _ridge(probabilities, counts, sizes)
            means = np.einsum("nk,nk->n", probabilities, logits)
            curvature = counts @ (np.einsum("nk,nk->n", probabilities, squares) - means**2)
            step = counts @ (pick(logits, labels) - means) / max(curvature, 1e-30)
            factor = float(np.clip(1 + step / fitted.scale, 0.7, 1.4))
            bias = fitted.bias + _matching_bias(probabilities, counts, sizes, ridge, fitted.bias)
            moved = max(abs(factor - 1), float(np.abs(bias - fitted.bias).mean()) / 3)
            fitted = cls(fitted.scale * (factor if makes_mistakes else 1), bias)
            if moved < 0.01:
                break
        return fitted


def _ridge(probabilities: Vector, counts: Vector, sizes: Vector) -> float:
    """The precision of the biases' normal prior, by the method of moments."""
    totals = (counts.astype(np.float32) @ probabilities).astype(np.float64)
    noise = np.maximum(totals - counts.astype(np.float32) @ np.square(probabilities), 1e-6)
    variance = np.sum((sizes - totals) ** 2 - noise) / np.sum(noise**2)
    return float(np.clip(0.5 / max(variance, 1e-9), _WEAK_RIDGE, 100))


def _matching_bias(
    probabilities: Vector,
    counts: Vector,
    sizes: Vector,
    ridge: float,
    start: Vector,
) -> Vector:
    """What to add to logits, which hold the bias `start`, for the classes to sum to `sizes`.

    Each row is counted `counts` times.
    """
    counts = counts.astype(np.float32)
    squares = probabilities.clip(1e-15, 1)  # Subnormal numbers are slow.
    squares *= squares
    bias, velocity = np.zeros((2, len(sizes)), np.float32)
    for _ in range(_STEPS):
        odds = np.exp(bias)
        inverse = 1 / (probabilities @ odds)
        received = odds * (counts * inverse @ probabilities)
        curvature = np.maximum(received - odds**2 * (counts * inverse**2 @ squares), 0)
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


@dataclass(frozen=True, slots=True)
class Source:
    """The prior that probabilities are calibrated for, and the labelled rows that this rests on."""

    prior: Vector
    rows: float
    mean_ratios: Vector
    """The mean likelihood ratio of each class on those rows. It would be 1, but for the cut to
    each row's top classes, whose bias this undoes."""

    @classmethod
    def of(cls, probabilities: Vector, weights: Vector) -> "Source":
        prior = (weights.astype(np.float32) @ probabilities).astype(np.float64) + 1e-3 / len(
            weights
        )
        prior /= prior.sum()
        ratios, means = TopProbabilities.of(probabilities).over(prior), np.ones(len(prior))
        for _ in range(0 if ratios.columns is None else _STEPS):
            means = ratios.class_sums(weights / ratios.row_sums(prior / means)) + _TINY
        return cls(prior, effective_rows(weights), means)


@dataclass(frozen=True, slots=True)
class PriorFit:
    """EM's estimate of the prior, its standard errors, and the estimate after shrinkage.

    Errors are on the arcsine scale, where a share's variance does not depend on its size. They
    grow as `identification` falls. That is Tjur's R² of each class: 1 when the classifier is sure
    of every row, and near 0 for a weak classifier or a class that it seldom finds.
    """

    source: Vector
    em: Vector
    identification: Vector
    variance: Vector
    """Of each of `arcsine(em)`, from the sampling of both the target and the reference."""
    change_z: Vector
    """Each share's change from `source`, in standard errors."""
    prior: Vector

    @classmethod
    def of(cls, probabilities: TopProbabilities, weights: Vector, reference: Source) -> "PriorFit":
        """`probabilities` are the target's, as calibrated on the reference."""
        source, source_rows, ratios = (
            reference.prior,
            reference.rows,
            probabilities.over(reference.prior),
        )
        found = em(ratios, weights, reference)
        middle = (found + source) / 2
        identification = _identification(ratios, weights, middle / reference.mean_ratios)
        growth = np.maximum(1, middle * (1 - middle) / (source * (1 - source)))
        calibration_noise = (1 - identification) * growth / source_rows
        variance = (1 / effective_rows(weights) + calibration_noise) / identification

        change, noise = arcsine(found) - arcsine(source), variance + 1 / source_rows
        squares = np.maximum(change**2 / noise, _TINY)
        # Empirical Bayes for changes spread over all classes; a threshold for a few large ones.
        signal = max(squares.mean() - 1, 0) / np.mean(1 / noise)
        threshold = 1 + 3 * np.log(len(source) / 2)
        kept = np.maximum(signal / (signal + noise), 1 - threshold / squares)
        prior = share(arcsine(source) + kept * change) + _TINY
        z = change / np.sqrt(noise)
        return cls(source, found, identification, variance, z, prior / prior.sum())

    @property
    def extrapolated(self) -> float:
        """The part of the change to `prior`, on the arcsine scale, that the rows do not show."""
        return float(np.sqrt(self._squares @ (1 - self.identification)))

    @property
    def explained(self) -> float:
        """How far the change moves the probabilities, in their standard deviations."""
        return float(np.sqrt(self._squares @ self.identification))

    @property
    def _squares(self) -> Vector:
        return np.asarray((arcsine(self.prior) - arcsine(self.source)) ** 2 * (1 - self.source))

    def bounds(self, z: float, unexplained: Vector | float = 0.0) -> tuple[Vector, Vector]:
        """`z` standard errors either side of `em`.

        Other drift that moves the probabilities by `unexplained` deviations adds to the error.
        """
        half = z * np.sqrt(self.variance + unexplained**2 / self.identification)
        return share(arcsine(self.em) - half), share(arcsine(self.em) + half)


def arcsine(shares: Vector) -> Vector:
    """The transform under which a share of n rows has a variance of 1 / n."""
    return np.asarray(2 * np.arcsin(np.sqrt(np.clip(shares, 0, 1))))


def share(angles: Vector) -> Vector:
    """The inverse of `arcsine`."""
    return np.asarray(np.sin(np.clip(angles, 0, np.pi) / 2) ** 2)


def _identification(ratios: TopProbabilities, weights: Vector, odds: Vector) -> Vector:
    """The variance of each class's probability, once reweighted, over the most that it could be."""
    inverse = 1 / (ratios.row_sums(odds) + 1e-100)
    means = odds * ratios.class_sums(weights * inverse)
    squares = odds**2 * ratios.squared().class_sums(weights * inverse**2)
    return np.asarray(
        np.clip((squares - means**2) / np.maximum(means * (1 - means), _TINY), 1e-4, 1)
    )


def em(ratios: TopProbabilities, weights: Vector, source: Source) -> Vector:
    """The likeliest prior (Saerens et al., 2002), from probabilities over the source's prior."""

    def step(prior: Vector) -> Vector:
        odds = prior / source.mean_ratios
        return np.multiply(odds, ratios.class_sums(weights / (ratios.row_sums(odds) + 1e-300)))

    return _fixed_point(step, source.prior, rounds=25, tolerance=1e-4)


def bbse(labels: Vector, before: Decisions, after: Decisions, source: Vector) -> Vector:
    """The prior that the confusion matrix turns into the new predictions (Lipton et al., 2018).

    The equations are solved by EM. That gives their exact solution where it has no negative
    share, and the likeliest prior where it has, or where the matrix is singular.
    """
    classes, predicted, new_predicted = len(source), before.decided, after.decided
    kinds = max(classes, int(predicted.max()) + 1, int(new_predicted.max()) + 1)
    cells, cell_of_row = np.unique(labels.astype(np.intp) * kinds + predicted, return_inverse=True)
    true, said = np.divmod(cells, kinds)
    rates = np.bincount(cell_of_row, before.weights) / np.bincount(labels, before.weights)[true]
    # A prediction that the reference never shows is taken to be right.
    unmet = np.flatnonzero(np.bincount(said, minlength=kinds)[:classes] == 0)
    true, said = np.append(true, unmet), np.append(said, unmet)
    rates = np.append(rates, np.full(len(unmet), _TINY))
    seen = np.bincount(new_predicted, after.weights, kinds)

    def step(prior: Vector) -> Vector:
        joint = rates * prior[true]
        return np.bincount(true, joint * seen[said] / np.bincount(said, joint)[said], classes)

    return _fixed_point(step, source, rounds=100, tolerance=1e-6)


def total_variation(first: Vector, second: Vector) -> float:
    """The share of rows that must change class to turn one prior into the other."""
    return float(np.abs(first - second).sum() / 2)


def _fixed_point(
    step: Callable[[Vector], Vector], prior: Vector, rounds: int, tolerance: float
) -> Vector:
    """Iterate to a fixed point, extrapolating as SQUAREM does (Varadhan and Roland, 2008)."""

    def advance(shares: Vector) -> Vector:
        shares = step(np.maximum(shares, _TINY))
        return shares / shares.sum() if shares.any() else prior

    for _ in range(rounds):
        once = advance(prior)
        twice = advance(once)
        change, bend = once - prior, twice - 2 * once + prior
        stride = np.clip(np.sqrt(change @ change / max(bend @ bend, 1e-300)), 1, 20)
        last, prior = (
            prior,
            advance(np.maximum(prior + 2 * stride * change + stride**2 * bend, twice / 4)),
        )
        if total_variation(last, prior) < tolerance:
            break
    return prior
