"""What one process has served in one window since it last wrote. This runs on the request path."""

import math
import random
import time
from array import array
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.outputs import Kind, Outputs

RowIds: TypeAlias = Sequence[str | int] | Vector

_FOLD_AT = 1 << 16


class Window(NamedTuple):
    model_id: str
    version: int
    opens: int


class SampledRow(NamedTuple):
    draw: float
    row_id: str | None
    decided: int
    kind: Kind
    payload: bytes


def cutoff(load: float) -> float:
    """The share of rows that is kept, once they would fill the sample `load` times."""
    return 1 / max(load, 1.0)


class Tally:
    """Totals over all rows, and a fair sample of them.

    Each row has a uniform draw, and is kept while that is below the cutoff. Draws are not made one
    by one: the distance to the next low one is geometric, so most replies only count it down.
    """

    def __init__(self, most_rows: int, most_bytes: float, earlier_load: float = 0.0) -> None:
        self._most_rows, self._most_bytes = most_rows, most_bytes
        self.earlier_load = earlier_load
        """The window's load before these rows, as far as this process knows."""
        self.began = time.time()
        self.load = 0.0
        self.served = 0
        self.confidence_sum = 0.0
        self.decisions: Vector = np.zeros(0, np.int64)
        self.rows: list[SampledRow] = []
        self._indices, self._confidences = array("q"), array("f")
        self._thin_at = 1.0
        self._skip, self._draw = self._next()

    def add(
        self, outputs: Outputs, indices: Vector, confidences: Vector, ids: RowIds | None
    ) -> None:
        count, values = len(indices), 0
        for given in (outputs.logits, outputs.probabilities, outputs.features):
            if given is not None:
                values += given.size
        self.served += count
        self.load += max(count / self._most_rows, 4 * values / self._most_bytes)
        self._indices.frombytes(np.asarray(indices, np.int64).tobytes())
        self._confidences.frombytes(np.asarray(confidences, np.float32).tobytes())
        if len(self._indices) > _FOLD_AT:
            self.fold()
        if self._skip < count:
            self._sample(outputs, indices, ids)
        self._skip -= count

    def fold(self) -> None:
        """Bring `decisions` and `confidence_sum` up to date."""
        if self._indices:
            self.decisions = added(self.decisions, np.bincount(self._indices))
            self.confidence_sum += float(np.sum(self._confidences, dtype=np.float64))
            del self._indices[:], self._confidences[:]

    def _sample(self, outputs: Outputs, indices: Vector, ids: RowIds | None) -> None:
        limit, arrays = cutoff(self.earlier_load + self.load), outputs.arrays
        kind = next(iter(arrays))
        while (row := self._skip) < len(indices):
            if self._draw < limit:
                parts = [
                    given[row].astype("<f4", copy=False).tobytes() for given in arrays.values()
                ]
                name = None if ids is None else str(ids[row])
                sampled = SampledRow(self._draw, name, int(indices[row]), kind, b"".join(parts))
                self.rows.append(sampled)
            gap, self._draw = self._next()
            self._skip += 1 + gap
        if self.load > self._thin_at:
            self.rows = [sampled for sampled in self.rows if sampled.draw < limit]
            self._thin_at = 2 * self.load

    def _next(self) -> tuple[int, float]:
        """How many rows pass before one draws below today's cutoff, and what it draws."""
        limit = cutoff(self.earlier_load + self.load)
        gap = 0 if limit == 1 else int(math.log1p(-random.random()) / math.log1p(-limit))
        return gap, limit * random.random()


def added(first: Vector, second: Vector) -> Vector:
    """The sum of two counts by index, of any lengths."""
    total = np.zeros(max(len(first), len(second)), "<i8")
    total[: len(first)] += first
    total[: len(second)] += second
    return total
