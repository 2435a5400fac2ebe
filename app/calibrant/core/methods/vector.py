"""Vector scaling: a scale and a shift for each class's log probability."""

from calibrant.core.adjuster.steps import Affine
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Fitted, Method, Problem
from calibrant.core.methods.scaling.linear import PENALTIES, fit_linear
from calibrant.core.methods.scaling.views import tempered


def fit(data: LabelledData, problem: Problem) -> Fitted:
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
