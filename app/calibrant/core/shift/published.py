"""The published estimates of accuracy without labels, each as its paper defines it.

Average confidence (Hendrycks and Gimpel, 2017), DoC (Guillory et al., 2021), ATC (Garg et al.,
2022), and COT and COTT (Lu et al., 2023).
"""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.shift.census import Census
from calibrant.core.shift.transport import transport


@dataclass(frozen=True, slots=True)
class ByMethod:
    average_confidence: float
    doc: float
    atc: float
    cot: float
    cott: float


@dataclass(frozen=True, slots=True)
class Published:
    """What the methods take from the reference."""

    mix: Vector
    overconfidence: float
    confidence_threshold: float
    cost_threshold: float

    @classmethod
    def of(cls, reference: Census, labels: Vector, mix: Vector) -> "Published":
        """`mix` is that of the whole reference, of which these rows may be only some."""
        own_mix = np.bincount(labels, minlength=len(mix)) / len(labels)
        mistakes = int(np.count_nonzero(reference.decided != labels))
        accuracy = 1 - mistakes / len(labels)
        return cls(
            mix=mix,
            overconfidence=float(reference.confidence.mean()) - accuracy,
            confidence_threshold=float(np.sort(np.append(reference.confidence, 0))[mistakes]),
            cost_threshold=transport(reference.probabilities, own_mix).quantile(accuracy),
        )

    def estimates(self, target: Census) -> ByMethod:
        confidence, plan = target.confidence.mean(), transport(target.probabilities, self.mix)
        figures = (
            confidence,
            confidence - self.overconfidence,
            np.mean(target.confidence > self.confidence_threshold),
            1 - plan.mean_cost,
            plan.share_below(self.cost_threshold),
        )
        return ByMethod(*np.array(figures).clip(0, 1).tolist())
