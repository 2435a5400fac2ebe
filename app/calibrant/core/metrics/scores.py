"""Row-by-row results of an adjuster on labelled data, and objectives as means of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored
from calibrant.core.adjuster.base import Penalty
from calibrant.core.arrays import Array, Vector, host, namespace
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import row_weights
from calibrant.core.data.spec import ModelSpec, Objective
from calibrant.core.outputs import NO_COLUMNS, OUT_OF_SCOPE, Categorical, RowColumns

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
    return {name: host(namespace(runs[0]).concatenate(runs)) for name, runs in found.items()}


def split_by_scope(data: LabelledData) -> tuple[LabelledData, LabelledData | None]:
    """The rows of a known class, and any out-of-scope rows. Rows of weight 0 are in neither."""
    if (weights := data.columns.weights) is not None and not weights.all():
        data = data.take(np.flatnonzero(weights))
    outside = np.flatnonzero(data.labels == OUT_OF_SCOPE)
    return data.known(), data.take(outside) if len(outside) else None


def _brier(scored: Scored, labels: Array) -> Array:
    """Squared error summed over the classes; halved for two classes, as in scikit-learn."""
    xp = namespace(labels)
    squares = xp.einsum("nk,nk->n", scored.odds, scored.odds) / scored.total[:, 0] ** 2
    error = squares - 2 * xp.exp(scored.log_probability(labels)) + 1
    return error / 2 if scored.odds.shape[1] == 2 else error


_BASICS: dict[str, Measure] = {
    "decided": lambda scored, _: scored.decided,
    "confidence": lambda scored, _: scored.confidence,
    "log_loss": lambda scored, labels: -scored.log_probability(labels),
    "brier": _brier,
}


def tag_log_losses(scored: Scored, labels: Array) -> Array:
    """For a multi-label model, the log loss of each tag of each row; 0 where it is unlabelled."""
    margins = scored.logits.clip(-WORST_LOG_LOSS, WORST_LOG_LOSS)
    margins *= 1 - 2 * labels
    losses = np.log(1 + np.exp(margins * (labels >= 0), out=margins), out=margins)
    return losses * (labels >= 0)


def _mean_over_tags(values: Array, labels: Array) -> Array:
    return np.einsum("nk,nk->n", values, labels >= 0) / (labels >= 0).sum(axis=1, dtype=np.int32)


_TAG_BASICS: dict[str, Measure] = {
    "decided": lambda scored, labels: (scored.decided == 1 - labels).sum(axis=1, dtype=np.int32),
    "confidence": lambda _, labels: np.zeros(len(labels)),
    "log_loss": lambda scored, labels: _mean_over_tags(tag_log_losses(scored, labels), labels),
    "brier": lambda scored, labels: _mean_over_tags((scored.probabilities - labels) ** 2, labels),
}


@dataclass(frozen=True, slots=True)
class Scores:
    """One entry a row. `more` holds any further measures that were taken in the same pass.

    For a multi-label model the losses are means over the row's tags. `labels` is then 0 and
    `decided` counts the wrong tags, so that a row is `correct` when every tag is.
    """

    labels: Vector
    decided: Vector
    confidence: Vector
    log_loss: Vector
    brier: Vector
    more: Mapping[str, Vector]
    rule: Penalty | None = None
    """The costs or hierarchy behind the decisions, which name any actions among them."""
    columns: RowColumns = NO_COLUMNS
    """The rows' sample weights, groups, amounts and segments."""

    @classmethod
    def of(
        cls,
        parts: Sequence[tuple[Adjuster, LabelledData]],
        more: Mapping[str, Measure] | None = None,
    ) -> "Scores":
        """Score each part's rows, all of a known class, under that part's adjuster."""
        has_tags = parts[0][0].intake.task == "multilabel"
        found = measure(parts, {**(_TAG_BASICS if has_tags else _BASICS), **(more or {})})
        labels = (np.zeros(len(data), int) if has_tags else data.labels for _, data in parts)
        return cls(
            labels=np.concatenate(list(labels)),
            decided=found.pop("decided"),
            confidence=found.pop("confidence").astype(np.float64),
            log_loss=np.clip(found.pop("log_loss").astype(np.float64), 0, WORST_LOG_LOSS),
            brier=np.clip(found.pop("brier").astype(np.float64), 0, 2),
            more=found,
            rule=parts[0][0].penalty,
            columns=_joined([data.columns for _, data in parts]),
        )

    def __getitem__(self, rows: Vector) -> "Scores":
        arrays = (self.labels, self.decided, self.confidence, self.log_loss, self.brier)
        labels, decided, confidence, log_loss, brier = (array[rows] for array in arrays)
        more = {name: array[rows] for name, array in self.more.items()}
        return Scores(
            labels, decided, confidence, log_loss, brier, more, self.rule, self.columns[rows]
        )

    @property
    def correct(self) -> Vector:
        return np.equal(self.decided, self.labels)

    def weights(self, prior: Vector | None = None) -> Vector:
        """Row weights that sum to 1: the sample weights, moved to the class `prior` if given."""
        return row_weights(self.labels, prior, self.columns.weights)

    def losses(self, objective: Objective, spec: ModelSpec) -> Vector:
        """What each row loses under `objective`; lower is better."""
        if objective == "log_loss":
            return self.log_loss
        if objective == "cost" and spec.costs is not None:
            return spec.costs.charged(self.labels, self.decided, self.rule, self.columns.amounts)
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


