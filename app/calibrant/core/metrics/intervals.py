"""Weighted means and proportions, with 95% confidence intervals."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.data.priors import effective_size

Z95 = 1.959964


@dataclass(frozen=True, slots=True)
class Interval:
    """An estimate and its confidence interval."""

    estimate: float
    low: float
    high: float

    def within(self, least: float, most: float) -> "Interval":
        """The interval without the values that the metric cannot take."""
        return Interval(self.estimate, max(self.low, least), min(self.high, most))


def are_equal(weights: Vector | None) -> bool:
    return weights is None or bool((weights == weights[0]).all())


def mean(values: Vector, weights: Vector | None = None) -> float:
    """The weighted mean. Equal weights give exactly the plain mean, whatever their scale."""
    return float(np.average(values, weights=None if are_equal(weights) else weights))


def ratio(top: Vector | float, bottom: Vector | float) -> Vector:
    """`top / bottom`, and 0 where `bottom` is 0."""
    return np.asarray(top / np.where(bottom > 0, bottom, np.inf))


def group_totals(values: Vector, groups: Vector) -> Vector:
    """The sum of the values in each group."""
    return np.bincount(np.unique(groups, return_inverse=True)[1], values)


def mean_and_error(
    values: Vector, weights: Vector | None = None, groups: Vector | None = None
) -> tuple[float, float]:
    """The weighted mean and its standard error, which is cluster-robust if `groups` are given."""
    weights = np.ones(len(values)) if weights is None else weights
    middle = mean(values, weights)
    residuals, totals = weights * (values - middle), weights
    if groups is not None:
        residuals, totals = group_totals(residuals, groups), group_totals(weights, groups)
    size = effective_size(totals)
    return middle, float(np.sqrt(residuals @ residuals * size / max(size - 1, 1)) / totals.sum())


def mean_interval(
    values: Vector, weights: Vector | None = None, groups: Vector | None = None
) -> Interval:
    """The normal interval of a mean. Given row-by-row differences, it is the paired interval."""
    middle, error = mean_and_error(values, weights, groups)
    return Interval(middle, middle - Z95 * error, middle + Z95 * error)


def difference_interval(
    differences: Vector,
    weights: Vector,
    groups: Vector | None,
    bounds: tuple[float, float],
    *,
    z: float = Z95,
) -> Interval:
    """The paired interval of a mean difference, allowing for rare rows that the sample missed.

    Most of a difference often lies in a few rows, and a small sample may hold none of them. So
    each side gets the variance of one more row at that side's bound, much as Bonett and Price
    (2012) adjust the interval of paired proportions. On many rows it is the normal interval.
    """
    middle, error = mean_and_error(differences, weights, groups)
    size = effective_size(weights if groups is None else group_totals(weights, groups))
    below, above = (z * float(np.hypot(error, bound / size)) for bound in bounds)
    return Interval(middle, middle - below, middle + above)


def wilson(hits: Vector, trials: Vector) -> tuple[Vector, Vector]:
    """The ends of Wilson's interval for each proportion."""
    middle = (hits + Z95**2 / 2) / (trials + Z95**2)
    spread = np.maximum(ratio(hits * (trials - hits), trials), 0) + Z95**2 / 4
    half = Z95 * np.sqrt(spread) / (trials + Z95**2)
    return np.maximum(middle - half, 0), np.minimum(middle + half, 1)


def proportion(
    flags: Vector, weights: Vector | None = None, groups: Vector | None = None
) -> Interval:
    """The share of `flags` that are set, with Wilson's interval at the effective sample size.

    Unequal weights and groups can add variance that Wilson's interval does not see, so it is then
    widened to the normal interval.
    """
    weights = np.ones(len(flags)) if weights is None else weights
    share, size = mean(flags, weights), np.array(effective_size(weights))
    low, high = map(float, wilson(share * size, size))
    if groups is not None or not are_equal(weights):
        normal = mean_interval(flags, weights, groups)
        low, high = min(low, normal.low), max(high, normal.high)
    return Interval(share, low, high).within(0, 1)
