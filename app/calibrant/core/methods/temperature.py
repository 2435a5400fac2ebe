"""Temperature scaling (Guo et al., 2017): divide every logit by one number."""

import math
from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import prior_shift
from calibrant.core.adjuster.inputs import masked
from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import (
    Array,
    Vector,
    exp_shifted,
    host,
    like,
    namespace,
    pick,
    row_dot,
    row_max,
)
from calibrant.core.data.dataset import Batch, LabelledData
from calibrant.core.data.priors import observed_prior
from calibrant.core.methods.base import Fitted, Method, Number, Problem

TEMPERATURE = Number(1e-6, 1e6)

_FIRST_GUESS_ROWS, _FIRST_GUESS_LOGITS = (200, 1_500), 1 << 22
"""A large dataset starts from the temperature of a sample of about this size."""
_ENOUGH_MISTAKES = 5
_STEEPEST = 70.0  # A steeper slope is the floor of `exp_shifted`, not the data.

# Newton's error after a step is under the square of that step. A second pass over many rows is
# not worth a change of 0.1%, which is well inside the sampling error.
_LAST_STEP, _LAST_STEP_OF_MANY = 0.01, 0.05


@dataclass(frozen=True, slots=True)
class _Depths:
    """How far below its row's top a class's logit lies, averaged over the rows.

    Log loss is least at the temperature where the depth that the probabilities expect equals
    that of the true classes.
    """

    true: float
    expected: float
    variance: float
    mistakes: float


def fit_temperature(data: LabelledData, weights: Vector | None = None, start: float = 1.0) -> float:
    """The temperature of least log loss, under `weights` or else the rows' own.

    Without mistakes that would be 0, so with fewer than five the answer is drawn towards 1.
    """
    if weights is None:
        weights = data.shares()
    last_step = _LAST_STEP
    first_rows = int(np.clip(_FIRST_GUESS_LOGITS // data.classes, *_FIRST_GUESS_ROWS))
    if len(data) > 5 * first_rows:
        last_step = _LAST_STEP_OF_MANY
        rows = np.linspace(0, len(data) - 1, first_rows).astype(np.intp)
        start = fit_temperature(data.take(rows), weights[rows], start)

    depths = _depths(data, weights, start)
    if depths.mistakes == 0:
        return 1.0
    target = depths.true
    if (share := depths.mistakes / _ENOUGH_MISTAKES) < 1:
        target = share * target + (1 - share) * _depths(data, weights, 1.0).expected

    # Newton's method on log depth against log T, which is nearly a line, kept inside a bracket.
    low, high, at = math.log(TEMPERATURE.low), math.log(TEMPERATURE.high), math.log(start)
    while high - low > _LAST_STEP**2:
        low, high = (at, high) if depths.expected < target else (low, at)
        step = math.inf
        if depths.expected > 0 and depths.variance > 0:
            slope = min(depths.variance / depths.expected / math.exp(at), _STEEPEST)
            step = math.log(target / depths.expected) / slope
            if abs(step) * max(slope, 1) < last_step:
                return math.exp(at + step)
        at = at + step if low < at + step < high else (low + high) / 2
        depths = _depths(data, weights, math.exp(at))
    return math.exp(at)


def _depths(data: LabelledData, weights: Vector, temperature: float) -> _Depths:
    rows = [_row_depths(batch, temperature) for batch in data.batches()]
    true, expected, variance = host(namespace(rows[0]).concatenate(rows, axis=1)).astype(float)
    mistaken, counts = weights * true != 0, data.weights
    return _Depths(
        true=weights @ true * temperature,
        expected=weights @ expected * temperature,
        variance=weights @ variance * temperature**2,
        mistakes=float(mistaken.sum() if counts is None else counts @ mistaken),
    )


def _row_depths(batch: Batch, temperature: float) -> Array:
    """The true class's depth, then the mean and variance of depth, in units of the temperature."""
    xp, mask = namespace(batch.logits), batch.mask
    shifted = masked(batch.logits - row_max(masked(batch.logits, mask)), mask, 0.0)
    shifted *= 1 / temperature
    terms = masked(exp_shifted(shifted), mask, 0.0)
    ones = xp.ones_like(shifted[0])
    total = terms @ ones
    terms *= shifted
    mean = terms @ ones / total
    variance = row_dot(terms, shifted) / total - mean**2
    depths = xp.stack([-pick(shifted, batch.labels), -mean, variance])
    # No temperature can help a row whose true class is masked.
    return depths if mask is None else depths * like(~pick(mask, batch.labels), depths)


def temperature_for(data: LabelledData, problem: Problem, weights: Vector | None = None) -> float:
    """The temperature that the caller pinned, or else the fitted one."""
    return float(problem.params.get("temperature") or fit_temperature(data, weights))


def fit(data: LabelledData, problem: Problem) -> Fitted:
    temperature = temperature_for(data, problem)
    step = Affine.of(1 / temperature)
    if problem.prior is not None:
        observed = observed_prior(data.class_totals, problem.spec.counts)
        step = step.then(prior_shift(observed, problem.prior))
    return Fitted((step,), {"temperature": temperature})


METHOD = Method(
    name="temperature",
    summary="Divides every logit by one number, which calibrates confidences.",
    objective="log_loss",
    fit=fit,
    params={"temperature": TEMPERATURE},
    fits_prior=False,
    baseline=True,
)
