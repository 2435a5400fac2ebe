"""`include=ancestors`: the threshold at which backed-off predictions meet the target accuracy."""

import numpy as np

from calibrant.core.arrays import Array, beside, namespace
from calibrant.core.extras.base import Evidence
from calibrant.core.parts.adjuster import Scored
from calibrant.core.parts.ancestors import Ancestors, predicted_class
from calibrant.core.scoring import measure
from calibrant.core.thresholds import covering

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
    threshold = -covering(-claims, evidence.weights, target)
    if np.isinf(threshold):  # Too few rows to show the target, so trust the probabilities.
        threshold = max(claims.max(), target)
    return Ancestors(hierarchy, float(max(threshold, min(target, 0.5))))
