"""One fit behind vector, count-aware and matrix scaling, and behind a head refitted on features."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Array, Vector, host, like
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import bench, observed_prior
from calibrant.core.methods.base import Number, Problem
from calibrant.core.methods.scaling import class_covariates
from calibrant.core.methods.scaling.evidence import ClassWeights, Group
from calibrant.core.methods.scaling.lbfgs import minimise
from calibrant.core.methods.scaling.likelihood import Inputs, Likelihood
from calibrant.core.methods.scaling.views import enough, subsample, to_prior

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
    data: LabelledData,
    problem: Problem,
    known: Iterable[class_covariates.Covariate] = (),
    inputs: Inputs | None = None,
) -> Linear:
    """Fit to `tempered` logits, for the problem's mix. `known` adds to what every fit knows."""
    sizes, hierarchy = data.class_sizes, problem.spec.hierarchy
    sample = host(subsample(data).whole().logits)
    found = [
        class_covariates.shared(data.classes),
        *known,
        *class_covariates.from_prior(observed_prior(sizes, problem.spec.counts)),
        *class_covariates.from_logits(sample - sample.mean(axis=1, keepdims=True)),
        *(() if hierarchy is None else class_covariates.from_hierarchy(hierarchy)),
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
    shift = weights[0] - benched + sum(step.shift for step in to_prior(data, problem))
    penalties = {group.name: float(f"{landscape.penalties[group.name]:.4g}") for group in own}
    return Linear(weights[1], shift, weights[2:], penalties)


_SPARE_DIRECTIONS = 8


def affordable_rank(classes: int) -> int:
    """As many directions as keep a mixing near 32,000 weights."""
    return min(max((1 << 15) // classes, 8), 256)


@dataclass(frozen=True, slots=True)
class Directions:
    """`(rows - centre) @ basis` has uncorrelated columns, largest first, and a mean square of 1."""

    centre: Vector
    basis: Vector

    @classmethod
    def of(cls, rows: Vector, rank: int) -> "Directions":
        """At most `rank` of them."""
        centre = rows.mean(axis=0)
        rows = rows - centre
        span = _leading_span(rows, min(rank + _SPARE_DIRECTIONS, *rows.shape))
        projected = (rows @ span).astype(np.float64)
        variances, turn = np.linalg.eigh(projected.T @ projected / len(rows))
        kept = np.flatnonzero(variances > 1e-8 * variances[-1])[::-1][:rank]
        # Halfway to whitening: small directions may matter, but less often than large ones.
        deviations = np.sqrt(variances[kept])
        return cls(centre, span @ turn[:, kept] / np.sqrt(deviations * deviations.sum()))

    def project(self, rows: Array) -> Array:
        return rows @ like(self.basis, rows) - like(self.centre @ self.basis, rows)


def _leading_span(rows: Vector, width: int) -> Vector:
    """Orthonormal columns, by subspace iteration (Halko, Martinsson and Tropp, 2011)."""
    if width == rows.shape[1]:
        return np.eye(width, dtype=np.float32)
    span = np.random.default_rng(0).standard_normal((rows.shape[1], width), np.float32)
    for _ in range(2):
        span = np.linalg.qr(rows.T @ (rows @ span))[0]
    return span
