"""One fit behind vector, count-aware and matrix scaling, and behind a head refitted on features."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector, host
from calibrant.core.labelled import Labelled
from calibrant.core.observed import bench, observed_mix
from calibrant.core.params import Number
from calibrant.core.problem import Problem
from calibrant.core.scaling import traits
from calibrant.core.scaling.descent import minimise
from calibrant.core.scaling.evidence import ClassWeights, Group
from calibrant.core.scaling.likelihood import Inputs, Likelihood
from calibrant.core.scaling.views import enough, glimpse, to_mix

PENALTY = Number(1e-6, 1e9)
PENALTIES = {"shift_penalty": PENALTY, "scale_penalty": PENALTY}

_SHIFT, _SCALE = Group("shift_penalty", 0.3), Group("scale_penalty", 0.05)
_MIXING = Group("mixing_penalty", 1.5)
_MOST_LOGITS, _MOST_ROWS_A_CLASS = 1 << 26, 100


@dataclass(frozen=True, slots=True)
class Linear:
    """Class k scores `logit_k * scale[k] + shift[k] + inputs @ mixing[:, k]`."""

    scale: Vector
    shift: Vector
    mixing: Vector
    penalties: dict[str, float]


def fit_linear(
    data: Labelled,
    problem: Problem,
    known: Iterable[traits.Trait] = (),
    inputs: Inputs | None = None,
) -> Linear:
    """Fit to `tempered` logits, for the problem's mix. `known` adds to what every fit knows."""
    sizes, hierarchy = data.class_sizes, problem.facts.hierarchy
    sample = host(glimpse(data).whole().logits)
    found = [
        traits.shared(data.classes),
        *known,
        *traits.from_mix(observed_mix(sizes, problem.facts.counts)),
        *traits.from_logits(sample - sample.mean(axis=1, keepdims=True)),
        *(() if hierarchy is None else traits.from_hierarchy(hierarchy)),
    ]
    affordable = max(_MOST_LOGITS // data.classes, _MOST_ROWS_A_CLASS * data.classes)
    likelihood = Likelihood(enough(data, affordable), inputs)
    own = [_SHIFT, _SCALE, *[_MIXING] * (likelihood.width - 2)]
    # Classes that were left out sit the fit out, and then get what the trend gives their like.
    benched = bench(sizes)
    start = np.zeros((likelihood.width, data.classes))
    start[0], start[1] = benched, 1
    landscape = ClassWeights(
        likelihood,
        start,
        np.stack([trait.values for trait in found]),
        [*own, *(trait.shift for trait in found), *(trait.scale for trait in found)],
        problem.params,
    )
    weights = landscape.weights(minimise(landscape))
    shift = weights[0] - benched + sum(step.shift for step in to_mix(data, problem))
    penalties = {group.name: float(f"{landscape.penalties[group.name]:.4g}") for group in own}
    return Linear(weights[1], shift, weights[2:], penalties)
