"""`auto`'s last stage: calibration within segments, kept only if held-out rows show a gain."""

from dataclasses import replace

import numpy as np

from calibrant.core.adjuster.pooled import SegmentScaling
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import row_weights
from calibrant.core.methods.base import Fitted, Fold, Problem
from calibrant.core.methods.pooled import fit_segment_scaling
from calibrant.core.metrics.intervals import mean_and_error
from calibrant.core.metrics.scores import measure
from calibrant.core.selection.folds import HeldOut

_MOST_LOGITS = 1 << 21
"""A million binary rows, which ten columns fit in seconds. Larger datasets are sampled."""
_STANDARD_ERRORS = 1.0
"""The held-out gain to ask for. It can be low, since each column has passed a test of its own."""


def within_segments(fitted: Fitted, data: LabelledData, problem: Problem) -> Fitted:
    """`fitted`, which has its folds, followed by a scaling for each segment if that helps."""
    if not data.columns.segments or not problem.params.get("segments", True):
        return fitted
    if (scaling := _fit_scaling(fitted, data, problem)) is None:
        return fitted
    folds = []
    for fold in fitted.folds:
        rest = data.take(np.delete(np.arange(len(data)), fold.rows))
        folds.append(Fold(fold.rows, _then(fold.fitted, _fit_scaling(fold.fitted, rest, problem))))

    after, before = (HeldOut.of(each, data, problem).scores() for each in (folds, fitted.folds))
    weights, judged = after.weights(problem.prior), (problem.objective, problem.spec)
    gain, error = mean_and_error(before.log_loss - after.log_loss, weights)
    harm, harm_error = mean_and_error(after.losses(*judged) - before.losses(*judged), weights)
    if gain <= _STANDARD_ERRORS * error or harm > _STANDARD_ERRORS * harm_error:
        return fitted
    params = {**fitted.params, "segments": scaling.columns}
    return replace(_then(fitted, scaling), params=params, folds=tuple(folds))


def _fit_scaling(fitted: Fitted, data: LabelledData, problem: Problem) -> SegmentScaling | None:
    data = data.sample(max(_MOST_LOGITS // data.classes, 1000))
    adjuster = fitted.adjuster(problem.spec, data.intake)
    logits = measure([(adjuster, data)], {"logits": lambda scored, _: scored.logits})["logits"]
    weights = row_weights(data.labels, problem.prior, data.weights)
    effective = weights / (weights @ weights)
    return fit_segment_scaling(logits, data.labels, effective, data.columns.segments)


def _then(fitted: Fitted, scaling: SegmentScaling | None) -> Fitted:
    return fitted if scaling is None else replace(fitted, steps=(*fitted.steps, scaling))
