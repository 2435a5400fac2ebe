"""What a version can say of each row besides its decision, asked for with `include`."""

from calibrant.core.adjuster.costs import ExpectedCost
from calibrant.core.uncertainty.abstention import fit_abstention
from calibrant.core.uncertainty.base import Builder, Evidence
from calibrant.core.uncertainty.ood import fit_ood
from calibrant.core.uncertainty.sets import fit_ancestors, fit_sets


def _expected_cost(evidence: Evidence) -> ExpectedCost | None:
    costs = evidence.problem.spec.costs
    return None if costs is None else ExpectedCost(costs)


BUILDERS: dict[str, Builder] = {
    "abstain": fit_abstention,
    "ancestors": fit_ancestors,
    "expected_cost": _expected_cost,
    "ood_scores": lambda evidence: fit_ood(evidence.adjuster, evidence.data),
    "sets": fit_sets,
}
