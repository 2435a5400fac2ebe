"""How well a model does on rows that nobody has labelled. Start at `estimate.py`.

`reference` prepares the labelled rows and `sample` reads the unlabelled ones. `label_shift`
estimates the class prior, `drift` tests what it leaves unexplained, and `base_estimates` mixes
the explanations. `residuals` corrects the result from labelled shifts. `published` holds the
baselines, `lines` estimates across models, and `label_requests` turns a few labels into metrics.
"""

import numpy as np

from calibrant.core.arrays import Vector

LEVEL = 0.9
"""The share of cases that an interval around an estimate is meant to cover."""
Z = 1.6448536269514722
"""The normal quantile for a two-sided interval of that level."""


def probit(shares: Vector | float, edge: float = 1e-4) -> Vector:
    """The inverse of `normal_cdf`, once the shares are at least `edge` from 0 and 1."""
    from scipy.special import ndtri

    return np.asarray(ndtri(np.clip(shares, edge, 1 - edge)))


def normal_cdf(scores: Vector | float) -> Vector:
    from scipy.special import ndtr

    return np.asarray(ndtr(scores))
