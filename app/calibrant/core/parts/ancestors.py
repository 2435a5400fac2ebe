"""Backing an unsure prediction off to "some kind of dog"."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Array, Vector, namespace
from calibrant.core.parts.adjuster import Scored
from calibrant.core.parts.base import stored
from calibrant.core.parts.hierarchy import Hierarchy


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
