"""What each decision costs: a full matrix, exceptions to a default, or a matrix for each row."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibrant.core.adjuster.adjuster import Scored
from calibrant.core.adjuster.base import Penalty, lazy, stored
from calibrant.core.arrays import (
    Array,
    Sparse,
    Vector,
    best_columns,
    copied,
    empty,
    like,
    namespace,
    pick,
    row_numbers,
    transposed,
)
from calibrant.errors import InputError


@dataclass(frozen=True)
class Costs(Penalty):
    """Finite costs, none negative. Decisions are the classes, then the `actions`."""

    objective = "cost"

    actions: tuple[str, ...]

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The numbers of classes and of decisions."""

    def at(self, amounts: Vector | float | None) -> "Costs":
        return self

    def charged(
        self, true: Vector, decided: Vector, rule: Penalty | None, amounts: Vector | None = None
    ) -> Vector:
        """What each row's decision costs, for a version whose `rule` may date from other costs.

        Actions are matched by name. One that these costs lack costs what the rule says.
        """
        classes, costs = self.shape[0], self.at(amounts)
        charges = costs.between(true, decided * (decided < classes))
        for index, action in enumerate(rule.actions if rule else (), classes):
            if action in self.actions:
                charge = costs.between(true, np.array(classes + self.actions.index(action)))
            elif rule:
                charge = rule.at(amounts).between(true, np.array(index))
            charges = np.where(decided == index, charge, charges)
        return charges

    def expected_of(self, decided: Array, probabilities: Array) -> Array:
        """[N]: the expected cost of one decision a row."""
        return pick(self.expected(probabilities), decided)

    @abstractmethod
    def mistakes(self) -> tuple[Vector, Vector]:
        """The costs of taking one class for another, and how many pairs have each."""


@stored("dense_costs")
@dataclass(frozen=True)
class DenseCosts(Costs):
    """A full cost matrix, such as `DenseCosts((), np.array([[0, 1], [20, 0]]))`."""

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
        risks = empty(shape, columns)
        risks[:] = 0
        self._excess.multiply(columns, into=risks)
        risks += like(self.defaults, risks)[:, None]
        return risks.T

    @lazy
    def _by_decision(self) -> tuple[Vector, Vector, Vector]:
        """Where each decision's entries start, and their true classes and excess costs."""
        order = np.argsort(self.decided, kind="stable")
        starts = self.decided[order].searchsorted(np.arange(len(self.defaults) + 1))
        return starts, self.true[order], (self.values - self.defaults[self.decided])[order]

    def expected_of(self, decided: Array, probabilities: Array) -> Array:
        if not isinstance(probabilities, np.ndarray):
            return super().expected_of(decided, probabilities)
        starts, true, excess = self._by_decision
        first, lengths = starts[decided], starts[decided + 1] - starts[decided]
        rows = np.arange(len(decided)).repeat(lengths)
        entries = np.arange(len(rows)) + (first - lengths.cumsum() + lengths)[rows]
        weighted = probabilities[rows, true[entries]] * excess[entries]
        return self.defaults[decided] + np.bincount(rows, weighted, len(decided))

    @lazy
    def _bounds(self) -> tuple[Vector, float]:
        """Each true class's mildest wrong decision, and the most that a right one saves on it."""
        wrong = self.true != self.decided
        mildest = np.full(self.shape[0], self.defaults.min())
        np.minimum.at(mildest, self.true[wrong], self.values[wrong])
        return mildest.astype(np.float32), max(float((mildest - self.values[~wrong]).max()), 0.0)

    def settles(self, likeliest: Array, probabilities: Array) -> Array:
        """No other decision can cost less than the mildest costs, less the runner-up's saving."""
        mildest, saving = self._bounds
        others = copied(probabilities)
        others[row_numbers(others), likeliest] = 0
        floor = probabilities @ like(mildest, others) - saving * pick(others, best_columns(others))
        return self.expected_of(likeliest, probabilities) < floor * (1 - 1e-5)

    def mistakes(self) -> tuple[Vector, Vector]:
        classes = self.shape[0]
        listed = (self.true != self.decided) & (self.decided < classes)
        unlisted = classes - 1 - np.bincount(self.decided[listed], minlength=classes)
        values = np.append(self.values[listed], self.defaults[:classes][unlisted > 0])
        values, which = np.unique(values, return_inverse=True)
        pairs = np.append(np.ones(listed.sum()), unlisted[unlisted > 0])
        return values, np.bincount(which, pairs)


