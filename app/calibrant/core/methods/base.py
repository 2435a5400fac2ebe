"""What a method is given, what it gives back, and how it declares itself."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypeAlias

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.base import Penalty, Step
from calibrant.core.adjuster.inputs import Head, InputTransform
from calibrant.core.adjuster.steps import folded
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec, Objective
from calibrant.errors import InputError


class Param(Protocol):
    """`str(param)` completes the sentence "It must be ..."."""

    def accepts(self, value: object) -> bool: ...


@dataclass(frozen=True, slots=True)
class Number:
    low: float
    high: float
    whole: bool = False

    def accepts(self, value: object) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        return self.low <= value <= self.high and (isinstance(value, int) or not self.whole)

    def __str__(self) -> str:
        return f"a {'whole ' if self.whole else ''}number from {self.low:g} to {self.high:g}"


@dataclass(frozen=True, slots=True)
class Flag:
    def accepts(self, value: object) -> bool:
        return isinstance(value, bool)

    def __str__(self) -> str:
        return "true or false"


@dataclass(frozen=True, slots=True)
class Choice:
    options: tuple[str, ...]

    def accepts(self, value: object) -> bool:
        return value in self.options

    def __str__(self) -> str:
        return "one of " + ", ".join(map(repr, self.options))


@dataclass(frozen=True, slots=True)
class DatasetName:
    """Declared as `train`, it makes that dataset the problem's `train`."""

    def accepts(self, value: object) -> bool:
        return isinstance(value, str)

    def __str__(self) -> str:
        return "the name of a labelled dataset"


Need: TypeAlias = Literal[
    "counts", "hierarchy", "costs", "features", "head", "binary", "multiclass", "prior"
]
Fit: TypeAlias = Callable[[LabelledData, "Problem"], "Fitted"]


@dataclass(frozen=True, slots=True)
class Problem:
    """Everything about a fit except its rows."""

    spec: ModelSpec
    objective: Objective
    prior: Vector | None = None
    """The class prior to fit for; None for that of the rows themselves."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """What the caller pinned, already checked against the method's declaration."""
    train: LabelledData | None = None
    """The training dataset that `params` names."""
    trainers: Mapping[str, Fit] = field(default_factory=dict)
    """The fits that need autograd, by method name. `calibrant.training` supplies them."""
    progress: Callable[[float], None] = lambda done: None


@dataclass(frozen=True, slots=True)
class Fitted:
    """A method's answer. Its probabilities are calibrated for the problem's prior."""

    steps: tuple[Step, ...] = ()
    params: Mapping[str, Any] = field(default_factory=dict)
    """What was chosen, as JSON."""
    rule: Penalty | None = None
    head: Head | None = None
    """A retrained head, which the steps follow."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Curves and tables that the version keeps, as JSON."""
    warnings: tuple[str, ...] = ()
    folds: tuple["Fold", ...] = ()
    """The same fit on each fold, from a method that has cross-validated itself."""
    promotable: bool = True

    def adjuster(self, spec: ModelSpec, intake: InputTransform) -> Adjuster:
        if self.head is not None:
            intake = replace(intake, head=self.head, retrained=True)
        return Adjuster(spec.classes, intake, folded(self.steps), self.rule)


@dataclass(frozen=True, slots=True)
class Fold:
    """Some rows, and a fit that never saw them."""

    rows: Vector
    fitted: Fitted


@dataclass(frozen=True, slots=True)
class Method:
    """One way to adjust a model, with all that requests, chains and `auto` need to know of it.

    Add it to `calibrant.core.methods.CALIBRATORS`, and requests can name it, chains can use it
    and `auto` tries it wherever its `needs` are met.

    Example:
        def halve(data: LabelledData, problem: Problem) -> Fitted:
            return Fitted(steps=(Affine.of(scale=0.5),))

        METHOD = Method("halve", "Halves every logit.", "log_loss", halve)
    """

    name: str
    summary: str
    objective: Objective
    """What it exists for, and so optimises by default."""
    fit: Fit
    needs: tuple[Need, ...] = ()
    params: Mapping[str, Param] = field(default_factory=dict)
    fits: Literal["shared", "classes", "head"] = "shared"
    """A few numbers that all classes share, weights for each class, or a head on the features."""
    fits_prior: bool = True
    """Whether it can learn how common each class is, as any shift or per-class scale can."""
    trains: bool = False
    """Whether it needs autograd, and so one of the problem's `trainers`."""
    chainable: bool = True
    """Whether a later method can build on its logits. A new head never joins a chain."""
    after: tuple[str, ...] = ()
    """The methods that `auto` also tries it after, as chains of two."""
    superseded_by: str | None = None
    """A method that `auto` prefers to it in chains and on large datasets, where that applies."""
    tried_on_binary: bool = True
    """Whether `auto` tries it on two classes, where several methods come to the same map."""
    needs_every_class: bool = False
    """Whether `auto` skips it when a class was left out of the dataset, which it would distort."""
    baseline: bool = False
    """Whether it is cheap and sound enough to pass `auto`'s screening round whatever happens."""


_LACKS: dict[Need, tuple[str, str, str]] = {
    "counts": ("missing_counts", "training counts, and the model has none", "Store its counts."),
    "hierarchy": (
        "missing_hierarchy",
        "a hierarchy, and the model has none",
        "Store one, or build a latent one from a dataset.",
    ),
    "costs": ("missing_costs", "costs, and the model has none", "Store its costs."),
    "head": ("missing_head", "the model's head, and none is stored", "Store its weight and bias."),
    "features": (
        "missing_features",
        "features, and the dataset has none",
        "Upload a dataset with `features`.",
    ),
    "binary": (
        "not_binary",
        "exactly two classes, and the model has more",
        "Use `vector`, `count-aware` or `auto`.",
    ),
    "multiclass": (
        "too_few_classes",
        "at least three classes, and the model has two",
        "Use `ala` or `auto`.",
    ),
}


def lacking(method: Method, spec: ModelSpec, has_features: bool) -> list[Need]:
    """What `method` needs and does not have."""
    return _unmet(method.needs, spec, has_features)


def _unmet(needs: Iterable[Need], spec: ModelSpec, has_features: bool) -> list[Need]:
    met = {
        "counts": spec.counts is not None,
        "hierarchy": spec.hierarchy is not None,
        "costs": spec.costs is not None,
        "head": spec.head is not None,
        "features": has_features,
        "binary": len(spec.classes) == 2,
        "multiclass": len(spec.classes) > 2,
        "prior": True,  # That is in the request, and is checked with it.
    }
    return [need for need in needs if not met[need]]


def require(who: str, needs: Iterable[Need], spec: ModelSpec, has_features: bool = False) -> None:
    """Refuse, naming the first of `needs` that is not met."""
    if unmet := _unmet(needs, spec, has_features):
        code, what, remedy = _LACKS[unmet[0]]
        raise InputError(code=code, cause=f"{who} needs {what}.", remedy=remedy)
