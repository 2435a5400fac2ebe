"""Lines across models, from figures that the caller gives or from stored models."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from calibrant.core.arrays import Vector
from calibrant.core.outputs import UNLABELLED
from calibrant.core.predict import refuse_for_tags
from calibrant.core.request import suggestion
from calibrant.core.shift import LEVEL
from calibrant.core.shift.lines import Agreements, Line, LineEstimate, Zoo, compare, require_enough
from calibrant.core.shift.sample import decisions, some_rows, summary_size, weights_of
from calibrant.errors import InputError
from calibrant.limits import within
from calibrant.services import datasets, models, versions
from calibrant.storage.store import Store
from calibrant.storage.tables import Dataset, Model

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

    @model_validator(mode="before")
    @classmethod
    def _name_bad_rows(cls, body: Any) -> Any:
        kinds: dict[str, type[BaseModel]] = {"models": Entry, "agreements": Pair}
        for key, kind in kinds.items():
            rows = body.get(key) if isinstance(body, dict) else None
            for number, row in enumerate(rows if isinstance(rows, list) else (), 1):
                if isinstance(row, dict):
                    _check_row(kind, row, f"Row {number} of `{key}`")
        return body


def _check_row(kind: type[BaseModel], row: dict[str, Any], place: str) -> None:
    """Figures often come from a spreadsheet, so a refusal names the row and the column."""
    try:
        kind.model_validate(row)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        column, value = str(fault["loc"][0])[:80], fault["input"]
        place += f" ({row['name']!r:.80})" if "name" in row else ""
        cause, remedy = f"has {value!r:.60} for `{column}`", f"{fault['msg']}."
        if fault["type"] == "extra_forbidden":
            cause, remedy = (
                f"has an unknown column `{column}`",
                suggestion(column, kind.model_fields),
            )
        elif fault["type"] == "missing":
            cause, remedy = f"has no `{column}`", "Give it in every row."
        elif fault.get("ctx") == {"le": 1} or str(value).endswith("%"):
            remedy = "Give a fraction of 1, not a percentage: 0.76 for 76%."
        raise InputError("bad_figure", f"{place} {cause}.", remedy) from None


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


class Group(BaseModel):
    classes: int = Field(description="How many classes the models share.")
    models: list[str]
    datasets: list[str] = Field(description="The names of datasets that all of them have.")


class Groups(BaseModel):
    groups: list[Group] = Field(description="The largest first.")


def groups(store: Store, visible: Collection[str] | None) -> Groups:
    """Stored models by their set of class names. `visible` limits them to a key's own."""
    with store.reading() as db:
        query = sa.select(Model.name, Model.classes).where(Model.task == "multiclass")
        stored = db.execute(query.order_by(Model.name)).all()
        held = db.execute(sa.select(Model.name, Dataset.name).join(Dataset)).all()
    by_classes: dict[frozenset[str], list[str]] = defaultdict(list)
    for name, classes in stored:
        if visible is None or name in visible:
            by_classes[frozenset(classes)].append(name)
    by_model = defaultdict(set)
    for name, dataset in held:
        by_model[name].add(dataset)
    found = [
        Group(
            classes=len(classes),
            models=names,
            datasets=sorted(set.intersection(*(by_model[n] for n in names))),
        )
        for classes, names in by_classes.items()
    ]
    return Groups(groups=sorted(found, key=lambda group: -len(group.models)))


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
        stored, warnings = _measure(store, members)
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


@dataclass(frozen=True, slots=True)
class _Member:
    name: str
    model: str
    version: int | None
    id_dataset: str
    ood_dataset: str


def _members(request: LineRequest) -> list[_Member]:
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
        members.append(_Member(entry.name, entry.model or entry.name, entry.version, before, after))
    return members


def _agreements(pairs: Sequence[Pair], names: Sequence[str]) -> Agreements | None:
    """A full square table will do: a pair counts once, and a model with itself not at all."""
    numbers = {name: number for number, name in enumerate(names)}
    found = {}
    for pair in pairs:
        if unknown := next((name for name in (pair.a, pair.b) if name not in numbers), None):
            cause = f"`agreements` names {unknown!r}, which is not in `models`."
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


