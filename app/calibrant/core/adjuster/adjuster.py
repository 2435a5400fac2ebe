"""A fitted version: an input transform, a chain of steps, a decision rule and optional outputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from calibrant.core.adjuster.base import Penalty, Step, lazy, stored
from calibrant.core.adjuster.inputs import InputTransform, mask_of, masked
from calibrant.core.adjuster.pooled import apply_steps, sigmoid
from calibrant.core.adjuster.steps import Affine, folded
from calibrant.core.arrays import (
    Array,
    Vector,
    beside,
    best_columns,
    exp_shifted,
    like,
    namespace,
    pick,
    row_sum,
)
from calibrant.core.outputs import Kind, Outputs

_IDENTITY = Affine.of()

_LARGEST_EXPONENT = 70.0
"""As in `exp_shifted`: smaller probabilities would be subnormal, and slow to compute with."""


class Extra(Protocol):
    """Something more that a version can say of each row, asked for with `include`."""

    def answer(self, scored: "Scored") -> Vector:
        """Numbers or flags [N], or which classes belong to each row's set, as flags [N, K].

        A part that answers with names has a `names` tuple, and gives indices into it. One that
        reads row columns lists them in `needs`.
        """


@stored("threshold")
@dataclass(frozen=True, slots=True)
class Threshold:
    """Decide the class at `index` when its probability is at least `threshold`.

    Other rows get the likeliest of the other classes.
    """

    index: int
    threshold: float

    def decide(self, scored: "Scored") -> Array:
        index, classes = self.index, len(scored.adjuster.classes)
        flagged = scored.probability_of(index) >= self.threshold
        if scored.mask is not None:  # Never decide a masked class, whatever the threshold.
            is_alone = row_sum(~scored.mask)[:, 0] == 1
            flagged = (flagged | is_alone) & ~scored.mask[:, index]
        if classes == 2:
            return (flagged if index else ~flagged) * 1
        is_target = beside(np.arange(classes) == index, flagged)
        others = best_columns(masked(scored.logits, is_target))
        return namespace(others).where(flagged, index, others)


@stored("macro_f1")
@dataclass(frozen=True, slots=True)
class MacroF1:
    """Decide the class with the largest `probability * scale - shift`: its gain in macro F1."""

    scale: Vector
    shift: Vector


@stored("tag_thresholds")
@dataclass(frozen=True, slots=True)
class TagThresholds:
    """For a multi-label model: decide each tag whose probability is at least its threshold."""

    thresholds: Vector


@stored("kept_decisions")
@dataclass(frozen=True, slots=True)
class KeptDecisions:
    """Decide exactly as `adjuster` does. Make one with `Adjuster.keeping`."""

    adjuster: "Adjuster"
    version: int | None = None
    """The number of the version that first decided this way, if it has one."""


Rule: TypeAlias = Penalty | Threshold | MacroF1 | TagThresholds | KeptDecisions


@stored("adjuster")
@dataclass(frozen=True)
class Adjuster:
    """Everything needed to answer for a model. With only `classes`, it is the raw model.

    Args:
        classes: The class names, in column order.
        intake: How outputs become logits.
        steps: The transformations of the logits, in order.
        rule: How a row's decision is made. Without one, the likeliest class is chosen.
        prior: The class prior that the probabilities are calibrated for.
        extras: The optional outputs, by their name in `include`.

    Example:
        adjuster = Adjuster(("no", "yes"), steps=(Affine.of(0.5),), rule=Threshold(1, 0.2))
        adjuster.score(Outputs(logits)).decided
    """

    classes: tuple[str, ...]
    intake: InputTransform = field(default_factory=InputTransform)
    steps: tuple[Step, ...] = ()
    rule: Rule | None = None
    prior: Vector | None = None
    extras: Mapping[str, Extra] = field(default_factory=dict)

    @property
    def input(self) -> Kind:
        """The kind of outputs that an unnamed array is taken for."""
        return "features" if "features" in self.needs else self.intake.kind or "logits"

    @lazy
    def needs(self) -> tuple[str, ...]:
        """What every prediction must carry: "features", "amounts" or "segments.NAME"."""
        decider = self.rule.adjuster if isinstance(self.rule, KeptDecisions) else self.rule
        return needs_of(self.intake, *self.steps, decider)

    def needs_for(self, include: Iterable[str]) -> tuple[str, ...]:
        """`needs`, and what the optional outputs named in `include` need besides."""
        return needs_of(self, *map(self.extras.get, include))

    @property
    def penalty(self) -> Penalty | None:
        """The costs or the hierarchy that the decisions minimise, if there are any."""
        if isinstance(self.rule, KeptDecisions):
            return self.rule.adjuster.penalty
        return self.rule if isinstance(self.rule, Penalty) else None

    @lazy
    def decisions(self) -> tuple[str, ...]:
        """The name of each index that it can predict: the classes, then any extra actions."""
        return self.classes + (self.penalty.actions if self.penalty else ())

    @property
    def decision(self) -> dict[str, Any]:
        """How it decides, as JSON: the `rule`, its settings, and a `summary` in one sentence."""
        settings: dict[str, Any] = {}
        match self.rule:
            case None if self.intake.task == "multilabel":
                rule, how = "tag_thresholds", "each tag whose probability is at least 0.5"
            case TagThresholds(thresholds):
                settings = {"thresholds": dict(zip(self.classes, thresholds.tolist(), strict=True))}
                rule, how = "tag_thresholds", "each tag whose probability reaches its own threshold"
            case None:
                rule, how = "argmax", "the likeliest class"
            case Threshold(index, threshold):
                name, two = self.classes[index], len(self.classes) == 2
                other = repr(self.classes[1 - index]) if two else "the likeliest other class"
                settings = {"class": name, "threshold": threshold}
                rule = "threshold"
                how = f"{name!r} when its probability is at least {threshold:.4g}, else {other}"
                how = f"{other} for every row, and never {name!r}" if threshold > 1 else how
            case MacroF1():
                rule, how = "macro_f1", "the class that adds most to the expected macro F1"
            case KeptDecisions(adjuster, version):
                source = "the previous version" if version is None else f"version {version}"
                if not (adjuster.steps or adjuster.rule or adjuster.intake.retrained):
                    source = "the raw model"
                settings = {"version": version, "kept": adjuster.decision}
                rule, how = "kept", f"what {source} predicts, with recalibrated probabilities"
            case penalty:
                loss = "cost" if penalty.objective == "cost" else "LCA distance"
                rule, how = f"min_{penalty.objective}", f"the decision of least expected {loss}"
                how += ", given each row's amount" if penalty.needs else ""
        return {"rule": rule, **settings, "summary": f"Predicts {how}."}

    def keeping(self, other: "Adjuster", version: int | None = None) -> "Adjuster":
        """This adjuster's probabilities, with the decisions of `other`, whose number is `version`.

        If `other` itself keeps older decisions, those are kept, so refits never nest.
        """
        if isinstance(other.rule, KeptDecisions):
            return replace(self, rule=other.rule)
        return replace(self, rule=KeptDecisions(replace(other, extras={}), version))

    def for_prior(self, prior: Vector) -> "Adjuster":
        """This adjuster under another class prior, by Bayes' rule. Needs `self.prior`.

        Kept decisions become those that their own version gives under `prior`. The raw model
        knows no prior, so its decisions stay as they are.
        """
        assert self.prior is not None
        rule = self.rule
        if isinstance(rule, KeptDecisions) and rule.adjuster.prior is not None:
            rule = replace(rule, adjuster=rule.adjuster.for_prior(prior))
        steps = folded((*self.steps, prior_shift(self.prior, prior)))
        return replace(self, steps=steps, rule=rule, prior=prior)

    def score(self, outputs: Outputs) -> "Scored":
        """Run float32 outputs through the chain. Callers cut large inputs into chunks."""
        if self.intake.task == "multilabel":
            raw = self.intake.read(outputs)[0]
            logits = apply_steps(self.steps, raw, outputs.columns)
            return ScoredTags(self, outputs, raw, logits, None)
        if len(self.classes) == 2 and not self.intake.retrained and _is_plain(outputs):
            return ScoredPair(self, outputs)
        if outputs.probabilities is not None and (steps := self._steps_after_normalising):
            raw, mask = self.intake.log_probabilities(outputs.probabilities), None
        else:
            (raw, mask), steps = self.intake.read(outputs), self.steps
        logits = apply_steps(steps, raw, outputs.columns)
        return Scored(self, outputs, raw, masked(logits, mask), mask)

    @lazy
    def _steps_after_normalising(self) -> tuple[Step, ...]:
        """If the chain starts with a log-softmax, the rest. Probabilities need only a division."""
        first = self.steps[0] if self.steps and not self.intake.retrained else None
        if isinstance(first, Affine) and first.anchor == "logsumexp":
            return (replace(first, anchor="none"), *self.steps[1:])
        return ()


def _is_plain(outputs: Outputs) -> bool:
    """Whether there are probabilities or unmasked logits, on numpy."""
    if outputs.logits is None:
        return isinstance(outputs.probabilities, np.ndarray)
    return isinstance(outputs.logits, np.ndarray) and mask_of(outputs) is None


def needs_of(*parts: object) -> tuple[str, ...]:
    """Everything that the parts list in their `needs`. A part without one needs nothing."""
    return tuple(dict.fromkeys(need for part in parts for need in getattr(part, "needs", ())))


def prior_shift(source: Vector, target: Vector) -> Affine:
    """The step that moves calibrated logits from one class prior to another."""
    tiny = np.finfo(np.float32).tiny
    return Affine.of(shift=np.log(np.maximum(target, tiny)) - np.log(np.maximum(source, tiny)))


@dataclass(frozen=True)
class Scored:
    """A chunk of rows under an adjuster. Each result is computed when first asked for."""

    adjuster: Adjuster
    outputs: Outputs
    raw: Array
    """Finite logits before the steps, up to a constant in each row."""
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

    def probability_of(self, index: int) -> Array:
        """One column of `probabilities`."""
        return self.odds[:, index] / self.total[:, 0]

    @lazy
    def merits(self) -> Array:
        """[N, K + actions]: the rule's score for each decision, best highest; -inf if masked."""
        match rule := self.adjuster.rule:
            case None | TagThresholds():
                return self.logits
            case KeptDecisions():
                return rule.adjuster.score(self.outputs).merits
            case Threshold():
                columns = beside(np.arange(self.logits.shape[1]), self.logits)
                return masked(self.logits, columns == self.decided[:, None], np.inf)
            case MacroF1():
                merits = self.probabilities * like(rule.scale, self.logits)
                merits -= like(rule.shift, merits)
            case _:
                merits = -rule.at(self.outputs.columns.amounts).expected(self.probabilities)
        if self.mask is not None:
            merits[:, : self.mask.shape[1]][self.mask] = -np.inf
        return merits

    @lazy
    def decided(self) -> Array:
        """The index of each row's decision."""
        match rule := self.adjuster.rule:
            case None:
                return self.likeliest
            case KeptDecisions():
                return rule.adjuster.score(self.outputs).decided
            case Threshold():
                return rule.decide(self)
            case Penalty() if self.mask is None:
                penalty = rule.at(self.outputs.columns.amounts)
                return penalty.least(self.likeliest, self.probabilities)
        return best_columns(self.merits)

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


