"""What each prediction is expected to cost."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.parts.adjuster import Scored
from calibrant.core.parts.base import stored
from calibrant.core.parts.costs import Costs


@stored("expected_cost")
@dataclass(frozen=True, slots=True)
class ExpectedCost:
    """The cost of the version's decision, averaged over its probabilities."""

    costs: Costs

    def answer(self, scored: Scored) -> Vector:
        return np.asarray(self.costs.expected_of(scored.decided, scored.probabilities).clip(0))
