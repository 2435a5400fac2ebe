"""The pairs of true class and decision that lose the most."""

from typing import NamedTuple

import numpy as np

from calibrant.core.arrays import Vector

LISTED = 20


class Pair(NamedTuple):
    """Each of its `rows` loses `loss`; together they lose `share` of the total."""

    true: int
    decided: int
    rows: int
    loss: float
    share: float


def heaviest_pairs(labels: Vector, decided: Vector, losses: Vector) -> list[Pair]:
    losing = np.flatnonzero(losses > 0)
    codes = labels[losing].astype(np.int64) * (decided.max() + 1) + decided[losing]
    _, first, counts = np.unique(codes, return_index=True, return_counts=True)
    rows = losing[first]
    shares = counts * losses[rows] / losses.sum()
    order = np.argsort(-shares, kind="stable")[:LISTED]
    columns = labels[rows], decided[rows], counts, losses[rows], shares
    return list(map(Pair._make, zip(*(column[order].tolist() for column in columns), strict=True)))
