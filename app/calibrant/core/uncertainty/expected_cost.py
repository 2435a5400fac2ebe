"""What each prediction is expected to cost."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Scored
from calibrant.core.adjuster.base import stored
from calibrant.core.adjuster.costs import Costs
from calibrant.core.arrays import Vector
from calibrant.core.uncertainty.base import Evidence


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


def fit_expected_cost(evidence: Evidence) -> ExpectedCost | None:
    costs = evidence.problem.spec.costs
    return None if costs is None else ExpectedCost(costs)
