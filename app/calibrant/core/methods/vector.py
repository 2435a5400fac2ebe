"""Vector scaling (Guo et al., 2017): a scale and a shift for each class.

In its count-aware form they scatter about a curve in the class's log training count, which makes
ALA, MLA and temperature scaling special cases.
"""

from calibrant.core.adjuster.steps import Affine
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Fitted, Method, Problem
from calibrant.core.methods.scaling.linear import PENALTIES, count_covariates, fit_linear
from calibrant.core.methods.scaling.samples import tempered


def fit(data: LabelledData, problem: Problem) -> Fitted:
    steps = tempered(data), Affine.of(anchor="logsumexp")
    linear = fit_linear(data.through(*steps), problem)
    return Fitted((*steps, Affine.of(linear.scale, linear.shift)), linear.penalties)


def fit_count_aware(data: LabelledData, problem: Problem) -> Fitted:
    temper = tempered(data)
    linear = fit_linear(data.through(temper), problem, count_covariates(problem.spec.counts))
    return Fitted((temper, Affine.of(linear.scale, linear.shift)), linear.penalties)


METHOD = Method(
    name="vector",
    summary="A scale and a shift for each class, held back by penalties chosen from the data.",
    objective="log_loss",
    fit=fit,
    params=PENALTIES,
    fits="classes",
    after=("spline",),
    tried_on_binary=False,
    superseded_by="count-aware",
)

COUNT_AWARE = Method(
    name="count-aware",
    summary="Vector scaling in which rare classes borrow strength from classes of similar size.",
    objective="log_loss",
    fit=fit_count_aware,
    needs=("counts",),
    params=PENALTIES,
    fits="classes",
    after=("spline",),
    tried_on_binary=False,
)
