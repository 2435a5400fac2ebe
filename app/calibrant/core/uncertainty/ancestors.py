"""Backing an unsure prediction off to "some kind of dog"."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Scored
from calibrant.core.adjuster.base import stored
from calibrant.core.adjuster.hierarchy import Hierarchy
from calibrant.core.arrays import Array, Vector, beside, namespace
from calibrant.core.metrics.scores import measure
from calibrant.core.uncertainty.base import Evidence
from calibrant.core.uncertainty.sets import covering


@stored("ancestors")
@dataclass(frozen=True, slots=True)
class Ancestors:
    """The deepest node above the predicted class whose probability is over `threshold`."""

    hierarchy: Hierarchy
    threshold: float

    @property
    def names(self) -> tuple[str, ...]:
        return self.hierarchy.names

    def answer(self, scored: Scored) -> Vector:
        nodes, masses = self.hierarchy.lineage(predicted_class(scored), scored.probabilities)
        depths = np.max((masses > self.threshold) * np.arange(len(nodes))[:, None], axis=0)
        return np.asarray(nodes[depths, np.arange(len(depths))])


def predicted_class(scored: Scored) -> Array:
    """The decision, or the likeliest class where the decision is an action."""
    is_class = scored.decided < scored.logits.shape[1]
    return namespace(is_class).where(is_class, scored.decided, scored.likeliest)


DEFAULT_TARGET = 0.95


def fit_ancestors(evidence: Evidence) -> Ancestors | None:
    """Split conformal prediction, but never naming a node that is likelier wrong than right."""
    if (hierarchy := evidence.problem.spec.hierarchy) is None:
        return None

    def worst_claim(scored: Scored, labels: Array) -> Array:
        """The row is answered wrongly only under a threshold below this."""
        nodes, masses = hierarchy.lineage(predicted_class(scored), scored.probabilities)
        wrong = nodes != beside(hierarchy.levels, nodes)[:, labels]
        return namespace(masses).max(masses * wrong, axis=0)

    target = evidence.request.target_accuracy or DEFAULT_TARGET
    claims = measure(evidence.held_out.parts, {"claims": worst_claim})["claims"]
    threshold = -covering(-claims, evidence.weights, target)
    if np.isinf(threshold):  # Too few rows to show the target, so trust the probabilities.
        threshold = max(claims.max(), target)
    return Ancestors(hierarchy, float(max(threshold, min(target, 0.5))))
