"""`include=expected_cost`: each version of a model with costs keeps a copy of them."""

from calibrant.core.extras.base import Evidence
from calibrant.core.parts.expected_cost import ExpectedCost

NAME = "expected_cost"


def build(evidence: Evidence) -> ExpectedCost | None:
    costs = evidence.problem.facts.costs
    return None if costs is None else ExpectedCost(costs)
