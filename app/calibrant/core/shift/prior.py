"""The class mix of unlabelled rows, supposing that each class still looks as it did."""

from collections.abc import Callable

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.shift.leading import Leading, Products

_TINY = 1e-12


def em(probabilities: Leading, source: Vector) -> Vector:
    """The likeliest mix, given probabilities calibrated for `source` (Saerens et al., 2002)."""
    products = Products(probabilities)

    def step(mix: Vector) -> Vector:
        odds = mix / source
        return np.multiply(odds, products.over_rows(1 / (products.over_classes(odds) + 1e-300)))

    return _settle(step, source, rounds=25, tolerance=1e-4)


def bbse(labels: Vector, predicted: Vector, new_predicted: Vector, source: Vector) -> Vector:
    """The mix that the confusion matrix turns into the new predictions (Lipton et al., 2018).

    The equations are solved by EM. That gives their exact solution where it has no negative
    share, and the likeliest mix where it has, or where the matrix is singular.
    """
    classes = len(source)
    kinds = max(classes, int(predicted.max()) + 1, int(new_predicted.max()) + 1)
    cells, counts = np.unique(labels * kinds + predicted, return_counts=True)
    true, said = np.divmod(cells, kinds)
    rates = counts / np.bincount(labels, minlength=classes)[true]
    # A prediction that the reference never shows is taken at its word.
    unmet = np.flatnonzero(np.bincount(said, minlength=kinds)[:classes] == 0)
    true, said = np.append(true, unmet), np.append(said, unmet)
    rates = np.append(rates, np.full(len(unmet), _TINY))
    seen = np.bincount(new_predicted, minlength=kinds)

    def step(mix: Vector) -> Vector:
        joint = rates * mix[true]
        return np.bincount(true, joint * seen[said] / np.bincount(said, joint)[said], classes)

    return _settle(step, source, rounds=100, tolerance=1e-6)


def noise_share(mix: Vector, source: Vector, noise: Vector) -> float:
    """How much of the gap between two mixes is explained by `noise`, each share's variance."""
    weights = 1 / (mix + source)
    return float(min(1.0, weights @ noise / max(weights @ (mix - source) ** 2, _TINY)))


def distance(first: Vector, second: Vector) -> float:
    """Total variation: the share of rows that must change class to turn one mix into the other."""
    return float(np.abs(first - second).sum() / 2)


def _settle(step: Callable[[Vector], Vector], mix: Vector, rounds: int, tolerance: float) -> Vector:
    """Iterate to a fixed point, extrapolating as SQUAREM does (Varadhan and Roland, 2008)."""

    def advance(shares: Vector) -> Vector:
        shares = step(np.maximum(shares, _TINY))
        return shares / shares.sum() if shares.any() else mix

    for _ in range(rounds):
        once = advance(mix)
        twice = advance(once)
        change, bend = once - mix, twice - 2 * once + mix
        reach = np.clip(np.sqrt(change @ change / max(bend @ bend, 1e-300)), 1, 20)
        last, mix = mix, advance(np.maximum(mix + 2 * reach * change + reach**2 * bend, twice / 4))
        if distance(last, mix) < tolerance:
            break
    return mix
