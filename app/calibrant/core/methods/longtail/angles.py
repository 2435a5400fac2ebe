"""Where ALA, MLA and 1vs1 put the boundary between two classes of an equiangular head.

An angle runs from the commoner class's weight vector towards the rarer one's. Hasegawa and Sato
argue that the 1vs1 angle is the best, and that MLA stays close to it where ALA does not.
"""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.one_vs_one import simplex_angle
from calibrant.core.arrays import Vector

_MOST_CLASSES = 20


@dataclass(frozen=True, slots=True)
class Pair:
    """Angles in degrees. ALA's is null where it leaves the commoner class no room to lose."""

    common: str
    rare: str
    count_ratio: float
    ala: float | None
    mla: float
    one_vs_one: float


@dataclass(frozen=True, slots=True)
class Angles:
    """`rho` is the angle between two classes; each gap is the mean distance from 1vs1's angle."""

    gammas: dict[str, float]
    logit_norm: float
    rho: float
    ala_gap: float | None
    mla_gap: float
    pairs: list[Pair]


def boundary_angles(
    classes: tuple[str, ...], counts: Vector, gammas: dict[str, float], logit_norm: float
) -> Angles:
    """Every pair among at most 20 classes, spaced evenly from the commonest to the rarest.

    ALA's boundary also depends on `logit_norm`, the length of a feature times that of a weight.
    """
    places = np.linspace(0, len(counts) - 1, min(len(counts), _MOST_CLASSES)).round().astype(int)
    chosen = np.argsort(-counts, kind="stable")[places]
    common, rare = (chosen[side] for side in np.triu_indices(len(chosen), 1))
    ratios, rho = counts[common] / counts[rare], simplex_angle(len(counts))

    with np.errstate(invalid="ignore", over="ignore"):
        push = gammas["ala"] * np.log(ratios) / (2 * logit_norm * np.sin(rho / 2))
        ala = np.degrees(rho / 2 - np.arcsin(push))
        mla = np.degrees(np.arctan2(ratios ** -gammas["mla"] - np.cos(rho), np.sin(rho)))
        pairwise = np.degrees(rho / (1 + ratios ** gammas["1vs1"]))
    pairs = [
        Pair(
            common=classes[common[at]],
            rare=classes[rare[at]],
            count_ratio=float(ratios[at]),
            ala=None if np.isnan(ala[at]) else float(ala[at]),
            mla=float(mla[at]),
            one_vs_one=float(pairwise[at]),
        )
        for at in np.argsort(ratios, kind="stable")
    ]
    ala_gap = None if np.isnan(ala).all() else float(np.nanmean(np.abs(ala - pairwise)))
    mla_gap = float(np.abs(mla - pairwise).mean())
    return Angles(gammas, logit_norm, float(np.degrees(rho)), ala_gap, mla_gap, pairs)