@dataclass(frozen=True, slots=True)
class Decisions:
    """The decisions on all the labelled rows: those of a known class, then the out-of-scope ones.

    An out-of-scope row is `correct` only if the version abstains on it. `weights` sum to 1.
    """

    labels: Vector
    decided: Vector
    correct: Vector
    weights: Vector
    groups: Vector | None
    more: Mapping[str, Vector]

    @classmethod
    def of(cls, scores: Scores, prior: Vector | None = None) -> "Decisions":
        """For the rows of `scores`, weighted to the class `prior` if one is given."""
        weights, groups = scores.weights(prior), scores.columns.groups
        return cls(scores.labels, scores.decided, scores.correct, weights, groups, scores.more)

    def with_out_of_scope(
        self,
        adjuster: Adjuster,
        known: LabelledData,
        outside: LabelledData | None,
        more: Mapping[str, Measure] | None = None,
    ) -> "Decisions":
        """Add the rows `outside`, with the share of the weight that they have beside `known`.

        `more` names the measures to extend to them, which must not read the labels.
        """
        if outside is None:
            return self
        measures = {"decided": _BASICS["decided"], **(more or {})}
        if abstention := adjuster.extras.get("abstain"):
            measures["abstain"] = lambda scored, _: abstention.answer(scored)
        found = measure([(adjuster, outside)], measures)
        inner, outer = (
            np.ones(len(data)) if data.columns.weights is None else data.columns.weights
            for data in (known, outside)
        )
        groups = outside.columns.groups
        return replace(
            self,
            labels=np.append(self.labels, outside.labels),
            decided=np.append(self.decided, found["decided"]),
            correct=np.append(self.correct, found.get("abstain", np.zeros(len(outside), bool))),
            weights=np.append(self.weights * inner.sum(), outer) / (inner.sum() + outer.sum()),
            groups=None
            if self.groups is None or groups is None
            else np.append(self.groups, groups),
            more={name: np.concatenate([self.more[name], found[name]]) for name in more or ()},
        )


def decision_losses(
    labels: Vector, decided: Vector, objective: Objective, spec: ModelSpec
) -> Vector:
    """What each decision loses under an objective that looks only at decisions."""
    penalty = spec.penalty(objective)
    losses = np.not_equal(labels, decided) if penalty is None else penalty.between(labels, decided)
    return losses.astype(np.float64)


def as_metric(objective: Objective, loss: Vector | float) -> Vector | float:
    """A mean loss as the metric that people quote: accuracies count up, the others down."""
    return 1 - loss if objective in ("accuracy", "balanced_accuracy") else loss