@dataclass(frozen=True, slots=True)
class _Run:
    """A version's decisions on a dataset, or on a fixed sample of a very large one."""

    rows: int
    decided: Vector
    labels: Vector
    weights: Vector

    @property
    def known(self) -> Vector:
        return np.greater_equal(self.labels, 0)

    @property
    def accuracy(self) -> float:
        return self.mean(self.decided == self.labels, self.known)

    def mean(self, values: Vector, rows: Vector) -> float:
        """Over the flagged rows; NaN if there are none."""
        return float(np.average(values[rows], weights=self.weights[rows])) if rows.any() else np.nan

    def renumbered(self, numbers: Vector) -> "_Run":
        labels = np.where(self.known, numbers[self.labels], UNLABELLED)
        return replace(self, decided=numbers[self.decided], labels=labels)


def _measure(store: Store, members: Sequence[_Member]) -> tuple[Zoo, list[str]]:
    """The zoo, and any warnings. Decisions are compared by name, so class order may differ."""
    numbers: dict[str, int] = {}
    before, after, distances, classes = [], [], [], None
    for member in members:
        spec = models.load_spec(store, member.model)
        refuse_for_tags(["ood_dataset"] * (spec.task == "multilabel"))
        classes = classes or set(spec.classes)
        if odd := sorted(classes ^ set(spec.classes)):
            raise InputError(
                code="different_classes",
                cause=f"{members[0].model!r} and {member.model!r} disagree on whether {odd[0]!r} "
                "is a class.",
                remedy="Choose models with the same classes, as /v1/ood-estimates/groups lists.",
            )
        names, (clean, shifted) = _runs(store, member)
        if not clean.known.any():
            raise InputError(
                code="missing_labels",
                cause=f"The dataset {member.id_dataset!r} of {member.model!r} has no labels.",
                remedy="Name a labelled in-distribution dataset as `id_dataset`.",
            )
        wrong = clean.known & (clean.decided != clean.labels) & (clean.decided < len(classes))
        if spec.hierarchy is None:
            distances.append(np.nan)
        else:
            distance = spec.hierarchy.between(clean.labels * wrong, clean.decided * wrong)
            distances.append(clean.mean(distance, wrong))
        own = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int32)
        before.append(clean.renumbered(own))
        after.append(shifted.renumbered(own))

    agreements = _measured_agreements(before, after)
    zoo = Zoo(
        names=tuple(member.name for member in members),
        id_accuracy=np.array([run.accuracy for run in before]),
        id_lca=np.array(distances),
        ood_accuracy=np.array([run.accuracy for run in after]),
        agreements=agreements,
    )
    return zoo, [_UNALIGNED] * (agreements is None)


_UNALIGNED = (
    "Agreement is not used, because the models' datasets do not hold the same inputs in the same "
    "order: their sizes or their labels differ."
)


def _runs(store: Store, member: _Member) -> tuple[tuple[str, ...], list[_Run]]:
    number = versions.get(store, member.model, member.version).version
    adjuster, runs = versions.load_adjuster(store, member.model, number), []
    for name in (member.id_dataset, member.ood_dataset):
        data = datasets.open_dataset(store, member.model, name)
        rows = some_rows(len(data), summary_size(data.classes))
        decided = decisions(data.outputs, rows, adjuster)
        runs.append(_Run(len(data), decided, data.labels[rows], weights_of(data.outputs, rows)))
    return adjuster.decisions, runs


def _measured_agreements(before: list[_Run], after: list[_Run]) -> Agreements | None:
    if not (_aligned(before) and _aligned(after)):
        return None
    pairs = np.column_stack(np.triu_indices(len(before), 1))
    first, second = (
        np.array(
            [
                np.average(runs[a].decided == runs[b].decided, weights=runs[a].weights)
                for a, b in pairs
            ]
        )
        for runs in (before, after)
    )
    return Agreements(pairs, first, second)


def _aligned(runs: list[_Run]) -> bool:
    """As far as can be told. A few labels may differ, as they do once some have been corrected."""
    if len({run.rows for run in runs}) > 1:
        return False
    fullest = max(runs, key=lambda run: int(run.known.sum()))
    differing = [(run.labels != fullest.labels)[run.known & fullest.known] for run in runs]
    return all(each.sum() <= 0.05 * len(each) for each in differing)
