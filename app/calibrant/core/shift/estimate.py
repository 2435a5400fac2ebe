"""Everything that can be said of an unlabelled dataset, given a reference."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics.intervals import Interval
from calibrant.core.outputs import Outputs
from calibrant.core.shift.assessment import Teacher, assess
from calibrant.core.shift.consequences import Consequences, Outlook
from calibrant.core.shift.drift import Drift
from calibrant.core.shift.prior import bbse
from calibrant.core.shift.published import ByMethod
from calibrant.core.shift.reference import Reference


@dataclass(frozen=True, slots=True)
class EstimatedLca:
    all: float
    mistakes: float


@dataclass(frozen=True, slots=True)
class PriorByMethod:
    em: list[float]
    bbse: list[float]


@dataclass(frozen=True, slots=True)
class Estimate:
    accuracy: Interval
    reference_accuracy: float
    by_method: ByMethod
    balanced_accuracy: float
    cost: float | None
    lca: EstimatedLca | None
    class_prior: list[float]
    class_prior_by_method: PriorByMethod
    reference_prior: list[float]
    drift: Drift


def estimate(
    reference: Reference, outputs: Outputs, spec: ModelSpec, teacher: Teacher = tuple
) -> Estimate:
    base, found = reference.baseline, assess(reference, outputs, teacher)
    accuracy, opinions = found.accuracy.estimate, found.reading.opinions
    real = np.float32(found.real_share)
    blend = real * opinions.adapted + (1 - real) * opinions.rebalanced
    follows = Consequences(base, Outlook.of(found.reading.sample, blend, accuracy))
    lca = None if spec.hierarchy is None else follows.mean_penalty(spec.hierarchy)
    by_confusion = bbse(reference.labels, reference.decided, found.census.decided, base.mix)
    return Estimate(
        accuracy=found.accuracy,
        reference_accuracy=reference.accuracy,
        by_method=reference.published.estimates(found.census),
        balanced_accuracy=follows.balanced_accuracy(),
        cost=None if spec.costs is None else follows.mean_penalty(spec.costs),
        lca=None if lca is None else EstimatedLca(lca, lca / max(1 - accuracy, 1e-9)),
        class_prior=found.mix.tolist(),
        class_prior_by_method=PriorByMethod(found.em.tolist(), by_confusion.tolist()),
        reference_prior=reference.published.mix.tolist(),
        drift=found.drift,
    )
