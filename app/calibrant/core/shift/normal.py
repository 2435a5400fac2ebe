"""The probit scale, on which accuracies under shift lie on lines. SciPy is too slow to import."""

from statistics import NormalDist

import numpy as np

from calibrant.core.arrays import Vector

_EDGE = 1e-4
_probit = np.vectorize(NormalDist().inv_cdf, otypes=[float])
_share = np.vectorize(NormalDist().cdf, otypes=[float])


def probit(shares: Vector | float) -> Vector:
    """Finite even for 0 and 1. NaN stays NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray(_probit(np.clip(shares, _EDGE, 1 - _EDGE)))


def unprobit(scores: Vector | float) -> Vector:
    return np.asarray(_share(scores))
