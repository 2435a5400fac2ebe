"""What each decision costs under each true class, as a full table or as exceptions to a default."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.core.adjuster.base import Penalty, lazy, stored
from calibrant.core.arrays import Array, Sparse, Vector, like, namespace, pick, transposed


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

    def charged(self, true: Vector, decided: Vector, rule: Penalty | None) -> Vector:
        """`between`, for the decisions of a version whose `rule` may date from other costs.

        Actions are matched by name. One that these costs lack costs what the rule says.
        """
        classes = self.shape[0]
        charges = self.between(true, decided * (decided < classes))
        for index, action in enumerate(rule.actions if rule else (), classes):
            rows = decided == index
            if action in self.actions:
                charges[rows] = self.between(
                    true[rows], np.array(classes + self.actions.index(action))
                )
            elif rule:
                charges[rows] = rule.between(true[rows], decided[rows])
        return charges

    def expected_of(self, decided: Array, probabilities: Array) -> Array:
        """[N]: the expected cost of one decision a row."""
        return pick(self.expected(probabilities), decided)

    @abstractmethod
    def settles(self, likeliest: Array, probabilities: Array) -> Array:
        """[N]: true only where no decision can cost less than the likeliest class."""

    @abstractmethod
    def mistakes(self) -> tuple[Vector, Vector]:
        """The costs of taking one class for another, and how many pairs have each."""


@stored("dense_costs")
@dataclass(frozen=True)
class DenseCosts(Costs):
    matrix: Vector
    """A row for each true class and a column for each decision."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self.matrix.shape[1]

    @lazy
    def _single(self) -> Vector:
        return self.matrix.astype(np.float32, copy=False)

    @lazy
    def _by_decision(self) -> Vector:
        return np.ascontiguousarray(self._single.T)

    @lazy
    def _mildest(self) -> Vector:
        """The least cost of any other decision than each true class."""
        others = ~np.eye(*self.shape, dtype=bool)
        return np.asarray(np.min(self._single, axis=1, where=others, initial=np.inf))

    def between(self, true: Vector, decided: Vector) -> Vector:
        return np.asarray(self.matrix[true, decided])

    def expected(self, probabilities: Array) -> Array:
        return probabilities @ like(self._single, probabilities)

    def expected_of(self, decided: Array, probabilities: Array) -> Array:
        columns = like(self._by_decision, probabilities)[decided]
        return namespace(columns).einsum("nk,nk->n", probabilities, columns)

    def settles(self, likeliest: Array, probabilities: Array) -> Array:
        risk = self.expected_of(likeliest, probabilities)
        return risk < pick(probabilities, likeliest) * like(self._mildest, risk)[likeliest]

    def mistakes(self) -> tuple[Vector, Vector]:
        classes = len(self.matrix)
        return np.unique(self.matrix[:, :classes][~np.eye(classes, dtype=bool)], return_counts=True)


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

    @lazy
    def _places(self) -> Vector:
        return np.ravel_multi_index((self.true, self.decided), self.shape)

    @lazy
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

    @lazy
    def _sure_above(self) -> Vector:
        """The probability past which each class is the cheapest decision, whatever the rest are."""
        classes, wrong = self.shape[0], self.true != self.decided
        mildest, worst = np.full(classes, self.defaults.min()), self.defaults.copy()
        np.minimum.at(mildest, self.true[wrong], self.values[wrong])
        np.maximum.at(worst, self.decided[wrong], self.values[wrong])
        saved, worst = mildest - self.values[~wrong], worst[:classes]
        return np.asarray(np.divide(worst, worst + saved, out=np.ones(classes), where=saved > 0))

    def settles(self, likeliest: Array, probabilities: Array) -> Array:
        return pick(probabilities, likeliest) > like(self._sure_above, probabilities)[likeliest]

    def mistakes(self) -> tuple[Vector, Vector]:
        classes = self.shape[0]
        listed = (self.true != self.decided) & (self.decided < classes)
        unlisted = classes - 1 - np.bincount(self.decided[listed], minlength=classes)
        values = np.append(self.values[listed], self.defaults[:classes][unlisted > 0])
        values, which = np.unique(values, return_inverse=True)
        pairs = np.append(np.ones(listed.sum()), unlisted[unlisted > 0])
        return values, np.bincount(which, pairs)


def costs_document(costs: Costs, classes: Sequence[str]) -> Mapping[str, Any]:
    about = {"classes": classes, "actions": costs.actions}
    if isinstance(costs, DenseCosts):
        return {"kind": "matrix", **about, "matrix": costs.matrix.tolist()}
    assert isinstance(costs, SparseCosts)
    names = (*classes, *costs.actions)
    values, counts = np.unique(costs.defaults[: len(classes)], return_counts=True)
    default = float(values[counts.argmax()])
    pairs = zip(costs.true.tolist(), costs.decided.tolist(), costs.values.tolist(), strict=True)
    return {
        "kind": "sparse",
        **about,
        "default": default,
        "defaults": {
            name: cost
            for name, cost in zip(names, costs.defaults.tolist(), strict=True)
            if cost != default
        },
        "entries": [
            {"true": names[true], "predicted": names[decided], "cost": cost}
            for true, decided, cost in pairs
            if cost or true != decided
        ],
    }


def costs_from(document: Mapping[str, Any]) -> Costs:
    actions = tuple(document["actions"])
    if document["kind"] == "matrix":
        return DenseCosts(actions, np.array(document["matrix"], np.float64))
    place = {name: index for index, name in enumerate((*document["classes"], *actions))}
    entries = document["entries"]
    return SparseCosts.of(
        np.array([document["defaults"].get(name, document["default"]) for name in place], float),
        np.array([place[entry["true"]] for entry in entries], np.int64),
        np.array([place[entry["predicted"]] for entry in entries], np.int64),
        np.array([entry["cost"] for entry in entries], float),
        actions,
    )
