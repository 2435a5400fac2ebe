"""What a version can say of each row besides its decision, asked for with `include`."""

from calibrant.core.uncertainty.abstention import fit_abstention
from calibrant.core.uncertainty.ancestors import fit_ancestors
from calibrant.core.uncertainty.base import Builder
from calibrant.core.uncertainty.expected_cost import fit_expected_cost
from calibrant.core.uncertainty.ood import fit_ood
from calibrant.core.uncertainty.sets import fit_sets

BUILDERS: dict[str, Builder] = {
    "abstain": fit_abstention,
    "ancestors": fit_ancestors,
    "expected_cost": fit_expected_cost,
    "ood_scores": lambda evidence: fit_ood(evidence.adjuster, evidence.data),
    "sets": fit_sets,
}
