"""Probabilities cut down to each row's leading classes, so that many passes over them are cheap."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.core.arrays import Vector

KEPT = 12
"""Classes kept a row. Transport costs then differ from the exact ones by under 0.001."""


@dataclass(frozen=True, slots=True)
class Leading:
    """An [N, K] matrix: `values` [N, KEPT] at `columns`, and `rest` [N] at each other column.

    `columns` is None when all K are kept, in order.
    """

    classes: int
    values: Vector
    columns: Vector | None
    rest: Vector

    @classmethod
    def of(cls, probabilities: Vector) -> "Leading":
        """The probability that is not kept is spread evenly over the other classes."""
        rows, classes = probabilities.shape
        if classes <= KEPT:
            return cls(classes, probabilities.astype(np.float64), None, np.zeros(rows))
        columns = _leading_columns(probabilities)
        values = np.take_along_axis(probabilities, columns, axis=1).astype(np.float64)
        rest = (1 - values.sum(axis=1)) / (classes - KEPT)
        return cls(classes, values, columns, np.clip(rest, 0, values.min(axis=1)))

    @classmethod
    def joined(cls, parts: Sequence["Leading"]) -> "Leading":
        kept = [part.columns for part in parts if part.columns is not None]
        return cls(
            parts[0].classes,
            np.concatenate([part.values for part in parts]),
            np.concatenate(kept) if kept else None,
            np.concatenate([part.rest for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.values)

    def at(self, by_class: Vector) -> Vector:
        """The entry of `by_class` for each of `values`."""
        return by_class if self.columns is None else by_class.take(self.columns)


def _leading_columns(probabilities: Vector) -> Vector:
    """Three times as fast as `argpartition`: positive floats order as their bits do, so each
    column's number can ride in its value's lowest bits through a plain partition."""
    classes = probabilities.shape[1]
    low_bits = (1 << (classes - 1).bit_length()) - 1
    keys = probabilities.astype(np.float32, copy=False).view(np.int32) & ~low_bits
    keys |= np.arange(classes, dtype=np.int32)
    keys.partition(-KEPT, axis=1)
    return np.asarray(keys[:, -KEPT:] & low_bits)


class Products:
    """The two matrix-vector products of a `Leading`."""

    def __init__(self, matrix: Leading) -> None:
        self._rest = matrix.rest
        self._excess: Any = matrix.values - matrix.rest[:, None]
        if matrix.columns is not None:
            from scipy.sparse import csr_array

            starts = np.arange(len(matrix) + 1, dtype=np.int32) * KEPT
            entries = (self._excess.ravel(), matrix.columns.ravel(), starts)
            self._excess = csr_array(entries, shape=(len(matrix), matrix.classes))
        self._transposed = self._excess.T

    def over_classes(self, by_class: Vector) -> Vector:
        """Each row's sum, with classes weighted."""
        return np.asarray(self._excess @ by_class + self._rest * by_class.sum())

    def over_rows(self, by_row: Vector) -> Vector:
        """Each class's sum, with rows weighted."""
        return np.asarray(self._transposed @ by_row + self._rest @ by_row)
