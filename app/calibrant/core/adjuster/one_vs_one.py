"""The 1vs1 adjuster of Hasegawa and Sato (2024): every pair of classes has its own boundary."""

import math
from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.base import lazy, stored
from calibrant.core.adjuster.steps import anchored
from calibrant.core.arrays import Array, Vector, best_columns, like, namespace, pick, row_numbers

LIFT = 1e-4
"""How far a winner's score is raised above the best other, as a share of that score."""

_TABLE_CLASSES = 1_500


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
        """Play one class against all the others at a time, the likeliest winner first.

        Each class that it beats or ties has one win fewer to hope for. A row is settled when no
        unplayed class can match the best so far, which for most rows is after the first.
        """
        xp, classes = namespace(logits), logits.shape[1]
        ours, theirs = self._duel(logits, first)
        fewest = xp.count_nonzero(ours <= theirs, axis=1)  # Missed wins, counting one for itself.
        rows = xp.nonzero(fewest > 1)[0]
        rows = rows[xp.any(ours[rows] != theirs[rows], axis=1)]  # A row of ties has no better.

        winners, playing = xp.asarray(first, copy=True), first[rows]
        missed = 1 + xp.astype(ours[rows] >= theirs[rows], xp.int32)
        while True:
            missed[row_numbers(missed), playing] = classes + 1
            hope = xp.min(missed, axis=1)
            unsettled = hope <= fewest[rows]
            rows, missed, hope = rows[unsettled], missed[unsettled], hope[unsettled]
            if rows.shape[0] == 0:
                return winners
            playing = best_columns(xp.where(missed == hope[:, None], scores[rows], -math.inf))
            ours, theirs = self._duel(logits[rows], playing)
            missed += xp.astype(ours >= theirs, xp.int32)

            count, holder = xp.count_nonzero(ours <= theirs, axis=1), winners[rows]
            lead = logits[rows, playing] - logits[rows, holder]
            wins_tie = (lead > 0) | ((lead == 0) & (playing < holder))
            better = (count < fewest[rows]) | ((count == fewest[rows]) & wins_tie)
            winners[rows[better]], fewest[rows[better]] = playing[better], count[better]

    def _duel(self, logits: Array, playing: Array) -> tuple[Array, Array]:
        """Both sides of the comparison between each row's `playing` class and every class."""
        if logits.shape[1] <= _TABLE_CLASSES:
            ours, theirs = (like(table, logits)[playing] for table in self.tables)
        else:
            ours, theirs = _kappa(like(self.log_strengths, logits), playing)
        ours *= pick(logits, playing)[:, None]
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
