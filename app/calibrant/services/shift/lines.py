"""Lines across models, from figures that the caller gives or from stored models."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from calibrant.core.shift import LEVEL
from calibrant.core.shift.across import LineEstimate, compare, require_enough
from calibrant.core.shift.agreement import Agreements
from calibrant.core.shift.lines import Line, Zoo
from calibrant.errors import InputError
from calibrant.limits import within
from calibrant.services.shift.stored_zoo import Member, measure
from calibrant.storage.store import Store

MOST_MODELS = 1000
MOST_STORED_MODELS = 100

Rate = Annotated[float, Field(ge=0, le=1, description="A fraction of 1, not a percentage.")]
Name = Annotated[str, Field(min_length=1, max_length=200)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Point(_Strict):
    name: Name
    id_accuracy: Rate | None = None
    id_lca: float | None = Field(None, ge=0, le=1e9, description="Averaged over mistakes.")
    ood_accuracy: Rate | None = Field(None, description="Null where it is to be estimated.")


class Entry(Point):
    """A model's figures, or where to work them out from. Figures that are given are kept."""

    model: str | None = Field(None, description="The stored model; by default `name`.")
    version: int | None = Field(None, ge=0, description="By default the live one.")
    id_dataset: str | None = None
    ood_dataset: str | None = None


class Pair(_Strict):
    """The share of inputs on which two models predict the same class, before and after."""

    a: Name
    b: Name
    id: Rate
    ood: Rate


class LineRequest(_Strict):
    models: list[Entry] = Field(max_length=MOST_MODELS)
    agreements: list[Pair] | None = None
    id_dataset: str | None = Field(None, description="Each stored model's labelled dataset.")
    ood_dataset: str | None = Field(None, description="Each one's shifted dataset.")


class LineFit(BaseModel):
    r2: float | None = Field(description="For ALine, that of the agreements' own line.")
    rank_correlation: float | None = Field(description="Of its predictions with the truth.")
    loo_mae: float | None = Field(description="The mean error on a model that is left out.")
    models: int = Field(description="How many models it was scored on.")
    scale: Literal["accuracy", "probit"] = Field(description="What `coefficients` predict.")
    coefficients: dict[str, float]
    predicted: list[float | None] = Field(description="Its shifted accuracy for each of `models`.")


class Lines(BaseModel):
    lines: dict[str, LineFit] = Field(
        description="Whichever fit of `accuracy`, `lca`, `combined`, `aline_s` and `aline_d`."
    )
    best_line: str | None
    estimates: list[LineEstimate]
    level: float = LEVEL
    ranking: list[str] = Field(description="Every model's name, the best first.")
    ranked_by: Literal["ood_accuracy", "id_lca", "id_accuracy"]
    ranking_only: bool = Field(description="True when no shifted accuracy is known.")
    models: list[Point]
    warnings: list[str]


def fit(store: Store, request: LineRequest, may_read: Callable[[str], None]) -> Lines:
    """`may_read` is called with each stored model's name first, and raises to refuse it."""
    names = tuple(entry.name for entry in request.models)
    require_enough(len(names))
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        cause = f"The name {repeated[0]!r} is in `models` more than once."
        raise InputError("duplicate_model", cause, "Give each entry a name of its own.")
    figures = np.array(
        [[each.id_accuracy, each.id_lca, each.ood_accuracy] for each in request.models], np.float64
    ).T
    agreements = _agreements(request.agreements, names) if request.agreements else None
    warnings: list[str] = []
    if members := _members(request):
        for member in members:
            may_read(member.model)
        stored, warnings = measure(store, members)
        measured = [stored.id_accuracy, stored.id_lca, stored.ood_accuracy]
        figures = np.where(np.isnan(figures), measured, figures)
        agreements = agreements or stored.agreements

    found = compare(Zoo(names, figures[0], figures[1], figures[2], agreements))
    return Lines(
        lines={name: _describe(line) for name, line in found.lines.items()},
        best_line=found.best_line,
        estimates=found.estimates,
        ranking=found.ranking,
        ranked_by=found.ranked_by,
        ranking_only=found.best_line is None,
        models=[
            Point(name=name, id_accuracy=_known(a), id_lca=_known(b), ood_accuracy=_known(c))
            for name, (a, b, c) in zip(names, figures.T, strict=True)
        ],
        warnings=warnings + found.warnings,
    )


def _members(request: LineRequest) -> list[Member]:
    """Every entry as a stored model; or none, if the request points to nothing stored."""
    pointers = [(e.model, e.version, e.id_dataset, e.ood_dataset) for e in request.models]
    if all(
        p is None for each in [*pointers, (request.id_dataset, request.ood_dataset)] for p in each
    ):
        return []
    within(len(pointers), MOST_STORED_MODELS, "stored models", "`models`", "Send their figures.")
    members = []
    for entry in request.models:
        before = entry.id_dataset or request.id_dataset
        after = entry.ood_dataset or request.ood_dataset
        if not before or not after:
            raise InputError(
                code="missing_dataset",
                cause=f"{entry.name!r} has no `{'ood_dataset' if before else 'id_dataset'}`.",
                remedy="Name both datasets, for the whole request or in each entry.",
            )
        members.append(Member(entry.name, entry.model or entry.name, entry.version, before, after))
    return members


def _agreements(pairs: Sequence[Pair], names: Sequence[str]) -> Agreements | None:
    """A full square table will do: a pair counts once, and a model with itself not at all."""
    numbers = {name: number for number, name in enumerate(names)}
    found = {}
    for pair in pairs:
        if stranger := next((name for name in (pair.a, pair.b) if name not in numbers), None):
            cause = f"`agreements` names {stranger!r}, which is not in `models`."
            raise InputError("unknown_model", cause, "Add that model, or drop its agreements.")
        if pair.a != pair.b:
            found[tuple(sorted((numbers[pair.a], numbers[pair.b])))] = pair.id, pair.ood
    if not found:
        return None
    before, after = np.array(list(found.values())).T
    return Agreements(np.array(list(found)), before, after)


def _describe(line: Line) -> LineFit:
    return LineFit(
        r2=_known(line.r2),
        rank_correlation=_known(line.rank_correlation),
        loo_mae=_known(line.loo_mae),
        models=line.models,
        scale="probit" if line.on_probits else "accuracy",
        coefficients=line.coefficients,
        predicted=[_known(each) for each in line.predicted],
    )


def _known(figure: float) -> float | None:
    return None if math.isnan(figure) else float(figure)
