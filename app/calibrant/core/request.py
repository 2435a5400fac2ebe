"""A fit as the caller asks for it, and the checks that it passes before any work is queued."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal

import numpy as np

from calibrant.core.arrays import host
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import NamedPrior, balanced, read_prior
from calibrant.core.data.spec import ModelSpec, Objective
from calibrant.core.methods.base import (
    Method,
    Need,
    Problem,
    require,
)
from calibrant.core.selection import METHODS
from calibrant.core.selection.chains import LONGEST, chained
from calibrant.errors import InputError


@dataclass(frozen=True, slots=True)
class FitRequest:
    """Plain JSON values, so that a request can wait in a queue."""

    method: str = "auto"
    objective: Objective | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    prior: NamedPrior | None = None
    coverage: float | None = None
    coverage_by: Literal["marginal", "class"] = "marginal"
    target_accuracy: float | None = None


FEWEST_ROWS = 2
_OBJECTIVE_NEEDS: dict[Objective, tuple[Need, ...]] = {"cost": ("costs",), "lca": ("hierarchy",)}


def validate_request(
    method: Method, request: FitRequest, spec: ModelSpec, *, rows: int, has_features: bool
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

    require(f"The method {method.name!r}", method.needs, spec, has_features)
    require(f"The objective {objective!r}", _OBJECTIVE_NEEDS.get(objective, ()), spec)
    _check_params(method, request)
    if request.params.get("norms") and "train" not in request.params:
        require("`params.norms`", ["features"], spec, has_features)
    if rows < FEWEST_ROWS:
        raise InputError(
            code="missing_labels",
            cause=f"A fit needs at least {FEWEST_ROWS} labelled rows; the dataset has {rows}.",
            remedy="Upload a dataset with `labels`.",
        )

    if objective == "balanced_accuracy":
        return Problem(spec, objective, balanced(len(spec.classes)), request.params)
    mix = read_prior("validation" if request.prior is None else request.prior, spec.classes)
    return Problem(spec, objective, mix, request.params)


def check_training_set(method: Method, train: LabelledData, data: LabelledData) -> None:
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


def method_named(name: str) -> Method:
    """A registered method, or a chain of them joined by `+`."""
    if "+" in name:
        return chained([method_named(link) for link in name.split("+")[: LONGEST + 1]])
    if name not in METHODS:
        raise InputError(
            code="unknown_method",
            cause=f"There is no method {name[:80]!r}.",
            remedy=suggestion(name[:80], METHODS),
        )
    return METHODS[name]
