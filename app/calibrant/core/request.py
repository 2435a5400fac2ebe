"""A fit as the caller asks for it, and the checks that it passes before any work is queued."""

import re
import reprlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal, TypeAlias, get_args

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
from calibrant.core.predict import refuse_for_tags
from calibrant.core.selection import METHODS
from calibrant.core.selection.chains import LONGEST, chained
from calibrant.core.version import CoverageBy, VersionMetadata, VersionObjective
from calibrant.errors import InputError

FEWEST_ROWS = 2
DEFAULT_CONFIDENCE = 0.9
MOST_TAGS, LONGEST_TAG, LONGEST_DESCRIPTION = 100, 1000, 10_000

TargetMetric: TypeAlias = Literal["recall", "precision", "rate", "threshold", "f1"]

_TARGET_METRICS: tuple[TargetMetric, ...] = ("recall", "precision", "rate", "threshold")
_OBJECTIVE_NEEDS: dict[str | None, tuple[Need, ...]] = {"cost": ("costs",), "lca": ("hierarchy",)}
_SHARE = {"gt": 0, "lt": 1}


@dataclass(frozen=True)
class FitRequest:
    """What to fit. The REST body, the job queue and `calibrant.fit` all use these fields.

    Values are plain JSON, and a field that is None takes the live version's value or its default.
    For example: `FitRequest(coverage=0.9, target={"class": "fraud", "recall": 0.8})`.
    """

    method: str = field(default="auto", metadata={"max_length": 200})
    """A method, or a chain of them joined by `+`."""
    objective: VersionObjective | None = None
    """What to optimise. By default, the live version's objective or else the method's own."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """Pins parameters that would otherwise be fitted."""
    prior: NamedPrior | None = None
    """The class prior in deployment: a name, or each class's share or count."""
    coverage: float | None = field(default=None, metadata=_SHARE)
    """Fits conformal prediction sets that hold the true class this often."""
    coverage_by: CoverageBy | None = None
    """Where the coverage holds: on average over rows, in each class, or in each segment."""
    target_accuracy: float | None = field(default=None, metadata=_SHARE)
    """Abstains on the least certain rows, so that the rest are this accurate."""
    target: Mapping[str, Any] | None = None
    """An operating point: a `class`, and one of `recall`, `precision`, `rate` and `threshold`."""
    confidence: float | None = field(default=None, metadata=_SHARE)
    """How surely `target` and `target_accuracy` hold. By default 0.9."""
    inherit: bool = True
    """Whether the fields that are left out take the live version's values."""
    tags: Mapping[str, str] = field(default_factory=dict)
    """Your own keys and values, such as a checkpoint or an MLflow run."""
    description: str | None = None
    """Your own note on the version."""

    @property
    def confidence_level(self) -> float:
        """`confidence`, or its default."""
        return DEFAULT_CONFIDENCE if self.confidence is None else self.confidence


@dataclass(frozen=True, slots=True)
class Target:
    """A request's operating point, checked against the model."""

    column: int | None
    """The class's index. None stands for every class: each tag, or macro F1."""
    metric: TargetMetric
    value: float | None
    """None for `f1`, which is maximised."""


def read_target(request: FitRequest, spec: ModelSpec) -> Target | None:
    """The operating point that `target` or the objective `f1` asks for, if either does.

    The class of a binary model is its second one, unless another is named.
    """
    if request.target is None and request.objective != "f1":
        return None
    given = dict(request.target or {})
    column = _target_column(given.pop("class", None), spec)
    if request.objective == "f1" and not given:
        return Target(column, "f1", None)
    if request.objective not in (None, "log_loss"):
        raise _bad_target(
            f"`target` and the objective {request.objective!r} would each set the decisions.",
            "Leave one of them out.",
        )
    metric = next((name for name in _TARGET_METRICS if name in given), None)
    if metric is None or len(given) > 1:
        raise _bad_target(
            f"`target` has {reprlib.repr(list(given)) if given else 'no value'}.",
            "Give exactly one of `recall`, `precision`, `rate` and `threshold`, beside `class`.",
        )
    is_end = (
        metric == "threshold" and type(given[metric]) in (int, float) and given[metric] in (0, 1)
    )
    if not (is_end or _is_share(given[metric])):
        raise _bad_target(f"`target.{metric}` is {reprlib.repr(given[metric])}.", _GIVE_A_SHARE)
    if column is None and spec.task != "multilabel":
        raise _bad_target(
            f"`target` names no class, and the model has {len(spec.classes)}.",
            f'Add one, such as "class": "{spec.classes[-1]}".',
        )
    return Target(column, metric, float(given[metric]))


