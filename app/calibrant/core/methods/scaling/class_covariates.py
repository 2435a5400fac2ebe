"""What is known of each class before its own rows are read. Like classes share strength."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.hierarchy import Hierarchy
from calibrant.core.arrays import Vector
from calibrant.core.methods.scaling.evidence import Group

_MOST_BRANCHES = 32


@dataclass(frozen=True, slots=True)
class Covariate:
    """One number a class, and the penalties on how far shifts and scales follow it."""

    values: Vector
    shift: Group
    scale: Group

    @classmethod
    def of(cls, name: str, values: Vector, usual_shift: float) -> "Covariate":
        shift, scale = Group(f"{name}_shift", usual_shift), Group(f"{name}_scale", usual_shift / 6)
        return cls(values - values.mean(), shift, scale)


def shared(classes: int) -> Covariate:
    """The trait that all classes have: its scale is one more temperature."""
    shift, scale = Group("shared_shift", 10.0, tuned=False), Group("shared_scale", 0.5, tuned=False)
    return Covariate(np.ones(classes), shift, scale)


def from_counts(counts: Vector) -> Iterator[Covariate]:
    if np.ptp(counts) > 0:
        size = _standardised(np.log(np.maximum(counts, 0.5)))
        yield Covariate.of("count", size, 1.0)
        yield Covariate.of("count_squared", size**2, 0.2)


def from_prior(mix: Vector) -> Iterator[Covariate]:
    """Classes that are commoner in these rows than the model expects need a higher shift.

    The mix comes from the labels, so the evidence would overrate it: its penalties are fixed.
    """
    if np.ptp(mix) > 0:
        shift, scale = Group("mix_shift", 0.5, tuned=False), Group("mix_scale", 0.01, tuned=False)
        yield Covariate(np.log(mix) - np.log(mix).mean(), shift, scale)


def from_logits(centred: Vector) -> Iterator[Covariate]:
    """A class that was rare in training has low logits that vary little, counts known or not."""
    if centred.shape[1] > 2:
        yield Covariate.of("level", _standardised(centred.mean(axis=0)), 0.2)
        yield Covariate.of("spread", _standardised(centred.std(axis=0)), 0.2)


def from_hierarchy(hierarchy: Hierarchy) -> Iterator[Covariate]:
    """Membership of each of the largest branches, under one pair of penalties."""
    levels = hierarchy.levels
    branches = np.unique(levels[1:-1])
    sizes = hierarchy.sizes[branches]
    useful = (sizes > 1) & (sizes < levels.shape[1])
    for branch in branches[useful][np.argsort(-sizes[useful], kind="stable")][:_MOST_BRANCHES]:
        yield Covariate.of("branch", (levels == branch).any(axis=0).astype(np.float64), 0.1)


def _standardised(values: Vector) -> Vector:
    standard: Vector = (values.astype(np.float64) - values.mean()) / max(values.std(), 1e-3)
    return standard
