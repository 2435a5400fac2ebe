"""A version: an adjuster, and the metadata that says how it was fitted and how well it does."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import (
    Any,
    Literal,
    Self,
    TypeAlias,
    TypeVar,
    Union,
    get_args,
    get_origin,
    get_type_hints,
)

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.base import stored
from calibrant.core.arrays import Vector
from calibrant.core.data.spec import Objective
from calibrant.core.metrics.curves import OperatingPoint
from calibrant.core.metrics.intervals import Interval
from calibrant.core.metrics.summary import Metrics
from calibrant.core.outputs import Kind

T = TypeVar("T")

VersionObjective: TypeAlias = Literal[Objective, "f1"]
"""The objectives that methods optimise, and `f1`, which a threshold after the method does."""
CoverageBy: TypeAlias = Literal["marginal", "class", "segment"]


@dataclass(frozen=True, slots=True, kw_only=True)
class HeldOutMetrics(Metrics):
    """Metrics on `rows` rows, each scored by a fit that never saw it, under the version's prior.

    `raw` is the unadjusted model on the same rows. `change` is the version's value minus the raw
    model's, with paired 95% intervals.
    """

    rows: int
    effective_rows: float | None = None
    """The effective sample size of the whole fit, allowing for weights, copies and groups."""
    raw: Metrics
    change: dict[str, Interval]
    operating_point: OperatingPoint | None = None
    """The precision, recall and rate of a version that decides by a threshold."""
    out_of_fold: bool = True


@dataclass(frozen=True, slots=True)
class Curve:
    """The objective against γ, on the rows that were searched."""

    objective: Objective
    gamma: list[float]
    value: list[float]


@dataclass(frozen=True, kw_only=True)
class MetadataSummary:
    """The fields of a version's metadata that are small enough for a list of versions."""

    method: str
    objective: VersionObjective | None = None
    params: dict[str, Any] = field(default_factory=dict)
    """What was pinned or chosen."""
    metrics: HeldOutMetrics | None = None
    """Null for the raw model, and for a fit without labels."""
    warnings: list[str] = field(default_factory=list)
    device: str | None = None
    """Where it was fitted."""
    dataset: str | None = None
    """What it was fitted on."""
    dataset_checksum: str | None = None
    train_checksum: str | None = None
    """The checksum of the dataset in `params.train`."""
    prior: Literal["validation", "balanced", "explicit"] | None = None
    """The class prior that its probabilities are calibrated for."""
    coverage: float | None = None
    coverage_by: CoverageBy | None = None
    """As it was requested. Null for the default."""
    target_accuracy: float | None = None
    target: dict[str, Any] | None = None
    """The operating point that was asked for."""
    confidence: float | None = None
    """How surely `target` and `target_accuracy` hold."""
    inherited: list[str] = field(default_factory=list)
    """The fields of the fit request that were taken from the version that was then live."""
    input: Kind = "logits"
    """What it takes outputs to be when they are not named."""
    needs: list[str] = field(default_factory=list)
    """What a prediction must carry besides: `features`, `amounts` or `segments.NAME`."""
    decision: dict[str, Any] = field(default_factory=dict)
    """How it decides: the `rule`, its settings, and a `summary` in one sentence."""
    includes: list[str] = field(default_factory=list)
    """What it adds to the usual choices of `include`."""
    needs_features: bool = False
    """Whether it predicts from features only."""
    tags: dict[str, str] = field(default_factory=dict)
    description: str | None = None


@dataclass(frozen=True, kw_only=True)
class VersionMetadata(MetadataSummary):
    """What a version says of itself, in the service, in an exported file and in Python."""

    prior_shares: list[float] | None = None
    """The prior, in class order."""
    curve: Curve | None = None
    leaderboard: list[dict[str, Any]] | None = None
    """The candidates that `auto` compared."""
    details: dict[str, Any] = field(default_factory=dict)
    """Whatever else the method keeps."""

    @classmethod
    def of(cls, adjuster: Adjuster, document: Mapping[str, Any]) -> Self:
        """From JSON of any release. What the adjuster itself shows is taken from the adjuster."""
        return from_json(cls, {"method": "imported", **document, **_shown_by(adjuster)})

    def as_json(self) -> dict[str, Any]:
        return asdict(self)


