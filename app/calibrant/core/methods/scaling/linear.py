"""One fit behind vector, count-aware and matrix scaling, and behind a head refitted on features."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.hierarchy import Hierarchy
from calibrant.core.adjuster.steps import anchored
from calibrant.core.arrays import Array, Vector, like
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import left_out_shift, observed_prior
from calibrant.core.methods.base import Number, Problem
from calibrant.core.methods.scaling.evidence import ClassWeights, Group
from calibrant.core.methods.scaling.lbfgs import minimise
from calibrant.core.methods.scaling.likelihood import Inputs, Likelihood
from calibrant.core.methods.scaling.samples import fitting_rows, subsample, to_prior

PENALTY = Number(1e-6, 1e9)
PENALTIES = {"shift_penalty": PENALTY, "scale_penalty": PENALTY}

_SHIFT, _SCALE = Group("shift_penalty", 0.3), Group("scale_penalty", 0.05)
_MIXING = Group("mixing_penalty", 1.5)
"""The usual sizes were set on image, text and scikit-learn models. Rows soon outweigh them."""
_MOST_LOGITS, _MOST_ROWS_A_CLASS = 1 << 26, 100
_MOST_BRANCHES = 32


@dataclass(frozen=True, slots=True)
class Covariate:
    """One number a class, and the penalties on how far shifts and scales follow it.

    Classes with like covariates share strength, so one with few rows is calibrated by the others.
    """

    values: Vector
    shift: Group
    scale: Group

    @classmethod
    def of(cls, name: str, values: Vector, usual_shift: float) -> "Covariate":
        shift, scale = Group(f"{name}_shift", usual_shift), Group(f"{name}_scale", usual_shift / 6)
        return cls(values - values.mean(), shift, scale)


def _shared(classes: int) -> Covariate:
    """The covariate that all classes have: its scale is one more temperature."""
    shift, scale = Group("shared_shift", 10.0, tuned=False), Group("shared_scale", 0.5, tuned=False)
    return Covariate(np.ones(classes), shift, scale)


def count_covariates(counts: Vector | None) -> Iterator[Covariate]:
    """A quadratic in the log training count, if the counts are known and differ."""
    if counts is not None and np.ptp(counts) > 0:
        size = _standardised(np.log(np.maximum(counts, 0.5)))
        yield Covariate.of("count", size, 1.0)
        yield Covariate.of("count_squared", size**2, 0.2)


def _from_prior(prior: Vector) -> Iterator[Covariate]:
    """Classes that are commoner in these rows than the model expects need a higher shift.

    The prior comes from the labels, so the evidence would overrate it: its penalties are fixed.
    """
    if np.ptp(prior) > 0:
        shift, scale = (
            Group("prior_shift", 0.5, tuned=False),
            Group("prior_scale", 0.01, tuned=False),
        )
        yield Covariate(np.log(prior) - np.log(prior).mean(), shift, scale)


def _from_logits(sample: LabelledData) -> Iterator[Covariate]:
    """A class that was rare in training has low logits that vary little, counts known or not."""
    if sample.classes > 2:
        centred, shares = (
            anchored(sample.whole().logits, "mean"),
            sample.shares().astype(np.float32),
        )
        means = shares @ centred
        centred -= means
        yield Covariate.of("level", _standardised(means), 0.2)
        yield Covariate.of("spread", _standardised(np.sqrt(shares @ centred**2)), 0.2)


def _from_hierarchy(hierarchy: Hierarchy) -> Iterator[Covariate]:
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
    known: Iterable[Covariate] = (),
    inputs: Inputs | None = None,
) -> Linear:
    """Fit to `tempered` logits, for the problem's prior. `known` adds to what every fit knows."""
    sizes, hierarchy = data.class_totals, problem.spec.hierarchy
    covariates = [
        _shared(data.classes),
        *known,
        *_from_prior(observed_prior(sizes, problem.spec.counts)),
        *_from_logits(subsample(data)),
        *(() if hierarchy is None else _from_hierarchy(hierarchy)),
    ]
    affordable = max(_MOST_LOGITS // data.classes, _MOST_ROWS_A_CLASS * data.classes)
    likelihood = Likelihood(fitting_rows(data, affordable), inputs)
    own = [_SHIFT, _SCALE, *[_MIXING] * (likelihood.width - 2)]
    # Classes that were left out take no part, and then get what the trend gives classes like them.
    excluded = left_out_shift(sizes, problem.spec.counts)
    start = np.zeros((likelihood.width, data.classes))
    start[0], start[1] = excluded, 1
    objective = ClassWeights(
        likelihood,
        start,
        np.stack([each.values for each in covariates]),
        [*own, *(each.shift for each in covariates), *(each.scale for each in covariates)],
        problem.params,
    )
    weights = objective.weights(minimise(objective))
    shift = weights[0] - excluded + sum(step.shift for step in to_prior(data, problem))
    penalties = {group.name: float(f"{objective.penalties[group.name]:.4g}") for group in own}
    return Linear(weights[1], shift, weights[2:], penalties)


_SPARE_DIRECTIONS = 8


def affordable_rank(classes: int) -> int:
    """As many directions as keep a mixing near 32,000 weights."""
    return min(max((1 << 15) // classes, 8), 256)


@dataclass(frozen=True, slots=True)
class Directions:
    """Principal components.

    `(rows - centre) @ basis` has uncorrelated columns, largest first, and a mean square of 1.
    """

    centre: Vector
    basis: Vector

    @classmethod
    def of(cls, rows: Vector, rank: int, shares: Vector) -> "Directions":
        """At most `rank` of them, for rows whose weights are `shares`, which sum to 1."""
        shares = shares.astype(np.float32)
        centre = shares @ rows
        rows = rows - centre
        rows *= np.sqrt(shares)[:, None]
        span = _leading_span(rows, min(rank + _SPARE_DIRECTIONS, *rows.shape))
        projected = (rows @ span).astype(np.float64)
        variances, turn = np.linalg.eigh(projected.T @ projected)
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
