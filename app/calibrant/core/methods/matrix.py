"""Matrix scaling: each class's score also draws on the other classes' logits."""

import numpy as np

from calibrant.core.arrays import host
from calibrant.core.labelled import Labelled
from calibrant.core.params import Number
from calibrant.core.parts.matrix import Matrix
from calibrant.core.problem import Fitted, Method, Problem
from calibrant.core.scaling import traits
from calibrant.core.scaling.directions import Directions
from calibrant.core.scaling.linear import PENALTIES, PENALTY, fit_linear
from calibrant.core.scaling.views import glimpse, tempered


def fit(data: Labelled, problem: Problem) -> Fitted:
    temper = tempered(data)
    data = data.through(temper)
    rank = problem.params.get("rank", max((1 << 15) // data.classes, 8))
    directions = Directions.of(host(glimpse(data).whole().logits), min(rank, data.classes - 1))
    counts = problem.facts.counts
    known = () if counts is None else traits.from_counts(counts)
    linear = fit_linear(data, problem, known, inputs=lambda batch: directions.project(batch.logits))
    shift = linear.shift - directions.centre @ directions.basis @ linear.mixing
    arrays = linear.scale, shift, directions.basis, linear.mixing
    matrix = Matrix(*(np.ascontiguousarray(array, np.float32) for array in arrays))
    return Fitted((temper, matrix), {**linear.penalties, "rank": len(linear.mixing)})


METHOD = Method(
    name="matrix",
    summary="Vector scaling plus a penalised mixing of the logits, of low rank for many classes.",
    objective="log_loss",
    fit=fit,
    params={**PENALTIES, "mixing_penalty": PENALTY, "rank": Number(1, 256, whole=True)},
)
