"""Calibration within segments, and for each tag of a multi-label model, by partial pooling.

A multi-label model is a binary model with the tag as its segment, so one solver serves both.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from math import prod

import numpy as np

from calibrant.core.adjuster.pooled import (
    SegmentEffect,
    SegmentScaling,
    TagFeatures,
    TagScaling,
    sigmoid,
)
from calibrant.core.arrays import Vector, pick, softmax
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.scaling.pooling import RandomEffect, fit_effects
from calibrant.core.outputs import Categorical

_CLEAR_EVIDENCE = 3.0
"""Nats that an effect must earn to be kept: "strong" evidence, by Kass and Raftery (1995)."""
_NO_EVIDENCE = 0.5
_CROSSED_COLUMNS = 3
"""The pairs among this many of the strongest columns are tried too, as in multicalibration."""
_MOST_SHIFTS = 1 << 17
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
    is_open = np.isfinite(logits)
    rows = np.flatnonzero(pick(is_open, labels) & (is_open.sum(axis=1) > 1))
    if not len(rows):
        return None
    model = _SegmentModel(logits[rows], labels[rows], weights[rows])
    columns = {name: Categorical(each.codes[rows], each.values) for name, each in segments.items()}
    terms = model.fit([model.term({name: column}) for name, column in columns.items()])

    strongest = sorted(terms, key=lambda term: -term.evidence)[:_CROSSED_COLUMNS]
    pairs = [{**first.columns, **second.columns} for first, second in combinations(strongest, 2)]
    if crosses := [model.term(pair) for pair in pairs if _entry_count(pair) <= _MOST_SHIFTS]:
        terms = model.fit([*terms, *crosses])
    return model.scaling(terms) if terms else None


def _entry_count(columns: Mapping[str, Categorical]) -> int:
    return prod(len(column.values) + 1 for column in columns.values())


@dataclass(frozen=True, slots=True)
class _Term:
    """The random effects of one column, or of a pair. An effect that is dropped is all 0."""

    columns: Mapping[str, Categorical]
    slope: RandomEffect
    """For two classes, it holds the intercepts too."""
    shifts: RandomEffect | None = None

    @property
    def effects(self) -> list[RandomEffect]:
        return [each for each in (self.shifts, self.slope) if each and not each.is_dropped]

    @property
    def evidence(self) -> float:
        return sum(effect.evidence for effect in self.effects)


class _SegmentModel:
    """Logistic regression on the log odds for two classes, and else on the softmax's logits."""

    def __init__(self, logits: Vector, labels: Vector, weights: Vector) -> None:
        self._classes = classes = logits.shape[1]
        probabilities = softmax(logits)
        if classes == 2:
            self._scores, self._outcomes, self._weights = (
                logits[:, 1] - logits[:, 0],
                labels,
                weights,
            )
            information = weights * probabilities[:, 0] * probabilities[:, 1]
            self._centre = float(np.average(self._scores, weights=information))
            centred = self._scores - self._centre
        else:
            self._scores, self._weights = logits.ravel(), weights.repeat(classes)
            self._outcomes = (labels[:, None] == np.arange(classes)).ravel()
            information = self._weights * probabilities.ravel()
            finite = np.nan_to_num(logits, neginf=0)
            means = np.einsum("nk,nk->n", probabilities, finite)
            centred = ((finite - means[:, None]) * np.isfinite(logits)).ravel()
        self._unit = max(float(np.average(centred**2, weights=information)) ** 0.5, 0.1)
        self._features = np.stack([centred / self._unit, np.ones_like(centred)])
        # Within segments the logits are steeper than over all rows. Without a slope that every row
        # shares, a column that does not matter would earn evidence by supplying it.
        shared = self._features[: 2 if classes == 2 else 1]
        self._shared = RandomEffect(np.zeros(len(centred), int), shared, np.ones((1, 1)))

    def term(self, columns: Mapping[str, Categorical]) -> _Term:
        codes = np.array([column.codes for column in columns.values()])
        shape = [len(column.values) + 1 for column in columns.values()]
        entries = np.where(codes.min(axis=0) < 0, -1, np.ravel_multi_index(codes, shape, "wrap"))
        count, classes = _entry_count(columns), self._classes
        if classes == 2:
            return _Term(columns, RandomEffect(entries, self._features, np.ones((count, 0))))
        slope = RandomEffect(entries.repeat(classes), self._features[:1], np.ones((count, 0)))
        if count * classes > _MOST_SHIFTS:
            return _Term(columns, slope)
        cells = (entries[:, None] * classes + np.arange(classes)).ravel()  # Missing stays negative.
        shifts = RandomEffect(cells, self._features[1:], np.ones((count * classes, 0)))
        return _Term(columns, slope, shifts)

    def fit(self, terms: list[_Term]) -> list[_Term]:
        """Fit the terms, dropping effects that lack evidence. Returns those that have any left.

        Of two columns that say the same, each lacks evidence given the other, so they are dropped
        one at a time unless they add nothing at all.
        """
        damping = 1 if self._classes == 2 else _SOFTMAX_DAMPING
        while effects := [effect for term in terms for effect in term.effects]:
            rows = self._scores, self._outcomes, self._weights
            fit_effects([*effects, self._shared], *rows, self._link, damping)
            weakest = min(effect.evidence for effect in effects)
            if weakest > _CLEAR_EVIDENCE:
                break
            for effect in effects:
                if effect.evidence <= max(weakest, _NO_EVIDENCE):
                    effect.drop()
        return [term for term in terms if term.effects]

    def scaling(self, terms: list[_Term]) -> SegmentScaling:
        """The shared slope joins the strongest column's, so that unseen values are left alone."""
        slope = max(terms, key=lambda term: (len(term.columns) == 1, term.evidence)).slope
        seen = np.isin(np.arange(len(slope.coefficients)), slope.groups)
        slope.coefficients[seen] += self._shared.coefficients
        return SegmentScaling(tuple(map(self._stored, terms)))

    def _stored(self, term: _Term) -> SegmentEffect:
        slopes = term.slope.coefficients[:, 0] / self._unit
        shifts = np.zeros((len(slopes), 1))
        if self._classes == 2:
            shifts = np.outer(term.slope.coefficients[:, 1] - slopes * self._centre, [0, 1])
        elif term.shifts and not term.shifts.is_dropped:
            shifts = term.shifts.coefficients.reshape(-1, self._classes)
        values = {name: column.values for name, column in term.columns.items()}
        return SegmentEffect(values, slopes.astype(np.float32), shifts.astype(np.float32))

    def _link(self, scores: Vector) -> Vector:
        if self._classes == 2:
            return sigmoid(scores)
        return np.asarray(softmax(scores.reshape(-1, self._classes))).ravel()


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
    """The row, tag, features, outcome and weight of labelled pairs of a row and a tag, by tag.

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
    entries = [np.concatenate(runs, axis=-1) for runs in zip(*found, strict=True)]
    by_tag = np.argsort(entries[1].astype(np.min_scalar_type(data.classes)), kind="stable")
    return [each.take(by_tag, axis=-1) for each in entries]
