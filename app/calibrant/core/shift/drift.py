"""Whether a target differs from the reference, and whether its class mix alone explains that."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.shift.clues import Move

SIGNIFICANCE = 0.01


@dataclass(frozen=True, slots=True)
class Drift:
    """Other shift moves the decisions' mix too, so beside it a change of mix cannot be tested."""

    drifted: bool
    kind: Literal["none", "class_mix", "other"]
    p_value: float
    class_mix_p_value: float
    """That decisions are spread over the classes as they were."""
    other_p_value: float
    """That rows look like the reference's, once that is weighted to the new class mix."""
    class_mix_distance: float
    """Total variation between `class_prior` and the reference's."""
    logit_scale: float
    """The size of the logits over the reference's."""
    strange_share: float
    """The share of rows that are stranger than 95% of the reference."""


def drift(
    before: Vector,
    now: Vector,
    moves: Collection[Move],
    *,
    distance: float,
    scale: float,
    strange_share: float,
) -> Drift:
    """`before` and `now` are decisions. The two tests are joined by Bonferroni's correction."""
    mix, other = same_mix(before, now), nothing_else(moves)
    p_value = min(1.0, 2 * mix, 2 * other)
    drifted = p_value < SIGNIFICANCE
    kind: Literal["class_mix", "other"] = "other" if is_other(moves) else "class_mix"
    return Drift(
        drifted, kind if drifted else "none", p_value, mix, other, distance, scale, strange_share
    )


def is_other(moves: Collection[Move]) -> bool:
    return 2 * nothing_else(moves) < SIGNIFICANCE


def nothing_else(moves: Collection[Move]) -> float:
    return min(1.0, len(moves) * math.erfc(max(abs(move.z) for move in moves) / math.sqrt(2)))


def same_mix(before: Vector, now: Vector) -> float:
    """Pearson's test of homogeneity, against its mean and variance under permutation.

    The χ² table would raise false alarms where classes have only a row or two (Haldane, 1940).
    """
    totals = np.bincount(np.concatenate([before, now]))
    counts = np.bincount(now, minlength=len(totals))[totals > 0]
    totals = totals[totals > 0]
    share = len(now) / totals.sum()
    spread, freedom = share * (1 - share), len(totals) - 1
    statistic = np.sum((counts - share * totals) ** 2 / (totals * spread))
    variance = 2 * freedom + (1 / spread - 6) * (
        np.sum(1 / totals) - len(totals) ** 2 / totals.sum()
    )
    variance *= 1 - freedom / totals.sum()
    if freedom == 0 or variance <= 0:
        return 1.0
    # A scaled χ² with those two moments, by Wilson and Hilferty's cube root.
    ninth = variance / (9 * freedom**2)
    z = ((statistic / freedom) ** (1 / 3) - 1 + ninth) / math.sqrt(ninth)
    return math.erfc(z / math.sqrt(2)) / 2