class ScoredPair(Scored):
    """The same for two unmasked classes on numpy, where one log odds a row does for the logits."""

    def __init__(self, adjuster: Adjuster, outputs: Outputs) -> None:
        self.__dict__.update(adjuster=adjuster, outputs=outputs, mask=None)

    @lazy
    def raw(self) -> Array:
        return self.adjuster.intake.read(self.outputs)[0]

    @lazy
    def logits(self) -> Array:
        return apply_steps(self.adjuster.steps, self.raw, self.outputs.columns)

    @lazy
    def log_odds(self) -> Array:
        """Of the second class. A chain that is one affine step needs no logits for them."""
        step, *more = self.adjuster.steps or (_IDENTITY,)
        if not more and isinstance(step, Affine):
            first, second = float(step.scale[0]), float(step.scale[-1])
            if step.anchor != "none" or first == second:
                return self._affine_log_odds(step, first, second)
        return self.logits[:, 1] - self.logits[:, 0]

    def _affine_log_odds(self, step: Affine, first: float, second: float) -> Array:
        odds = None
        if self.outputs.probabilities is None:
            logits: Array = self.outputs.logits
            found = logits[:, 1] - logits[:, 0]
        else:
            floored = self.outputs.probabilities.clip(self.adjuster.intake.floor, np.inf)
            found = np.log(odds := floored[:, 1] / floored[:, 0])
        if step.anchor == "logsumexp" and first != second:  # The first's log probability is -tail.
            if odds is None:
                tail = np.log(np.exp(found.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT)) + 1)
                np.maximum(tail, found, out=tail)
            else:
                tail = np.log(np.add(odds, 1, out=odds), out=odds)
            found *= second
            found += np.multiply(tail, first - second, out=tail)
        else:
            found *= (first + second) / 2
        found += float(step.shift[-1] - step.shift[0])
        return found

    @lazy
    def likeliest(self) -> Array:
        return (self.log_odds > 0).astype(np.intp)

    @lazy
    def probabilities(self) -> Array:
        pair = np.empty((len(self.log_odds), 2), self.log_odds.dtype, order="F")
        odds = self.log_odds.clip(-_LARGEST_EXPONENT, _LARGEST_EXPONENT, out=pair[:, 1])
        total = np.exp(odds, out=odds) + 1
        np.divide(1, total, out=pair[:, 0])
        odds /= total
        return pair

    def probability_of(self, index: int) -> Array:
        return self.probabilities[:, index]

    @lazy
    def confidence(self) -> Array:
        first, second = self.probabilities.T
        if self.adjuster.rule is None:
            return np.maximum(first, second)
        return first * (self.decided == 0) + second * (self.decided == 1)


class ScoredTags(Scored):
    """The same for a multi-label model, whose `decided` and `confidence` have a column a tag."""

    @lazy
    def probabilities(self) -> Array:
        return sigmoid(self.logits)

    @lazy
    def decided(self) -> Array:
        match rule := self.adjuster.rule:
            case KeptDecisions():
                return rule.adjuster.score(self.outputs).decided
            case TagThresholds():
                return self.probabilities >= rule.thresholds
        return self.logits >= 0

    @lazy
    def confidence(self) -> Array:
        return self.probabilities
