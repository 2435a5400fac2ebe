"""Count-aware scaling: each class's scale and shift scatter about a curve in its log count.

It holds ALA, MLA and temperature scaling as special cases.
"""

from calibrant.core.adjuster.steps import Affine
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Fitted, Method, Problem
from calibrant.core.methods.scaling import class_covariates
from calibrant.core.methods.scaling.linear import PENALTIES, fit_linear
from calibrant.core.methods.scaling.views import tempered


def fit(data: LabelledData, problem: Problem) -> Fitted:
    assert problem.spec.counts is not None
    temper = tempered(data)
    linear = fit_linear(
        data.through(temper), problem, class_covariates.from_counts(problem.spec.counts)
    )
    return Fitted((temper, Affine.of(linear.scale, linear.shift)), linear.penalties)


METHOD = Method(
    name="count-aware",
    summary="Vector scaling in which rare classes borrow strength from classes of like size.",
    objective="log_loss",
    fit=fit,
    needs=("counts",),
    params=PENALTIES,
)
