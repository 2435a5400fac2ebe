"""The steps behind spline scaling and isotonic regression: broken lines."""

from dataclasses import dataclass
from itertools import pairwise

from calibrant.core.arrays import Array, Vector, like, namespace, row_max
from calibrant.core.parts.base import stored


def segment(values: Array, low: float, high: float) -> Array:
    """How much of the way from 0 to each value lies between `low` and `high`, with its sign."""
    xp = namespace(values)
    part = xp.maximum(values, like(low, values))
    xp.minimum(part, like(high, values), out=part)
    part -= min(max(0.0, low), high)
    return part


def broken_line(values: Array, knots: Vector, slopes: Vector) -> Array:
    """The line through the origin with `slopes[i]` from `knots[i]` to `knots[i + 1]`.

    The knots rise, and the line is flat beyond them.
    """
    line = namespace(values).zeros_like(values)
    for (low, high), slope in zip(pairwise(knots.tolist()), slopes.tolist(), strict=True):
        line += segment(values, low, high) * slope
    return line


@stored("gap_curve")
@dataclass(frozen=True, slots=True)
class GapCurve:
    """A broken line of each logit less the row's largest. It keeps the order of the classes."""

    knots: Vector
    slopes: Vector

    def apply(self, logits: Array) -> Array:
        return broken_line(logits - row_max(logits), self.knots, self.slopes)


@stored("odds_curve")
@dataclass(frozen=True, slots=True)
class OddsCurve:
    """For two classes: the new log odds are `intercept` plus a broken line of the old."""

    knots: Vector
    slopes: Vector
    intercept: float

    def apply(self, logits: Array) -> Array:
        odds = broken_line(logits[:, 1:] - logits[:, :1], self.knots, self.slopes) + self.intercept
        return odds * like([-0.5, 0.5], logits)
