"""Calibration within segments, and for each tag of a multi-label model, by partial pooling.

A multi-label model is a binary model with the tag as its segment, so one solver serves both.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from calibrant.core.adjuster.pooled import (
    SegmentEffect,
    SegmentScaling,
    TagFeatures,
    TagScaling,
    sigmoid,
)
from calibrant.core.arrays import Vector, softmax
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.scaling.pooling import RandomEffect, fit_effects
from calibrant.core.outputs import Categorical

_CLEAR_EVIDENCE = 3.0
"""Nats that an effect must earn to be kept: "strong" evidence, by Kass and Raftery (1995)."""
_MOST_SHIFTS = 1 << 18
"""Values times classes. A column with more gets only a scale for each value."""
_SOFTMAX_DAMPING = 2 / 3
"""Steps that ignore how a row's classes interact are up to twice too long."""

_MOST_ENTRIES = 1 << 20
"""Pairs of a row and a tag that a multi-label fit reads, where that leaves each tag enough."""
_ENTRIES_A_TAG = 1000
_SAMPLED_LOGITS = 1 << 22
_RANK = 32
"""On NLU++ banking, log loss was still falling from 16 components to 32. More cost time."""
_RIDGE = 0.1
_COVARIATE_SIZE = 0.2
"""Standardised covariates are scaled down, which makes their trend's prior five times narrower."""


def fit_segment_scaling(
    logits: Vector, labels: Vector, weights: Vector, segments: Mapping[str, Categorical]
) -> SegmentScaling | None:
    """A scale and shifts for each value of the columns that clearly matter; None if none does.

    Args:
        logits: [rows, classes], already calibrated over all the rows. Masked ones are -inf.
        labels: The class of each row.
        weights: How many independent rows each one counts for.
        segments: The columns to try, by name.
    """
    rows = np.flatnonzero(np.isfinite(logits[np.arange(len(labels)), labels]))
    rows = rows[np.isfinite(logits[rows]).sum(axis=1) > 1]
    codes = {name: column.codes[rows] for name, column in segments.items()}
    sizes = {name: len(column.values) for name, column in segments.items()}
    if not len(rows):
        return None
    fit = _binary_effects if logits.shape[1] == 2 else _multiclass_effects
    found = fit(logits[rows], labels[rows], weights[rows], codes, sizes)
    effects = tuple(
        SegmentEffect(
            name,
            segments[name].values,
            np.append(slopes, 0).astype(np.float32),
            np.pad(shifts, ((0, 1), (0, 0))).astype(np.float32),
        )
        for name, (slopes, shifts) in found.items()
    )
    return SegmentScaling(effects) if effects else None


def _binary_effects(
    logits: Vector, labels: Vector, weights: Vector, codes: dict[str, Vector], sizes: dict[str, int]
) -> dict[str, tuple[Vector, Vector]]:
    """An intercept and a slope in the log odds, for each value."""
    odds = logits[:, 1] - logits[:, 0]
    probabilities = sigmoid(odds)
    centre, unit = _mean_and_deviation(odds, weights * probabilities * (1 - probabilities))
    features = np.stack([np.ones_like(odds), (odds - centre) / unit])
    effects = {
        name: RandomEffect(codes[name], features, np.ones((sizes[name], 0))) for name in codes
    }
    _fit_clear_effects(list(effects.values()), odds, labels, weights)
    found = {}
    for name, effect in effects.items():
        if effect.evidence > _CLEAR_EVIDENCE:
            slopes = effect.coefficients[:, 1] / unit
            shifts = effect.coefficients[:, 0] - slopes * centre
            found[name] = slopes, np.outer(shifts, [0, 1])
    return found


