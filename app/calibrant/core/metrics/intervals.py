"""Means and proportions with 95% intervals."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector

Z95 = 1.959964


@dataclass(frozen=True, slots=True)
class Interval:
    estimate: float
    low: float
    high: float

    def within(self, least: float, most: float) -> "Interval":
        """Without the values that the figure cannot take."""
        return Interval(self.estimate, max(self.low, least), min(self.high, most))


def mean(values: Vector, weights: Vector) -> float:
    """The weighted mean. Weights sum to 1 only nearly, and a rate must not pass 1."""
    return float(np.average(values, weights=weights))


def mean_and_error(values: Vector, weights: Vector | None = None) -> tuple[float, float]:
    """The weighted mean and its standard error. Weights sum to 1."""
    rows = len(values)
    weights = np.full(rows, 1 / rows) if weights is None else weights
    middle = mean(values, weights)
    variance = np.sum((weights * (values - middle)) ** 2) * rows / max(rows - 1, 1)
    return middle, float(np.sqrt(variance))


def mean_interval(values: Vector, weights: Vector | None = None) -> Interval:
    """The normal interval of a mean. Given row-by-row differences, it is the paired interval."""
    middle, error = mean_and_error(values, weights)
    return Interval(middle, middle - Z95 * error, middle + Z95 * error)


def wilson(hits: Vector, trials: Vector) -> tuple[Vector, Vector]:
    """The ends of Wilson's interval for each proportion."""
    middle = (hits + Z95**2 / 2) / (trials + Z95**2)
    spread = hits * (trials - hits) / np.maximum(trials, 1) + Z95**2 / 4
    half = Z95 * np.sqrt(spread) / (trials + Z95**2)
    return np.maximum(middle - half, 0), np.minimum(middle + half, 1)


def proportion(flags: Vector) -> Interval:
    """The share of `flags` that are set, with Wilson's interval."""
    low, high = wilson(flags.sum(keepdims=True), np.array([len(flags)]))
    return Interval(float(flags.mean()), float(low[0]), float(high[0]))


def weighted_proportion(flags: Vector, weights: Vector) -> Interval:
    """The normal interval, widened to Wilson's: alone, it is a point when every flag is set."""
    normal, rows = mean_interval(flags, weights), np.array([1 / (weights @ weights)])
    low, high = wilson(normal.estimate * rows, rows)
    widest = Interval(normal.estimate, min(normal.low, low.item()), max(normal.high, high.item()))
    return widest.within(0, 1)
