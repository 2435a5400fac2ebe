"""A new linear head on the features, held near the calibrated old one by a penalty."""

from dataclasses import replace

import numpy as np

from calibrant.core.adjuster.inputs import Head
from calibrant.core.adjuster.steps import anchored
from calibrant.core.arrays import doubles, host
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Fitted, Method, Number, Problem
from calibrant.core.methods.scaling.linear import (
    PENALTIES,
    PENALTY,
    Directions,
    affordable_rank,
    count_covariates,
    fit_linear,
)
from calibrant.core.methods.scaling.samples import subsample, tempered


def fit(data: LabelledData, problem: Problem) -> Fitted:
    old = _linear_head(data, problem.spec.head)
    intake = replace(data.intake, head=old, retrained=True)
    data = replace(
        data, outputs=replace(data.outputs, logits=None, probabilities=None), intake=intake
    )
    temper = tempered(data)
    rank = problem.params.get("rank", affordable_rank(data.classes))
    sample = subsample(data)
    directions = Directions.of(host(sample.whole().features), rank, sample.shares())
    linear = fit_linear(
        data.through(temper),
        problem,
        known=count_covariates(problem.spec.counts),
        inputs=lambda batch: directions.project(batch.features),
    )

    scale = linear.scale * temper.scale
    change = (directions.basis @ linear.mixing).astype(np.float32).T
    weight = (old.weight - old.weight.mean(axis=0)) * scale[:, None].astype(np.float32) + change
    bias = (old.bias - old.bias.mean()) * scale + temper.shift * linear.scale
    bias += linear.shift - change @ directions.centre
    head = Head(weight.astype(np.float32), bias.astype(np.float32))
    return Fitted(params={**linear.penalties, "rank": len(linear.mixing)}, head=head)


def _linear_head(data: LabelledData, stored: Head | None) -> Head:
    """The stored head, or else the linear one that comes closest to giving the logits."""
    assert data.outputs.features is not None
    width = data.outputs.features.shape[1]
    if stored is not None and stored.hidden is None and stored.width == width:
        return stored
    xp, gram, moments = data.backend.xp, 0.0, 0.0
    for batch in data.sample(max(4 * width, 2000)).batches():
        rows = xp.concatenate([batch.features, xp.ones_like(batch.logits[:, :1])], axis=1)
        rows = doubles(rows)
        gram += rows.T @ rows
        moments += rows.T @ doubles(anchored(batch.logits, "mean"))
    ridge = np.diag(1e-6 * np.diag(host(gram)) + 1e-12)
    solved = np.linalg.solve(host(gram) + ridge, host(moments)).astype(np.float32)
    return Head(np.ascontiguousarray(solved[:-1].T), solved[-1])


METHOD = Method(
    name="features",
    summary="A new linear head, held near the old one. The version predicts from features.",
    objective="log_loss",
    fit=fit,
    needs=("features",),
    params={**PENALTIES, "mixing_penalty": PENALTY, "rank": Number(1, 256, whole=True)},
    fits="head",
)
