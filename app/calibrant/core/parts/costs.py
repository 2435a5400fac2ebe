"""What each decision costs under each true class, as a full table or as exceptions to a default."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from calibrant.core.arrays import Array, Vector, like, namespace
from calibrant.core.parts.base import stored
from calibrant.core.sparse import Sparse, transposed


@dataclass(frozen=True)
class Costs(ABC):
    """Finite costs, none negative. Decisions are the classes, then the `actions`."""

    actions: tuple[str, ...]

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of classes and of decisions."""

    @abstractmethod
    def between(self, true: Vector, decided: Vector) -> Vector:
        """The cost of each decision. The arguments broadcast."""

    @abstractmethod
    def expected(self, probabilities: Array) -> Array:
        """[N, K + actions]: the expected cost of each decision."""


@stored("dense_costs")
@dataclass(frozen=True)
class DenseCosts(Costs):
    matrix: Vector
    """A row for each true class and a column for each decision."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self.matrix.shape[1]

    @cached_property
    def _single(self) -> Vector:
        return self.matrix.astype(np.float32)

    def between(self, true: Vector, decided: Vector) -> Vector:
        return np.asarray(self.matrix[true, decided])

    def expected(self, probabilities: Array) -> Array:
        return probabilities @ like(self._single, probabilities)


@stored("sparse_costs")
@dataclass(frozen=True)
class SparseCosts(Costs):
    """Listed pairs, in row-major order and with the whole diagonal; the rest cost a default."""

    defaults: Vector
    """What each decision costs where the true class is not listed with it."""
    true: Vector
    decided: Vector
    values: Vector

    @classmethod
    def of(
        cls,
        defaults: Vector,
        true: Vector,
        decided: Vector,
        values: Vector,
        actions: tuple[str, ...],
    ) -> "SparseCosts":
        """From pairs in any order. A right answer costs 0 unless it is listed."""
        diagonal = np.arange(len(defaults) - len(actions))
        true, decided = np.append(true, diagonal), np.append(decided, diagonal)
        _, first = np.unique(true * len(defaults) + decided, return_index=True)
        values = np.append(values, np.zeros(len(diagonal)))
        return cls(actions, defaults, true[first], decided[first], values[first])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.defaults) - len(self.actions), len(self.defaults)

    @cached_property
    def _places(self) -> Vector:
        return np.add(self.true * len(self.defaults), self.decided)

    @cached_property
    def _excess(self) -> Sparse:
        return Sparse.of(self.decided, self.true, self.values - self.defaults[self.decided])

    def between(self, true: Vector, decided: Vector) -> Vector:
        places = np.asarray(true, np.int64) * len(self.defaults) + decided
        nearest = np.minimum(np.searchsorted(self._places, places), len(self._places) - 1)
        listed = self._places[nearest] == places
        return np.where(listed, self.values[nearest], self.defaults[decided])

    def expected(self, probabilities: Array) -> Array:
        columns = transposed(probabilities)
        shape = (len(self.defaults), columns.shape[1])
        risks = namespace(columns).zeros(shape, dtype=columns.dtype, device=columns.device)
        self._excess.multiply(columns, into=risks)
        risks += like(self.defaults, risks)[:, None]
        return risks.T