def _target_column(name: object, spec: ModelSpec) -> int | None:
    if name is None:
        return 1 if len(spec.classes) == 2 and spec.task != "multilabel" else None
    if str(name) not in spec.classes:
        raise _bad_target(
            f"`target.class` is {reprlib.repr(name)}, which is not one of the model's classes.",
            suggestion(str(name)[:80], spec.classes[:50]),
        )
    return spec.classes.index(str(name))


def _bad_target(cause: str, remedy: str) -> InputError:
    return InputError("bad_target", cause, remedy)


_GIVE_A_SHARE = "Give a number between 0 and 1, such as 0.9."


def check_fields(request: FitRequest) -> None:
    """Refuse a field of the wrong type or range, whatever the model and the rows."""
    for name in ("coverage", "target_accuracy", "confidence"):
        if (value := getattr(request, name)) is not None and not _is_share(value):
            raise _invalid(name, value, _GIVE_A_SHARE)
    choices = {"objective": get_args(VersionObjective), "coverage_by": get_args(CoverageBy)}
    if isinstance(request.prior, str):
        choices["prior"] = ("validation", "balanced")
    for name, known in choices.items():
        if (value := getattr(request, name)) is not None and value not in known:
            raise _invalid(name, value, suggestion(str(value)[:80], known))
    for name, kind, wanted in (
        ("method", str, "a method's name"),
        ("params", Mapping, "an object of names and values"),
        ("target", Mapping | None, 'an object, such as {"class": "fraud", "recall": 0.8}'),
        ("inherit", bool, "true or false"),
    ):
        if not isinstance(value := getattr(request, name), kind):
            raise _invalid(name, value, f"Give {wanted}.")
    check_annotations(request.tags, request.description)


def check_annotations(tags: Mapping[str, str], description: str | None) -> None:
    """Refuse tags or a description that are not text, or are too long."""
    remedy = f"Give up to {MOST_TAGS} keys and values, as text of up to {LONGEST_TAG:,} characters."
    if not isinstance(tags, Mapping) or len(tags) > MOST_TAGS:
        raise _invalid("tags", tags, remedy)
    for key, value in tags.items():
        if not (key and _is_text(key, LONGEST_TAG) and _is_text(value, LONGEST_TAG)):
            raise _invalid("tags", {key: value}, remedy)
    if description is not None and not _is_text(description, LONGEST_DESCRIPTION):
        remedy = f"Give text of up to {LONGEST_DESCRIPTION:,} characters."
        raise _invalid("description", description, remedy)


def _is_text(value: object, longest: int) -> bool:
    """PostgreSQL cannot hold a NUL, and no JSON can hold half a surrogate pair."""
    return isinstance(value, str) and len(value) <= longest and not _UNSTORABLE.search(value)


_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


def _is_share(value: object) -> bool:
    return isinstance(value, int | float | np.floating) and bool(0 < value < 1)


def _invalid(name: str, value: object, remedy: str) -> InputError:
    return InputError("invalid_request", f"`{name}` is {reprlib.repr(value)}.", remedy)


def inherited_fields(
    request: FitRequest, live: VersionMetadata, spec: ModelSpec | None = None
) -> dict[str, Any]:
    """The live version's values for the fields that `request` and its method leave open.

    Args:
        request: A request whose `inherit` is false takes nothing.
        live: The version to inherit from.
        spec: If given, an objective whose costs or hierarchy the model no longer has is not taken.

    Example:
        request = replace(request, **inherited_fields(request, live, spec))
    """
    if not request.inherit or "prior" in method_named(request.method).needs:
        return {}
    method, found = method_named(request.method), dict[str, Any]()
    kept_method = {}
    leaves_decisions = request.objective is None and request.target is None
    if leaves_decisions and (method.objective == "log_loss" or request.method == live.method):
        found["target"] = live.target
        is_lost = spec is not None and any(
            getattr(spec, need) is None for need in _OBJECTIVE_NEEDS.get(live.objective, ())
        )
        if live.objective != method.objective and not is_lost:
            found["objective"] = live.objective
            # These two are `auto` with a fixed decision rule, which `auto` alone might not choose.
            if request.method == "auto" and live.method in ("min-cost", "min-lca"):
                kept_method = {"method": live.method}
        if live.objective == "balanced_accuracy" and request.prior not in (None, "balanced"):
            found["objective"] = "accuracy"

    # The even prior that balanced accuracy implies belongs to that objective, and is not inherited.
    objective = found.get("objective") or request.objective or method.objective
    if "balanced_accuracy" not in (objective, live.objective):
        found["prior"] = {"balanced": "balanced", "explicit": live.prior_shares}.get(
            live.prior or ""
        )
    found |= {"coverage": live.coverage, "target_accuracy": live.target_accuracy}
    if live.coverage is not None:
        found["coverage_by"] = live.coverage_by
    promises = found.get("target"), request.target, live.target_accuracy, request.target_accuracy
    if any(promises) and live.confidence != DEFAULT_CONFIDENCE:
        found["confidence"] = live.confidence
    left_open = {k: v for k, v in found.items() if v is not None and getattr(request, k) is None}
    return kept_method | left_open


