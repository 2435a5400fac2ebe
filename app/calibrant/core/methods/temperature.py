"""Temperature scaling (Guo et al., 2017): divide every logit by one number."""

from calibrant.core.labelled import Labelled
from calibrant.core.observed import observed_mix
from calibrant.core.parts.adjuster import prior_shift
from calibrant.core.parts.affine import Affine
from calibrant.core.problem import Fitted, Method, Problem
from calibrant.core.temperature import TEMPERATURE, temperature_for


def fit(data: Labelled, problem: Problem) -> Fitted:
    temperature = temperature_for(data, problem)
    step = Affine.of(1 / temperature)
    if problem.mix is not None:
        observed = observed_mix(data.class_sizes, problem.facts.counts)
        step = step.then(prior_shift(observed, problem.mix))
    return Fitted((step,), {"temperature": temperature})


METHOD = Method(
    name="temperature",
    summary="Divides every logit by one number, which calibrates confidences.",
    objective="log_loss",
    fit=fit,
    params={"temperature": TEMPERATURE},
)
