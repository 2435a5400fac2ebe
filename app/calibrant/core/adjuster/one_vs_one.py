"""The 1vs1 adjuster of Hasegawa and Sato (2024): every pair of classes has its own boundary."""

import math
from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.base import lazy, stored
from calibrant.core.adjuster.steps import anchored
from calibrant.core.arrays import (
    Array,
    Vector,
    best_columns,
    copied,
    like,
    namespace,
    pick,
    row_numbers,
)

LIFT = 1e-4
"""How far a winner's score is raised above the best other, as a share of that score."""

_TABLE_CLASSES = 1_500
"""Up to here, the two K × K tables take under 20 MB."""


def most_counted(classes: int) -> int:
    """How many classes' wins are counted in one row, after which the best of those takes it.

    That is all of them up to 1,024 classes. Past that, only a row in which dozens of classes beat
    each other in circles reaches the limit, and without one it would take K² work.
    """
    return min(classes, max((1 << 20) // classes, 64))


def simplex_angle(classes: int) -> float:
    """ρ, the angle between any two weight vectors of an equiangular head."""
    return math.acos(-1 / (classes - 1))


def mla_power(classes: int) -> float:
    """The p for which MLA with strengths aᵖ has the boundaries of 1vs1, to first order."""
    rho = simplex_angle(classes)
    return rho * math.tan(rho / 2) / 2


@stored("duels")
@dataclass(frozen=True)
class OneVsOne:
    """Class c beats d when z_c·κ[c,d] > z_d·κ[d,c]. Most wins takes the row, then the larger logit.

    Votes are not probabilities, so the step puts out the logits of the MLA that approximates
    these boundaries, with the winner raised to the top where the two disagree.
    """

    log_strengths: Vector
    """log a_k, where a_k is the class's count to the power γ, times any feature norm."""
    center: bool

    def apply(self, logits: Array) -> Array:
        xp = namespace(logits)
        logits = anchored(logits, "mean" if self.center else "none")
        scores = logits * like(self.scale, logits)
        guess = best_columns(scores)
        winners, top = self._winners(logits, scores, guess), pick(scores, guess)
        lifted = top + LIFT * (xp.abs(top) + 1)
        scores[row_numbers(scores), winners] = xp.where(winners == guess, top, lifted)
        return scores

    @lazy
    def scale(self) -> Vector:
        """What the approximating MLA multiplies the logits by."""
        scale: Vector = np.exp(-mla_power(len(self.log_strengths)) * self.log_strengths)
        return scale

    def _winners(self, logits: Array, scores: Array, first: Array) -> Array:
        """Count the wins of one class at a time, the likeliest winner first.

        Each class that it beats or ties can reach one win fewer. A row is settled when no
        uncounted class can match the best so far, which for most rows is after the first.
        """
        xp, classes = namespace(logits), logits.shape[1]
        ours, theirs = self._against_all(logits, first)
        fewest = (ours <= theirs).sum(axis=1)  # Missed wins, counting one for itself.
        rows = row_numbers(logits)[fewest > 1]
        if len(rows) == 0:
            return first
        rows = rows[(ours[rows] != theirs[rows]).any(axis=1)]  # A row of ties has no better.

        winners, counted, not_lost = copied(first), first[rows], ours[rows] >= theirs[rows]
        missed, strengths = xp.ones_like(not_lost, dtype=xp.int64), like(self.log_strengths, logits)
        for _ in range(most_counted(classes) - 1):
            # Later classes with the same logit and strength win as often, and lose the tie.
            equals = logits[rows] == logits[rows, counted][:, None]
            equals &= strengths == strengths[counted][:, None]
            missed += not_lost * equals.sum(axis=1)[:, None] + equals * classes
            least = xp.min(missed, axis=1)
            unsettled = row_numbers(missed)[least <= fewest[rows]]
            if len(unsettled) == 0:
                break
            rows, missed, least = rows[unsettled], missed[unsettled], least[unsettled]
            counted = best_columns(xp.where(missed == least[:, None], scores[rows], -math.inf))
            ours, theirs = self._against_all(logits[rows], counted)
            not_lost, count, best = ours >= theirs, (ours <= theirs).sum(axis=1), winners[rows]

            lead = logits[rows, counted] - logits[rows, best]
            wins_tie = (lead > 0) | ((lead == 0) & (counted < best))
            better = (count < fewest[rows]) | ((count == fewest[rows]) & wins_tie)
            winners[rows] = xp.where(better, counted, best)
            fewest[rows] = xp.where(better, count, fewest[rows])
        return winners

    def _against_all(self, logits: Array, chosen: Array) -> tuple[Array, Array]:
        """Both sides of the comparison between each row's `chosen` class and every class."""
        # A GPU computes κ faster than it could be sent the tables.
        if logits.shape[1] <= _TABLE_CLASSES and str(getattr(logits, "device", "cpu")) == "cpu":
            ours, theirs = (like(table, logits)[chosen] for table in self.tables)
        else:
            ours, theirs = _kappa(like(self.log_strengths, logits), chosen)
        ours *= pick(logits, chosen)[:, None]
        theirs *= logits
        return ours, theirs

    @lazy
    def tables(self) -> tuple[Vector, Vector]:
        """κ and its transpose, less the common factor sin ρ."""
        return _kappa(self.log_strengths, np.arange(len(self.log_strengths)))


def _kappa(log_strengths: Array, classes: Array) -> tuple[Array, Array]:
    """κ[c, :] and κ[:, c] for each of `classes`, by the identity κ[c,d] = sin ρ · cos θ[d,c]."""
    xp, half = namespace(log_strengths), simplex_angle(len(log_strengths)) / 2
    tilt = half * xp.tanh((log_strengths[classes][:, None] - log_strengths) / 2)
    return xp.cos(half + tilt), xp.cos(half - tilt)
