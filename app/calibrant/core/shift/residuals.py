"""The residual correction: how the estimate errs on a model's own labelled, shifted datasets.

The error, in units of the interval's half-width, is modelled as a Student-t process over features
of the shift. Some of it is common to all shifts of a model, and some is shared by similar shifts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector, row_slices
from calibrant.core.outputs import Outputs
from calibrant.core.shift import Z

_COMMON, _SIMILAR, _OWN = 0.15, 0.55, 0.3
"""Shares of the error's variance, chosen on the design models of `benchmarks/zoo`."""
_LENGTH_SCALE = 0.2
"""The root mean square gap between features at which shifts stop being similar; chosen there."""
_PRIOR_DATASETS = 4.0
"""How many datasets the default size of the error counts for."""
_MOST_KEPT = 20_000
_CHANCE = 0.05
"""Rounded outputs coincide now and then, so up to this share of rows in common means nothing."""


@dataclass(frozen=True, slots=True)
class Residual:
    """The estimate's error on one labelled dataset, on the probit scale."""

    shift_features: Vector
    error: float
    """The true accuracy less the estimated one."""
    method_half_width: float
    sampling_half_width: float


def residual_correction(
    shift_features: Vector, half_width: float, residuals: Sequence[Residual]
) -> tuple[float, float]:
    """What to add to an estimate's probit, and what to multiply its method's half-width by."""
    if not residuals:
        return 0.0, 1.0
    features = np.array([shift_features, *(each.shift_features for each in residuals)])
    gaps = np.mean((features[:, None] - features) ** 2, axis=2)
    kernel = _COMMON + _SIMILAR * np.exp(-gaps / (2 * _LENGTH_SCALE**2))

    units = np.array([max(each.method_half_width, 1e-6) for each in residuals])
    errors = Z * np.array([each.error for each in residuals]) / units
    noise = np.array([each.sampling_half_width for each in residuals]) / units
    inverse = np.linalg.inv(kernel[1:, 1:] + np.diag(_OWN + noise**2))
    weights = kernel[0, 1:] @ inverse
    variance = (_PRIOR_DATASETS + errors @ inverse @ errors) / (_PRIOR_DATASETS + len(residuals))
    # Clipped, so that one wrongly labelled dataset widens the interval and does little else.
    correction = weights @ np.clip(errors, -4, 4) * half_width / Z
    return float(correction), float(np.sqrt((1 - weights @ kernel[0, 1:]) * variance))


def fingerprints(outputs: Outputs) -> Vector:
    """The lowest distinct hashes of the rows, which are the same whatever the rows' order.

    Values are hashed at half precision, so a copy in a narrower type is recognised too.
    """
    array = outputs.arrays[outputs.kind]
    columns = np.linspace(0, array.shape[1] - 1, min(array.shape[1], 32)).astype(np.intp)
    factors = np.random.default_rng(0).integers(1 << 63, size=len(columns) + 1, dtype=np.uint64)
    kept = np.zeros(0, np.uint64)
    for run in row_slices(len(array), array.shape[1], 1 << 22):
        hashed = np.column_stack([array[run][:, columns], array[run].max(axis=1)])
        halves = np.clip(hashed, -6e4, 6e4).astype(np.float16)
        kept = np.union1d(kept, halves.view(np.uint16) @ factors)[:_MOST_KEPT]
    return kept


def overlap(first: Vector, second: Vector) -> bool:
    """Whether two datasets share rows. They are compared where both lists are complete."""
    limit = min((each[-1] for each in (first, second) if len(each) == _MOST_KEPT), default=None)
    if limit is not None:
        first, second = first[first <= limit], second[second <= limit]
    shared = len(np.intersect1d(first, second, assume_unique=True))
    return shared > _CHANCE * min(len(first), len(second))
