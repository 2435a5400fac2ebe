"""Whether two datasets hold some of the same rows, in any order."""

import numpy as np

from calibrant.core.arrays import Vector, row_slices
from calibrant.core.outputs import Outputs

_MOST_KEPT = 20_000
_CHANCE = 0.05
"""Rounded outputs coincide now and then, so up to this share of rows in common means nothing."""


def fingerprints(outputs: Outputs) -> Vector:
    """The lowest distinct hashes of the rows, which are the same whatever the rows' order.

    Values are hashed at half precision, so a copy in a narrower type is recognised too.
    """
    array = outputs.arrays[outputs.kind]
    columns = np.linspace(0, array.shape[1] - 1, min(array.shape[1], 32)).astype(np.intp)
    factors = np.random.default_rng(0).integers(1 << 63, size=len(columns) + 1, dtype=np.uint64)
    kept = np.zeros(0, np.uint64)
    for run in row_slices(len(array), array.shape[1], 1 << 22):
        telling = np.column_stack([array[run][:, columns], array[run].max(axis=1)])
        halves = np.clip(telling, -6e4, 6e4).astype(np.float16)
        kept = np.union1d(kept, halves.view(np.uint16) @ factors)[:_MOST_KEPT]
    return kept


def overlap(first: Vector, second: Vector) -> bool:
    """Compared below the lower of their highest hashes, where both are complete."""
    limit = min((each[-1] for each in (first, second) if len(each) == _MOST_KEPT), default=None)
    if limit is not None:
        first, second = first[first <= limit], second[second <= limit]
    shared = len(np.intersect1d(first, second, assume_unique=True))
    return shared > _CHANCE * min(len(first), len(second))
