"""The interval around an estimate, on the probit scale so that it stays within 0 to 1."""

import math
from statistics import NormalDist

from calibrant.core.metrics.intervals import Interval
from calibrant.core.shift import LEVEL
from calibrant.core.shift.normal import probit, unprobit

_NORMAL = NormalDist()


def sampling_error(rows: float, reference_rows: float, accuracy: float) -> float:
    """The half-width, in probits, that is due to having only so many rows of each."""
    inverse = 1 / rows + 1 / reference_rows
    edge = min(inverse, 0.25)
    accuracy = min(max(accuracy, edge), 1 - edge)
    error = math.sqrt(accuracy * (1 - accuracy) * inverse)
    return _NORMAL.inv_cdf((1 + LEVEL) / 2) * error / _NORMAL.pdf(_NORMAL.inv_cdf(accuracy))


def anchor(accuracy: float, rows: int) -> float:
    """The probit of an accuracy on `rows` rows. No number of rows shows that it is 0 or 1."""
    return float(probit(min(max(accuracy, 0.5 / rows), 1 - 0.5 / rows)))


def interval(centre: float, doubt: float, rows: int, reference_rows: int) -> Interval:
    """The method's error and sampling's are independent, so they add in squares."""
    estimate = float(unprobit(centre))
    half = math.hypot(doubt, sampling_error(rows, reference_rows, estimate))
    return Interval(estimate, float(unprobit(centre - half)), float(unprobit(centre + half)))