@stored("amount_costs")
@dataclass(frozen=True)
class AmountCosts(Costs):
    """Costs that depend on the row: `matrix + amount * per_amount`. Use them through `at`.

    For example, a review costs 3,000 and a missed default half the balance:

        costs = AmountCosts((), np.array([[0, 3000], [0, 3000]]), np.array([[0, 0], [0.5, 0]]))
        costs.at(balances).between(labels, decisions)
    """

    needs = ("amounts",)

    matrix: Vector
    per_amount: Vector
    amounts: Vector | None = None
    """Those of the rows at hand, set by `at`. Stored costs have none."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape[0], self.matrix.shape[1]

    def at(self, amounts: Vector | float | None) -> Costs:
        if isinstance(amounts, int | float):
            return DenseCosts(self.actions, self.matrix + amounts * self.per_amount)
        return self if amounts is None else replace(self, amounts=amounts)

    @property
    def _amounts(self) -> Vector:
        if self.amounts is None:
            raise InputError(
                code="missing_amounts",
                cause="The costs have a `per_amount` part, but the rows have no `amounts`.",
                remedy="Send each row's amount as `amounts`.",
            )
        return self.amounts

    def between(self, true: Vector, decided: Vector) -> Vector:
        return np.asarray(
            self.matrix[true, decided] + self._amounts * self.per_amount[true, decided]
        )

    def expected(self, probabilities: Array) -> Array:
        risks = probabilities @ like(self.per_amount, probabilities)
        risks *= like(self._amounts, risks)[:, None]
        risks += probabilities @ like(self.matrix, probabilities)
        return risks

    def least(self, likeliest: Array, probabilities: Array) -> Array:
        return self.cheapest(probabilities)  # Whole, so that rows stay in line with their amounts.

    def mistakes(self) -> tuple[Vector, Vector]:
        """At the rows' mean amount."""
        return self.at(float(self._amounts.mean())).mistakes()


def costs_document(costs: Costs, classes: Sequence[str]) -> Mapping[str, Any]:
    """The costs as JSON, which `costs_from` reads back."""
    about = {"classes": classes, "actions": costs.actions}
    if isinstance(costs, DenseCosts):
        return {"kind": "matrix", **about, "matrix": costs.matrix.tolist()}
    if isinstance(costs, AmountCosts):
        tables = {"matrix": costs.matrix.tolist(), "per_amount": costs.per_amount.tolist()}
        return {"kind": "matrix", **about, **tables}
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
    """The costs in a `costs_document`, such as the service's `GET .../costs` gives."""
    actions = tuple(document["actions"])
    if document["kind"] == "matrix":
        matrix, per_amount = np.array(document["matrix"], np.float64), document.get("per_amount")
        if per_amount is None:
            return DenseCosts(actions, matrix)
        return AmountCosts(actions, matrix, np.array(per_amount, np.float64))
    place = {name: index for index, name in enumerate((*document["classes"], *actions))}
    entries = document["entries"]
    return SparseCosts.of(
        np.array([document["defaults"].get(name, document["default"]) for name in place], float),
        np.array([place[entry["true"]] for entry in entries], np.int64),
        np.array([place[entry["predicted"]] for entry in entries], np.int64),
        np.array([entry["cost"] for entry in entries], float),
        actions,
    )


@stored("expected_cost")
@dataclass(frozen=True, slots=True)
class ExpectedCost:
    """The cost of the version's decision, averaged over its probabilities."""

    costs: Costs

    @property
    def needs(self) -> tuple[str, ...]:
        return self.costs.needs

    def answer(self, scored: Scored) -> Vector:
        costs = self.costs.at(scored.outputs.columns.amounts)
        return np.asarray(costs.expected_of(scored.decided, scored.probabilities).clip(0))
