"""What is registered for a model: its classes, counts, hierarchy, costs and head."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from calibrant.core.adjuster.base import Penalty, stored
from calibrant.core.adjuster.costs import Costs
from calibrant.core.adjuster.hierarchy import Hierarchy
from calibrant.core.adjuster.inputs import Head
from calibrant.core.arrays import Vector
from calibrant.core.outputs import Task

Objective: TypeAlias = Literal["log_loss", "accuracy", "balanced_accuracy", "cost", "lca"]


@dataclass(frozen=True, slots=True)
class ModelSpec:
    """What is registered for a model."""

    classes: tuple[str, ...]
    counts: Vector | None = None
    hierarchy: Hierarchy | None = None
    costs: Costs | None = None
    head: Head | None = None
    task: Task = "multiclass"

    def penalty(self, objective: Objective) -> Penalty | None:
        """What `objective` charges for a decision, if it is a cost or a distance."""
        return {"cost": self.costs, "lca": self.hierarchy}.get(objective)


@stored("counts")
@dataclass(frozen=True, slots=True)
class Counts:
    values: Vector
