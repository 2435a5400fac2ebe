"""`include=ancestors`: the threshold at which backed-off predictions meet the target accuracy."""

import numpy as np

from calibrant.core.arrays import Array, beside, namespace
from calibrant.core.extras.base import Evidence
from calibrant.core.parts.adjuster import Scored
from calibrant.core.parts.ancestors import Ancestors, predicted_class
from calibrant.core.scoring import measure

NAME = "ancestors"
DEFAULT_TARGET = 0.95


def build(evidence: Evidence) -> Ancestors | None:
    """Split conformal prediction, but never naming a node that is likelier wrong than right."""
    if (hierarchy := evidence.problem.facts.hierarchy) is None:
        return None

    def worst_claim(scored: Scored, labels: Array) -> Array:
        """The row is answered wrongly only under a threshold below this."""
        nodes, masses = hierarchy.lineage(predicted_class(scored), scored.probabilities)
        wrong = nodes != beside(hierarchy.levels, nodes)[:, labels]
        return namespace(masses).max(masses * wrong, axis=0)

    target = evidence.request.target_accuracy or DEFAULT_TARGET
    claims = measure(evidence.held_out.parts, {NAME: worst_claim})[NAME]
    order, weights = np.argsort(claims), evidence.weights
    covered = np.cumsum(weights[order]) / (1 + weights @ weights)  # Allow for the row to come.
    enough = claims[order][covered >= target]
    # With too few rows to show the target, the calibrated probabilities are all there is to go on.
    threshold = enough[0] if len(enough) else max(claims.max(), target)
    return Ancestors(hierarchy, float(max(threshold, min(target, 0.5))))
