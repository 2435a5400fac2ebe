"""A fitted version: an intake, a chain of steps, a decision rule and optional extras."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from calibrant.core.adjuster.base import Penalty, Step, lazy, stored
from calibrant.core.adjuster.inputs import InputTransform, masked
from calibrant.core.adjuster.steps import Affine, folded
from calibrant.core.arrays import (
    Array,
    Vector,
    best_columns,
    exp_shifted,
    namespace,
    pick,
    row_sum,
)
from calibrant.core.outputs import Outputs


class Extra(Protocol):
    """Something more that a version can say of each row, asked for with `include`."""

    def answer(self, scored: "Scored") -> Vector:
        """Numbers or flags [N], or which classes belong to each row's set, as flags [N, K].

        A part that answers with names has a `names` tuple, and gives indices into it.
        """


@stored("adjuster")
@dataclass(frozen=True, slots=True)
class Adjuster:
    """Everything needed to answer for a model. With only `classes`, it is the raw model.

    `rule` decides by least expected penalty; without one the likeliest class is chosen.
    `prior` is the class mix that the probabilities are calibrated for.
    """

    classes: tuple[str, ...]
    intake: InputTransform = field(default_factory=InputTransform)
    steps: tuple[Step, ...] = ()
    rule: Penalty | None = None
    prior: Vector | None = None
    extras: Mapping[str, Extra] = field(default_factory=dict)

    @property
    def decisions(self) -> tuple[str, ...]:
        """The name of each index that it can predict: the classes, then any extra actions."""
        return self.classes + (self.rule.actions if self.rule else ())

    def for_prior(self, prior: Vector) -> "Adjuster":
        """This adjuster under another class mix, by Bayes' rule. Needs `self.prior`."""
        assert self.prior is not None
        steps = folded((*self.steps, prior_shift(self.prior, prior)))
        return replace(self, steps=steps, prior=prior)

    def score(self, outputs: Outputs) -> "Scored":
        """Run float32 outputs through the chain. Callers cut large inputs into chunks."""
        raw, mask = self.intake.read(outputs)
        logits = raw
        for step in self.steps:
            logits = step.apply(logits)
        return Scored(self, outputs, raw, masked(logits, mask), mask)


def prior_shift(source: Vector, target: Vector) -> Affine:
    """The step that moves calibrated logits from one class mix to another."""
    tiny = np.finfo(np.float32).tiny
    return Affine.of(shift=np.log(np.maximum(target, tiny)) - np.log(np.maximum(source, tiny)))


@dataclass(frozen=True)
class Scored:
    """A chunk of rows under an adjuster. Each figure is worked out when first asked for."""

    adjuster: Adjuster
    outputs: Outputs
    raw: Array
    """Finite logits before the steps."""
    logits: Array
    """Logits after the steps; -inf where masked."""
    mask: Array | None

    @lazy
    def likeliest(self) -> Array:
        return best_columns(self.logits)

    @lazy
    def top(self) -> Array:
        """Each row's largest logit."""
        return pick(self.logits, self.likeliest)

    @lazy
    def odds(self) -> Array:
        """Each class's probability over that of the likeliest."""
        return masked(exp_shifted(self.logits - self.top[:, None]), self.mask, 0.0)

    @lazy
    def total(self) -> Array:
        """The sum of each row's odds, as a column."""
        return row_sum(self.odds)

    @lazy
    def probabilities(self) -> Array:
        return self.odds / self.total

    @lazy
    def risks(self) -> Array:
        """The expected penalty of each decision under the adjuster's rule; inf where masked."""
        assert self.adjuster.rule is not None
        risks = self.adjuster.rule.expected(self.probabilities)
        if self.mask is not None:
            risks[:, : self.mask.shape[1]][self.mask] = float("inf")
        return risks

    @lazy
    def decided(self) -> Array:
        """The index of each row's decision."""
        rule = self.adjuster.rule
        if rule is None:
            return self.likeliest
        if self.mask is not None:
            return best_columns(-self.risks)
        decided = namespace(self.logits).asarray(self.likeliest, copy=True)
        open_rows = ~rule.settles(decided, self.probabilities)
        if open_rows.any():
            decided[open_rows] = best_columns(-rule.expected(self.probabilities[open_rows]))
        return decided

    @lazy
    def confidence(self) -> Array:
        """The probability that the decision is the true class: 0 for an action that is no class."""
        if self.adjuster.rule is None:
            return 1 / self.total[:, 0]
        is_class = self.decided < self.logits.shape[1]
        return is_class * pick(self.odds, self.decided * is_class) / self.total[:, 0]

    def log_probability(self, columns: Array) -> Array:
        """The log probability of one class a row."""
        return pick(self.logits, columns) - self.top - namespace(self.top).log(self.total[:, 0])