def validate_request(
    method: Method,
    request: FitRequest,
    spec: ModelSpec,
    *,
    rows: int,
    has_features: bool,
    columns: Collection[str] | None = None,
) -> Problem:
    """The problem that `request` poses on `rows` labelled rows, or an error that says why not.

    Under the objective `f1` the method calibrates for log loss, and a threshold then decides.
    `columns` names the dataset's row columns, such as "amounts" and "segments.country".
    """
    check_fields(request)
    if spec.task == "multilabel":
        _check_for_tags(request)
    if "prior" in method.needs:
        _check_without_labels(request)
    read_target(request, spec)
    objective = "log_loss" if request.objective == "f1" else request.objective or method.objective
    if objective == "balanced_accuracy" and request.prior not in (None, "balanced"):
        if request.objective is not None:
            raise InputError(
                code="conflicting_prior",
                cause="Balanced accuracy implies an even class prior, but `prior` is another.",
                remedy="Leave `prior` out, or use the objective `accuracy`.",
            )
        objective = "accuracy"

    require(f"The method {method.name!r}", method.needs, spec, has_features)
    require(f"The objective {objective!r}", _OBJECTIVE_NEEDS.get(objective, ()), spec)
    _check_params(method, request)
    if request.params.get("norms") and "train" not in request.params:
        require("`params.norms`", ["features"], spec, has_features)
    if columns is not None:
        _check_columns(request, objective, spec, columns)
    if rows < FEWEST_ROWS and "prior" not in method.needs:
        raise InputError(
            code="missing_labels",
            cause=f"A fit needs at least {FEWEST_ROWS} labelled rows; the dataset has {rows}.",
            remedy="Upload a dataset with `labels`.",
        )

    if objective == "balanced_accuracy":
        return Problem(spec, objective, balanced(len(spec.classes)), request.params)
    prior = read_prior("validation" if request.prior is None else request.prior, spec.classes)
    return Problem(spec, objective, prior, request.params)


def _check_for_tags(request: FitRequest) -> None:
    chosen = {request.method: ("auto",), request.objective or "f1": ("log_loss", "f1")}
    names = [name for name, known in chosen.items() if name not in known]
    names += [name for name in ("prior", "coverage", "target_accuracy") if getattr(request, name)]
    refuse_for_tags([*names, *(f"params.{name}" for name in request.params)])


def _check_without_labels(request: FitRequest) -> None:
    if request.prior in (None, "validation"):
        raise InputError(
            code="missing_prior",
            cause=f"The method {request.method!r} needs the class prior of the dataset's rows.",
            remedy="Set `prior` to `balanced`, or to each class's share.",
        )
    for name in ("objective", "target", "coverage", "target_accuracy"):
        if getattr(request, name) is not None:
            raise InputError(
                code="missing_labels",
                cause=f"`{name}` needs labels, and the method {request.method!r} reads none.",
                remedy="Leave it out, or label some rows and use `auto`.",
            )


def _check_columns(
    request: FitRequest, objective: Objective, spec: ModelSpec, columns: Collection[str]
) -> None:
    otherwise = "If the live version is what asks for that, fit with `inherit` false."
    if objective == "cost" and spec.costs and spec.costs.needs and "amounts" not in columns:
        raise InputError(
            code="missing_amounts",
            cause="The costs have `per_amount`, so the objective 'cost' needs each row's amount.",
            remedy=f"Upload a dataset with `amounts`. {otherwise}",
        )
    if request.coverage_by == "segment" and not any("." in name for name in columns):
        raise InputError(
            code="missing_segments",
            cause="`coverage_by` is 'segment', and the dataset has no segments.",
            remedy=f"Upload a dataset with `segments`. {otherwise}",
        )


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
        return chained([method_named(link) for link in name.split("+", LONGEST + 1)[: LONGEST + 1]])
    if name not in METHODS:
        raise InputError(
            code="unknown_method",
            cause=f"There is no method {name[:80]!r}.",
            remedy=suggestion(name[:80], METHODS),
        )
    return METHODS[name]