def _shown_by(adjuster: Adjuster) -> dict[str, Any]:
    return {
        "input": adjuster.input,
        "needs": list(adjuster.needs),
        "decision": adjuster.decision,
        "includes": sorted(adjuster.extras),
        "needs_features": "features" in adjuster.needs,
        "prior_shares": None if adjuster.prior is None else adjuster.prior.tolist(),
    }


def from_json(kind: type[T], document: Mapping[str, Any]) -> T:
    """A result dataclass, such as `Report` or `VersionMetadata`, from its JSON.

    Fields that the class does not know are ignored, and those that are left out take its defaults.
    """
    hints = _hints(kind)
    known = (each.name for each in fields(kind) if each.name in document)  # type: ignore[arg-type]
    return kind(**{name: _typed(hints[name], document[name]) for name in known})


_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def _typed(hint: Any, value: Any) -> Any:
    if not isinstance(value, Mapping | list | tuple):
        return value
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return _typed(arguments[0], value)
    if isinstance(value, Mapping) and isinstance(hint, type) and is_dataclass(hint):
        return from_json(hint, value)
    if isinstance(value, Mapping) and origin is dict:
        return {key: _typed(arguments[1], item) for key, item in value.items()}
    if isinstance(value, list | tuple) and origin is list:
        return [_typed(arguments[0], item) for item in value]
    return value


@stored("held_out_rows")
@dataclass(frozen=True, slots=True)
class HeldOutRows:
    """A version's out-of-fold results, one entry a row, fold after fold. They are not exported."""

    decided: Vector
    log_loss: Vector
    actions: tuple[str, ...]
    """What the decisions past the last class stand for."""
    hashes: Vector | None = None
    """The `row_hashes` of every row that it was fitted on. 0.1.0 stored none."""
    rows: Vector = field(default_factory=lambda: np.empty(0, np.int32))
    """Each entry's place in `hashes`."""


@dataclass(frozen=True, slots=True)
class Version:
    """A version as a refit and the promotion guard see it."""

    adjuster: Adjuster
    metadata: VersionMetadata
    held_out: HeldOutRows | None = None
    number: int | None = None

    @classmethod
    def raw(cls, adjuster: Adjuster) -> Self:
        """Version 0, whose adjuster has no steps."""
        return cls(adjuster, VersionMetadata.of(adjuster, {"method": "raw"}), number=0)


def matching_rows(fitted: Vector, rows: Vector) -> Vector:
    """For each of the hashes `rows`, the place of the same row among `fitted`, or -1 if it is new.

    A model with few distinct scores gives unrelated rows the same hash, so equal hashes count only
    if the datasets overlap: one starts or ends with the other, or they agree too often for chance.
    """
    places, common = np.full(len(rows), -1), min(len(fitted), len(rows))
    for part in (slice(None, common), slice(-common, None)):
        if np.array_equal(fitted[part], rows[part]):
            places[part] = np.arange(len(fitted))[part]
            break
    order, own_order = np.argsort(fitted), np.argsort(rows)
    known, asked = fitted[order], rows[own_order]
    first, own_first = known.searchsorted(asked), asked.searchsorted(asked)
    counts = known.searchsorted(asked, "right") - first
    if places.max(initial=-1) < 0 and not _overlap(known, asked):
        return places
    # Tied rows are matched one to one. Every copy of a row that was fitted once is that row.
    rank = np.where(counts == 1, 0, np.arange(len(rows)) - own_first)
    matched = (rank < counts) & (places[own_order] < 0)
    if places.max(initial=-1) >= 0:
        matched &= counts == 1
    places[own_order[matched]] = order[(first + rank)[matched]]
    return places


def _overlap(first: Vector, second: Vector) -> bool:
    """Whether two sorted runs of hashes share more than chance would give.

    If the datasets are independent, a hash that occurs exactly twice is as likely to fall on any
    two rows. Shared rows make such pairs straddle the datasets far more often than that.
    """
    if np.array_equal(first, second):
        return True
    values, counts = np.unique(np.concatenate([first, second]), return_counts=True)
    pairs = values[counts == 2]
    across = np.count_nonzero(first.searchsorted(pairs, "right") - first.searchsorted(pairs) == 1)
    chance = 2 * len(first) * len(second) / (len(first) + len(second)) ** 2
    return bool(across > len(pairs) * chance + 4 * np.sqrt(len(pairs) * chance * (1 - chance)) + 1)
