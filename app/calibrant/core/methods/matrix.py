"""Matrix scaling: each class's score also draws on the other classes'.

It draws on their probabilities as well as their log probabilities, which lets it undo a habit of
confusing two classes. Given counts, it is count-aware scaling and a matrix fitted together.
"""

import numpy as np

from calibrant.core.adjuster.steps import Matrix, Projection, both_scales
from calibrant.core.arrays import like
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
    temper = tempered(data)
    data = data.through(temper)
    rank = problem.params.get("rank", affordable_rank(data.classes))
    directions = _directions(subsample(data), rank)
    known = count_covariates(problem.spec.counts)
    project = Projection(directions.basis.astype(np.float32))
    centre = directions.centre @ directions.basis
    linear = fit_linear(
        data, problem, known, lambda batch: project(batch.logits) - like(centre, batch.logits)
    )
    shift = linear.shift - centre @ linear.mixing
    arrays = linear.scale, shift, directions.basis, linear.mixing
    matrix = Matrix(*(np.ascontiguousarray(array, np.float32) for array in arrays))
    return Fitted((temper, matrix), {**linear.penalties, "rank": len(linear.mixing)})


def _directions(sample: LabelledData, rank: int) -> Directions:
    """Probabilities are stretched first, so that a change of 1 counts as a large one in a logit."""
    logits, shares = sample.whole().logits, sample.shares()
    spread = np.sqrt(shares @ np.einsum("nk,nk->n", logits, logits) / sample.classes)
    stretch = np.repeat(np.array([1, max(3 * spread, 1)], np.float32), sample.classes)
    stretched = Directions.of(both_scales(logits) * stretch, rank, shares)
    return Directions(stretched.centre / stretch, stretched.basis * stretch[:, None])


METHOD = Method(
    name="matrix",
    summary="Vector scaling plus a penalised mixing of the logits, of low rank for many classes.",
    objective="log_loss",
    fit=fit,
    params={**PENALTIES, "mixing_penalty": PENALTY, "rank": Number(1, 256, whole=True)},
    fits="classes",
    after=("spline", "count-aware", "vector"),
    needs_every_class=True,
)
