"""Row-by-row results of an adjuster on labelled data, and objectives as means of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored
from calibrant.core.adjuster.base import Penalty
from calibrant.core.arrays import Array, Vector, host, namespace
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import row_weights
from calibrant.core.data.spec import ModelSpec, Objective
from calibrant.core.outputs import NO_COLUMNS, Categorical, RowColumns

Measure: TypeAlias = Callable[[Scored, Array], Array]
"""From a scored chunk and its labels, an array that is joined to the other chunks' on axis 0."""

WORST_LOG_LOSS = float(-np.log(np.finfo(np.float64).eps))
"""The most that one row can lose, as in scikit-learn. A masked true class would lose infinity."""


def measure(
    parts: Iterable[tuple[Adjuster, LabelledData]], measures: Mapping[str, Measure]
) -> dict[str, Vector]:
    """Take every measure in one pass over the rows of each part, under that part's adjuster."""
    found: dict[str, list[Array]] = {name: [] for name in measures}
    for adjuster, data in parts:
        for rows, outputs in data.chunks():
            scored, labels = adjuster.score(outputs), data.backend.put(data.labels[rows])
            for name, take in measures.items():
                found[name].append(take(scored, labels))
    return {name: host(namespace(runs[0]).concat(runs)) for name, runs in found.items()}


def _brier(scored: Scored, labels: Array) -> Array:
    """Squared error summed over the classes; halved for two classes, as is the custom."""
    xp = namespace(labels)
    squares = xp.einsum("nk,nk->n", scored.odds, scored.odds) / scored.total[:, 0] ** 2
    error = squares - 2 * xp.exp(scored.log_probability(labels)) + 1
    return error / 2 if scored.odds.shape[1] == 2 else error


_BASICS: dict[str, Measure] = {
    "labels": lambda _, labels: labels,
    "decided": lambda scored, _: scored.decided,
    "confidence": lambda scored, _: scored.confidence,
    "log_loss": lambda scored, labels: -scored.log_probability(labels),
    "brier": _brier,
}


@dataclass(frozen=True, slots=True)
class Scores:
    """One entry a row. `more` holds any further measures that were taken in the same pass."""

    labels: Vector
    decided: Vector
    confidence: Vector
    log_loss: Vector
    brier: Vector
    more: Mapping[str, Vector]
    rule: Penalty | None = None
    """What the decisions were made by, which names any actions among them."""
    columns: RowColumns = NO_COLUMNS
    """The rows' sample weights, groups, amounts and segments."""

    @classmethod
    def of(
        cls,
        parts: Sequence[tuple[Adjuster, LabelledData]],
        more: Mapping[str, Measure] | None = None,
    ) -> "Scores":
        found = measure(parts, {**_BASICS, **(more or {})})
        return cls(
            labels=found.pop("labels"),
            decided=found.pop("decided"),
            confidence=found.pop("confidence").astype(np.float64),
            log_loss=np.clip(found.pop("log_loss").astype(np.float64), 0, WORST_LOG_LOSS),
            brier=np.clip(found.pop("brier").astype(np.float64), 0, 2),
            more=found,
            rule=parts[0][0].rule,
            columns=_joined([data.columns for _, data in parts]),
        )

    def weights(self, prior: Vector | None = None) -> Vector:
        """Row weights that sum to 1: the sample weights, moved to the class `prior` if given."""
        return row_weights(self.labels, prior, self.columns.weights)

    @property
    def correct(self) -> Vector:
        return np.equal(self.decided, self.labels)

    def losses(self, objective: Objective, spec: ModelSpec) -> Vector:
        """What each row loses under `objective`; lower is better."""
        if objective == "log_loss":
            return self.log_loss
        if objective == "cost" and spec.costs is not None:
            return spec.costs.charged(self.labels, self.decided, self.rule)
        return decision_losses(self.labels, self.decided, objective, spec)


def _joined(parts: Sequence[RowColumns]) -> RowColumns:
    """The columns of several runs of rows from one dataset, one after another."""
    first = parts[0]
    if len(parts) == 1 or first is NO_COLUMNS:
        return first
    weights, groups, amounts = (
        None if getattr(first, name) is None else np.concatenate([getattr(p, name) for p in parts])
        for name in ("weights", "groups", "amounts")
    )
    segments = {
        name: Categorical(np.concatenate([p.segments[name].codes for p in parts]), column.values)
        for name, column in first.segments.items()
    }
    return RowColumns(weights, groups, amounts, segments)


def decision_losses(
    labels: Vector, decided: Vector, objective: Objective, spec: ModelSpec
) -> Vector:
    """What each decision loses under an objective that looks only at decisions."""
    penalty = spec.penalty(objective)
    losses = np.not_equal(labels, decided) if penalty is None else penalty.between(labels, decided)
    return losses.astype(np.float64)


def as_figure(objective: Objective, loss: Vector | float) -> Vector | float:
    """A mean loss as people quote it: accuracies count up, the others down."""
    return 1 - loss if objective in ("accuracy", "balanced_accuracy") else loss
