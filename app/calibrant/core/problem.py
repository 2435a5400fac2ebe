"""What a method is given, what it gives back, and how it declares itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

from calibrant.core.arrays import Vector
from calibrant.core.labelled import Labelled
from calibrant.core.params import Param
from calibrant.core.parts.adjuster import Adjuster
from calibrant.core.parts.affine import folded
from calibrant.core.parts.base import Penalty, Step
from calibrant.core.parts.costs import Costs
from calibrant.core.parts.head import Head
from calibrant.core.parts.hierarchy import Hierarchy
from calibrant.core.parts.intake import Intake

Objective: TypeAlias = Literal["log_loss", "accuracy", "balanced_accuracy", "cost", "lca"]
Need: TypeAlias = Literal[
    "counts", "hierarchy", "costs", "features", "head", "binary", "multiclass"
]
Fit: TypeAlias = Callable[[Labelled, "Problem"], "Fitted"]


@dataclass(frozen=True, slots=True)
class Facts:
    """What is registered for a model."""

    classes: tuple[str, ...]
    counts: Vector | None = None
    hierarchy: Hierarchy | None = None
    costs: Costs | None = None
    head: Head | None = None

    def penalty(self, objective: Objective) -> Penalty | None:
        """What `objective` charges for a decision, if it is a cost or a distance."""
        return {"cost": self.costs, "lca": self.hierarchy}.get(objective)


@dataclass(frozen=True, slots=True)
class Problem:
    """Everything about a fit except its rows."""

    facts: Facts
    objective: Objective
    mix: Vector | None = None
    """The class mix to fit for; None for that of the rows themselves."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """What the caller pinned, already checked against the method's declaration."""
    train: Labelled | None = None
    """The training dataset that `params` names."""
    trainers: Mapping[str, Fit] = field(default_factory=dict)
    """The fits that need autograd, by method name. `calibrant.training` supplies them."""
    progress: Callable[[float], None] = lambda done: None


@dataclass(frozen=True, slots=True)
class Fitted:
    """A method's answer. Its probabilities are calibrated for the problem's mix."""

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

    def adjuster(self, facts: Facts, intake: Intake) -> Adjuster:
        if self.head is not None:
            intake = replace(intake, head=self.head, retrained=True)
        return Adjuster(facts.classes, intake, folded(self.steps), self.rule)


@dataclass(frozen=True, slots=True)
class Fold:
    """Some rows, and a fit that never saw them."""

    rows: Vector
    fitted: Fitted


@dataclass(frozen=True, slots=True)
class Method:
    """One way to adjust a model, with all that can be checked before a job is queued."""

    name: str
    summary: str
    objective: Objective
    """What it exists for, and so optimises by default."""
    fit: Fit
    needs: tuple[Need, ...] = ()
    params: Mapping[str, Param] = field(default_factory=dict)
