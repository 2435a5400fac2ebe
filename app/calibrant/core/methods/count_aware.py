"""Count-aware scaling: each class's scale and shift scatter about a curve in its log count.

It holds ALA, MLA and temperature scaling as special cases.
"""

from calibrant.core.labelled import Labelled
from calibrant.core.parts.affine import Affine
from calibrant.core.problem import Fitted, Method, Problem
from calibrant.core.scaling import traits
from calibrant.core.scaling.linear import PENALTIES, fit_linear
from calibrant.core.scaling.views import tempered


def fit(data: Labelled, problem: Problem) -> Fitted:
    assert problem.facts.counts is not None
    temper = tempered(data)
    linear = fit_linear(data.through(temper), problem, traits.from_counts(problem.facts.counts))
    return Fitted((temper, Affine.of(linear.scale, linear.shift)), linear.penalties)


METHOD = Method(
    name="count-aware",
    summary="Vector scaling in which rare classes borrow strength from classes of like size.",
    objective="log_loss",
    fit=fit,
    needs=("counts",),
    params=PENALTIES,
)
