"""Vector scaling: a scale and a shift for each class's log probability."""

from calibrant.core.labelled import Labelled
from calibrant.core.parts.affine import Affine
from calibrant.core.problem import Fitted, Method, Problem
from calibrant.core.scaling.linear import PENALTIES, fit_linear
from calibrant.core.scaling.views import tempered


def fit(data: Labelled, problem: Problem) -> Fitted:
    steps = tempered(data), Affine.of(anchor="logsumexp")
    linear = fit_linear(data.through(*steps), problem)
    return Fitted((*steps, Affine.of(linear.scale, linear.shift)), linear.penalties)


METHOD = Method(
    name="vector",
    summary="A scale and a shift for each class, held back by penalties chosen from the data.",
    objective="log_loss",
    fit=fit,
    params=PENALTIES,
)
