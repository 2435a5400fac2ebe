"""Fit the best of some families, and end it in a temperature."""

from collections.abc import Sequence

import numpy as np

from calibrant.core.arrays import Array, Vector, host, row_max
from calibrant.core.labelled import Labelled
from calibrant.core.longtail.decisions import DecisionSearch
from calibrant.core.longtail.family import Family
from calibrant.core.longtail.likelihood import LikelihoodSearch
from calibrant.core.mix import row_weights
from calibrant.core.observed import left_out
from calibrant.core.parts.affine import Affine, anchored
from calibrant.core.problem import Fitted, Problem
from calibrant.core.scoring import as_figure
from calibrant.core.temperature import temperature_for

EVEN_COUNTS = "Every class has the same training count, so γ changes nothing."

_SEARCH_ROWS = 250_000
_GLANCE_SIZE = 1 << 18


def log_counts(problem: Problem) -> Vector:
    assert problem.facts.counts is not None
    return np.log(problem.facts.counts.astype(np.float64))


def centrings(data: Labelled, problem: Problem) -> tuple[bool, ...]:
    """Which of uncentred and centred logits to try.

    Scaling a negative logit works backwards, so logits whose best is not nearly always positive,
    such as log probabilities, are only tried centred.
    """
    if "center" in problem.params:
        return (problem.params["center"],)
    positive = host(row_max(_glance(data))) > 0
    return (False, True) if positive.mean() >= 0.99 else (True,)


def best_of(families: Sequence[Family], data: Labelled, problem: Problem) -> Fitted:
    """The step of the family of least loss, at the searched or pinned γ."""
    searcher = LikelihoodSearch if problem.objective == "log_loss" else DecisionSearch
    search = searcher(data.sample(_SEARCH_ROWS), problem)
    found = [search(family) for family in families]
    pinned = problem.params.get("gamma")
    losses = [f.loss if pinned is None else np.interp(pinned, f.gammas, f.losses) for f in found]
    at = int(np.argmin(losses))
    family, best = families[at], found[at]
    even = np.ptp(family.log_counts) == 0
    gamma = float(pinned if pinned is not None else 0 if even else best.gamma)
    curve = {
        "objective": problem.objective,
        "gamma": best.gammas.tolist(),
        "value": np.asarray(as_figure(problem.objective, best.losses)).tolist(),
    }
    return Fitted(
        steps=(family.step(gamma),),
        params={"gamma": gamma, **family.settings},
        details={"curve": curve},
        warnings=(EVEN_COUNTS,) if even else (),
    )


def fit_families(families: Sequence[Family], data: Labelled, problem: Problem) -> Fitted:
    # Rows that lack a class would reward burying it, but still show where the others belong.
    sizes = data.class_sizes
    data = data.without(left_out(sizes) if problem.mix is None else sizes == 0)
    chosen = best_of(families, data, problem)
    problem.progress(0.6)
    weights = row_weights(data.labels, problem.mix)
    temperature = temperature_for(data.through(*chosen.steps), problem, weights)
    reach = float(host(row_max(anchored(_glance(data), "mean"))).mean())
    return Fitted(
        steps=(*chosen.steps, Affine.of(1 / temperature)),
        params={**chosen.params, "temperature": temperature},
        details={**chosen.details, "logit_norm": reach},
        warnings=chosen.warnings,
    )


def _glance(data: Labelled) -> Array:
    return data.sample(max(_GLANCE_SIZE // data.classes, 100)).whole().logits
