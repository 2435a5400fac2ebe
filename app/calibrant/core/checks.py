"""Whether a request can be fitted, settled before any work is queued."""

from collections.abc import Iterable
from difflib import get_close_matches

import numpy as np

from calibrant.core.arrays import host
from calibrant.core.labelled import Labelled
from calibrant.core.mix import balanced, read_mix
from calibrant.core.problem import Facts, Method, Need, Objective, Problem
from calibrant.core.request import FitRequest
from calibrant.errors import InputError

FEWEST_ROWS = 2

_LACKS: dict[Need, tuple[str, str, str]] = {
    "counts": ("missing_counts", "training counts, and the model has none", "Store its counts."),
    "hierarchy": (
        "missing_hierarchy",
        "a hierarchy, and the model has none",
        "Store one, or build a latent one from a dataset.",
    ),
    "costs": ("missing_costs", "costs, and the model has none", "Store its costs."),
    "head": ("missing_head", "the model's head, and none is stored", "Store its weight and bias."),
    "features": (
        "missing_features",
        "features, and the dataset has none",
        "Upload a dataset with `features`.",
    ),
    "binary": (
        "not_binary",
        "exactly two classes, and the model has more",
        "Use `vector`, `count-aware` or `auto`.",
    ),
    "multiclass": (
        "too_few_classes",
        "at least three classes, and the model has two",
        "Use `ala` or `auto`.",
    ),
}
_OBJECTIVE_NEEDS: dict[Objective, tuple[Need, ...]] = {"cost": ("costs",), "lca": ("hierarchy",)}


def lacking(method: Method, facts: Facts, has_features: bool) -> list[Need]:
    """What `method` needs and does not have."""
    return _unmet(method.needs, facts, has_features)


def pose(
    method: Method, request: FitRequest, facts: Facts, *, rows: int, has_features: bool
) -> Problem:
    """The problem that `request` poses on `rows` labelled rows, or an error that says why not."""
    objective = request.objective or method.objective
    if objective == "balanced_accuracy" and request.prior not in (None, "balanced"):
        if request.objective is not None:
            raise InputError(
                code="conflicting_prior",
                cause="Balanced accuracy is accuracy on an even class mix, but `prior` is another.",
                remedy="Leave `prior` out, or use the objective `accuracy`.",
            )
        objective = "accuracy"

    require(f"The method {method.name!r}", method.needs, facts, has_features)
    require(f"The objective {objective!r}", _OBJECTIVE_NEEDS.get(objective, ()), facts)
    _check_params(method, request)
    if request.params.get("norms") and "train" not in request.params:
        require("`params.norms`", ["features"], facts, has_features)
    if rows < FEWEST_ROWS:
        raise InputError(
            code="missing_labels",
            cause=f"A fit needs at least {FEWEST_ROWS} labelled rows; the dataset has {rows}.",
            remedy="Upload a dataset with `labels`.",
        )

    if objective == "balanced_accuracy":
        return Problem(facts, objective, balanced(len(facts.classes)), request.params)
    mix = read_mix("validation" if request.prior is None else request.prior, facts.classes)
    return Problem(facts, objective, mix, request.params)


def check_training_set(method: Method, train: Labelled, data: Labelled) -> None:
    """`params.train` needs labelled features. A new head's must be like those of `data`."""
    features, train = train.outputs.features, train.known()
    if features is None or len(train) == 0:
        lacks = "features" if features is None else "labels"
        raise InputError(
            code=f"missing_{lacks}",
            cause=f"The dataset that `params.train` names has no {lacks}.",
            remedy="Upload the training set's `features` and `labels`.",
        )
    if "features" not in method.needs or (own := data.outputs.features) is None:
        return
    if features.shape[1] != own.shape[1]:
        raise InputError(
            code="wrong_width",
            cause=f"The dataset that `params.train` names has {features.shape[1]} features a row, "
            f"but the fit's dataset has {own.shape[1]}.",
            remedy="Take both from the same layer of the model.",
        )
    if features.shape == own.shape and np.array_equal(host(features[:100]), host(own[:100])):
        raise InputError(
            code="bad_param",
            cause="`params.train` names the rows of the fit's own dataset, so none are held out.",
            remedy="Leave it out, or name another dataset.",
        )


def suggestion(name: str, known: Iterable[str]) -> str:
    """A remedy for a name that is not among the `known`."""
    options = sorted(known)
    if close := get_close_matches(name.lower(), options, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {', '.join(options)}." if options else "Leave it out."


def _unmet(needs: Iterable[Need], facts: Facts, has_features: bool) -> list[Need]:
    met = {
        "counts": facts.counts is not None,
        "hierarchy": facts.hierarchy is not None,
        "costs": facts.costs is not None,
        "head": facts.head is not None,
        "features": has_features,
        "binary": len(facts.classes) == 2,
        "multiclass": len(facts.classes) > 2,
    }
    return [need for need in needs if not met[need]]


def require(who: str, needs: Iterable[Need], facts: Facts, has_features: bool = False) -> None:
    """Refuse, naming the first of `needs` that is not met."""
    if unmet := _unmet(needs, facts, has_features):
        code, what, remedy = _LACKS[unmet[0]]
        raise InputError(code=code, cause=f"{who} needs {what}.", remedy=remedy)


def _check_params(method: Method, request: FitRequest) -> None:
    for name, value in request.params.items():
        if name not in method.params:
            raise InputError(
                code="unknown_param",
                cause=f"The method {method.name!r} has no parameter {name[:80]!r}.",
                remedy=suggestion(name[:80], method.params),
            )
        if not method.params[name].accepts(value):
            raise InputError(
                code="bad_param",
                cause=f"`params.{name}` is {value!r:.80}.",
                remedy=f"It must be {method.params[name]}.",
            )