def _multiclass_effects(
    logits: Vector, labels: Vector, weights: Vector, codes: dict[str, Vector], sizes: dict[str, int]
) -> dict[str, tuple[Vector, Vector]]:
    """A scale for each value, and a shift for each value and class."""
    classes, probabilities = logits.shape[1], softmax(logits)
    finite = np.where(np.isfinite(logits), logits, 0)
    centred = (finite - np.einsum("nk,nk->n", probabilities, finite)[:, None]) * np.isfinite(logits)
    unit = _mean_and_deviation(centred.ravel(), (weights[:, None] * probabilities).ravel())[1]
    slope, constant = centred.reshape(1, -1) / unit, np.ones((1, logits.size), np.float32)

    scales, shifts = {}, {}
    for name, size in sizes.items():
        scales[name] = RandomEffect(codes[name].repeat(classes), slope, np.ones((size, 0)))
        if size * classes <= _MOST_SHIFTS:  # Missing values stay negative.
            cells = codes[name][:, None].astype(np.intp) * classes + np.arange(classes)
            shifts[name] = RandomEffect(cells.ravel(), constant, np.ones((size * classes, 0)))
    outcomes = labels[:, None] == np.arange(classes)
    effects = [*shifts.values(), *scales.values()]
    _fit_clear_effects(effects, logits.ravel(), outcomes.ravel(), weights.repeat(classes), classes)

    found = {}
    for name, size in sizes.items():
        slopes, table = scales[name].coefficients[:, 0] / unit, np.zeros((size, 1))
        if name in shifts and shifts[name].evidence > _CLEAR_EVIDENCE:
            table = shifts[name].coefficients.reshape(size, classes)
        if slopes.any() or table.any():
            found[name] = slopes, table
    return found


def _fit_clear_effects(
    effects: Sequence[RandomEffect],
    scores: Vector,
    outcomes: Vector,
    weights: Vector,
    classes: int | None = None,
) -> None:
    """Fit them all, then again without those that lack evidence, whose coefficients become 0.

    Of two columns that say the same, each lacks evidence given the other, so they go one at a time
    unless they add nothing at all. `classes` is the width of the softmax, if there is one.
    """

    def link(scores: Vector) -> Vector:
        return softmax(scores.reshape(-1, classes)).ravel() if classes else sigmoid(scores)

    while effects:
        fit_effects(effects, scores, outcomes, weights, link, _SOFTMAX_DAMPING if classes else 1)
        weakest = min(effect.evidence for effect in effects)
        if weakest > _CLEAR_EVIDENCE:
            return
        for effect in effects:
            if effect.evidence <= max(weakest, 0.5):
                effect.coefficients[:] = 0
        effects = [effect for effect in effects if effect.coefficients.any()]


def _mean_and_deviation(values: Vector, weights: Vector) -> tuple[float, float]:
    mean = float(np.average(values, weights=weights + 1e-30))
    return mean, max(float(np.average((values - mean) ** 2, weights=weights + 1e-30)) ** 0.5, 0.1)


