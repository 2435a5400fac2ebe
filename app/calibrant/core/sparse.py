"""Sparse matrix products from gathers alone, so they run on numpy and torch and need no scipy."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Array, Vector, beside, like, namespace, row_slices

_ENTRIES_AT_ONCE = 2048


@dataclass(frozen=True, slots=True)
class Sparse:
    """A matrix as blocks of rows with about as many entries each, padded with zeros."""

    blocks: tuple[tuple[Vector, Vector, Vector], ...]
    """For each block, its rows [G], and the columns [G, M] and values [G, M] of their entries."""

    @classmethod
    def of(cls, rows: Vector, columns: Vector, values: Vector | float = 1.0) -> "Sparse":
        order = np.argsort(rows, kind="stable")
        columns = columns[order]
        values = np.broadcast_to(values, order.shape)[order].astype(np.float32)
        rows, starts, lengths = np.unique(rows[order], return_index=True, return_counts=True)
        bands = np.ceil(np.log2(lengths))
        blocks = []
        for band in np.unique(bands):
            members = np.flatnonzero(bands == band)
            offsets = np.arange(lengths[members].max())
            for run in row_slices(len(members), len(offsets), _ENTRIES_AT_ONCE):
                block = members[run]
                real = offsets < lengths[block, None]
                entries = starts[block, None] + offsets * real
                blocks.append((rows[block], columns[entries], values[entries] * real))
        return cls(tuple(blocks))

    def multiply(self, matrix: Array, into: Array) -> None:
        """Write `self @ matrix` into the rows of `into` that have entries here."""
        xp = namespace(matrix)
        for rows, columns, values in self.blocks:
            gathered = matrix[beside(columns, matrix)]
            into[beside(rows, matrix)] = xp.einsum("gm,gmn->gn", like(values, matrix), gathered)


def transposed(matrix: Array, after: int = 0) -> Array:
    """A contiguous transpose, below `after` rows of zeros. Whole rows gather at copying speed."""
    rows, columns = matrix.shape
    turned = namespace(matrix).empty(
        (after + columns, rows), dtype=matrix.dtype, device=matrix.device
    )
    turned[:after] = 0
    turned[after:] = matrix.T
    return turned
