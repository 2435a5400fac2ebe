"""Probabilities cut down to each row's leading classes, so that many passes over them are cheap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector

KEPT = 12
"""Classes kept a row. Transport costs then differ from the exact ones by under 0.001."""


@dataclass(frozen=True, slots=True)
class Leading:
    """An [N, K] matrix: `values` [N, M] at `columns`, and `rest` [N] at each other column.

    `columns` is None when all K are kept, in order.
    """

    classes: int
    values: Vector
    columns: Vector | None
    rest: Vector

    @classmethod
    def of(cls, probabilities: Vector, columns: Vector | None = None) -> "Leading":
        """The probability that is not kept is spread evenly over the other classes."""
        rows, classes = probabilities.shape
        if columns is None:
            return cls(classes, probabilities.astype(np.float64), None, np.zeros(rows))
        values = np.take_along_axis(probabilities, columns, axis=1).astype(np.float64)
        rest = (1 - values.sum(axis=1)) / (classes - columns.shape[1])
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


def leading_columns(scores: Vector, kept: int) -> Vector | None:
    """The `kept` largest columns of each row; None if that is all of them."""
    if kept >= scores.shape[1]:
        return None
    return np.argpartition(scores, -kept, axis=1)[:, -kept:].copy()


class Products:
    """The two matrix-vector products of a `Leading`."""

    def __init__(self, matrix: Leading) -> None:
        self._matrix = matrix
        self._excess = matrix.values - matrix.rest[:, None]

    def over_classes(self, by_class: Vector) -> Vector:
        """Each row's sum, with classes weighted."""
        matrix = self._matrix
        if matrix.columns is None:
            return np.dot(matrix.values, by_class)  # type: ignore[no-any-return]
        kept = np.einsum("nm,nm->n", self._excess, matrix.at(by_class))
        return np.add(kept, matrix.rest * by_class.sum())

    def over_rows(self, by_row: Vector) -> Vector:
        """Each class's sum, with rows weighted."""
        matrix = self._matrix
        if matrix.columns is None:
            return np.dot(by_row, matrix.values)  # type: ignore[no-any-return]
        weighted = (self._excess * by_row[:, None]).ravel()
        kept = np.bincount(matrix.columns.ravel(), weighted, matrix.classes)
        return np.add(kept, matrix.rest @ by_row)