class TagRegression:
    """Logistic calibration of each tag, shrunk towards the raw logit and a trend across the tags.

    The trend is in each tag's mean and spread of logits and its training count, so a tag with a
    handful of positives, or none, is calibrated as the tags like it are. The rows are read once,
    for the fits on all the folds; the features depend on no label.
    """

    def __init__(self, data: LabelledData, counts: Vector | None = None) -> None:
        size = min(len(data), max(_SAMPLED_LOGITS // data.classes, 200))
        sample = data.take(np.linspace(0, len(data) - 1, size).astype(np.intp)).whole().logits
        self._features = _tag_features(sample)
        self._entries = _entries(data, self._features, sample)
        known = [self._features.means, np.log(self._features.deviations)]
        known += [] if counts is None else [np.log1p(counts)]
        scaled = (_COVARIATE_SIZE * (each - each.mean()) / max(each.std(), 0.1) for each in known)
        self._covariates = np.column_stack([np.ones(data.classes), *scaled])

    def fit(self, held_out: Vector | None = None, start: TagScaling | None = None) -> TagScaling:
        """Fit on all the rows but those `held_out`. The search starts from `start`, if given."""
        rows, tags, values, outcomes, weights = self._entries
        if held_out is not None:
            weights = weights * ~np.isin(rows, held_out)
        effect, unit = RandomEffect(tags, values, self._covariates), self._features.unit
        if start is None:
            rate = (weights @ outcomes + 0.5) / (weights.sum() + 1)
            effect.coefficients[:, 0] = np.log(rate / (1 - rate))
        else:
            effect.coefficients[:] = start.coefficients.T
        effect.coefficients[:, 1] -= unit  # So that the prior is centred on the raw logit.
        fit_effects([effect], unit * values[1], outcomes, weights, sigmoid)
        effect.coefficients[:, 1] += unit
        return TagScaling(self._features, effect.coefficients.T.astype(np.float32, order="C"))


def _tag_features(logits: Vector) -> TagFeatures:
    rows, tags = logits.shape
    unit = max(float(logits.std()), 0.1)
    means, deviations = logits.mean(axis=0), np.maximum(logits.std(axis=0), np.float32(unit / 10))
    standardised = (logits - means) / deviations

    # Principal components by randomised subspace iteration (Halko et al., 2011): nothing is K x K.
    rank = min(_RANK, tags - 1, rows // 10)
    basis = np.random.default_rng(0).standard_normal((tags, min(tags, 2 * rank)), np.float32)
    for _ in range(2):
        basis = np.linalg.qr(standardised.T @ (standardised @ basis))[0]
    projected = standardised @ basis
    variances, axes = np.linalg.eigh(projected.T @ projected / rows)
    variances, axes = variances[::-1][:rank], basis @ axes[:, ::-1][:, :rank]
    noise = max(float(np.mean(standardised**2)) * tags - variances.sum(), 0) / (tags - rank)
    loadings = axes * np.sqrt(np.maximum(variances - noise, 0) / (variances + _RIDGE))
    low, high = float(logits.min()) - unit, float(logits.max()) + unit
    return TagFeatures(low, high, unit, means, deviations, loadings.astype(np.float32))


def _entries(data: LabelledData, features: TagFeatures, sample: Vector) -> list[Vector]:
    """The row, tag, features, outcome and weight of the labelled pairs of a row and a tag.

    Where there are too many, a case-control sample: negatives are drawn more often the higher
    their logit, since those inform the fit, and each is weighted by the inverse of its chance.
    """
    budget = max(_MOST_ENTRIES // data.classes, _ENTRIES_A_TAG)
    positives = np.maximum((data.labels == 1).sum(axis=0), 1)
    keep_positive = np.minimum(budget / 2 / positives, 1).astype(np.float32)

    def hardness(logits: Vector) -> Vector:
        return np.asarray(
            np.exp(((logits - features.means) * (2 / features.deviations)).clip(-20, 6))
        )

    share = np.float32(budget / len(data))
    by_hardness = 0.6 * share / hardness(sample).mean(axis=0)
    draws = np.random.default_rng(0).random((len(data), 1), np.float32)
    row_weights = np.ones(len(data)) if data.weights is None else data.weights
    found = []
    for batch in data.batches():
        chances = np.ones_like(batch.logits)
        if share < 1:
            chances = hardness(batch.logits) * by_hardness + 0.1 * share
            np.copyto(chances, keep_positive, where=batch.labels == 1)
        places = np.flatnonzero((chances > draws[batch.rows]) & (batch.labels >= 0))
        rows, tags = np.divmod(places, data.classes)
        weights = row_weights[batch.rows][rows] / np.minimum(chances.take(places), 1)
        values = np.stack(
            [
                np.ones(len(places), np.float32),
                *features(batch.logits, places),
            ]
        )
        outcomes = batch.labels.take(places)
        found.append((batch.rows.start + rows, tags, values, outcomes, weights.astype(np.float32)))
    return [np.concatenate(runs, axis=-1) for runs in zip(*found, strict=True)]
