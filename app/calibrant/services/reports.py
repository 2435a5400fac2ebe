"""Reports and comparisons on a stored dataset, the boundary angles, and the HTML report's data."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any, Literal, TypeAlias

import numpy as np
import sqlalchemy as sa
from pydantic import ConfigDict

from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.duplicates import row_hashes
from calibrant.core.methods.base import require
from calibrant.core.methods.longtail.angles import Angles, boundary_angles
from calibrant.core.metrics.report import DEFAULTS, Comparison, Options, Report, compare, report
from calibrant.core.outputs import UNLABELLED
from calibrant.core.selection.promotion import FEWEST_ROWS
from calibrant.core.version import Version, VersionMetadata, matching_rows
from calibrant.errors import InputError, NotFoundError
from calibrant.services import datasets, models, versions
from calibrant.services.datasets import DatasetRecord
from calibrant.services.paging import Paging
from calibrant.services.versions import VersionRecord
from calibrant.storage import tables
from calibrant.storage.store import Store

DatasetState: TypeAlias = Literal["stored", "replaced", "missing"]

_THEORETICAL = {"ala": 1.0, "mla": 0.5, "logit_norm": 10.0}


@dataclass(frozen=True, kw_only=True)
class _Context:
    __pydantic_config__ = ConfigDict(json_schema_extra=versions.describe_fields)

    dataset: str
    version: int
    in_sample: bool
    """Whether the dataset holds rows that a scored version was fitted on."""
    shared_rows: int
    """How many. They are recognised by their content."""
    shared_rows_left_out: bool
    """Whether the metrics are on the other rows alone. If not, shared rows flatter the version."""
    version_dataset_state: DatasetState | None
    """Whether the dataset that the version was fitted on is still stored as it was."""
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class DatasetReport(_Context, Report):
    """The report of `version` on `dataset`."""


@dataclass(frozen=True, kw_only=True)
class DatasetComparison(_Context, Comparison):
    """`version` (after) against `baseline` (before) on `dataset`."""

    baseline: int


def of_version(
    store: Store,
    model: str,
    dataset: str,
    number: int | None,
    options: Options = DEFAULTS,
    *,
    unseen_by: Collection[int] = (),
    keep_shared: bool = False,
) -> DatasetReport:
    """Rows that the version, or any in `unseen_by`, was fitted on are left out unless kept."""
    version, spec = versions.load(store, model, number), models.load_spec(store, model)
    others = [versions.load(store, model, each) for each in set(unseen_by) - {version.number}]
    data, context = _rows_to_score(store, model, dataset, [version, *others], keep_shared)
    found = report(version.adjuster, data, spec, options)
    if spec.costs is not None and found.cost is None:
        context["warnings"].append(
            "The costs depend on each row's amount, and it has no `amounts`."
        )
    return DatasetReport(**_fields(found), **context)


def of_two_versions(
    store: Store,
    model: str,
    dataset: str,
    number: int | None,
    baseline: int,
    *,
    keep_shared: bool = False,
) -> DatasetComparison:
    """Rows that either version was fitted on are left out, unless kept."""
    after = versions.load(store, model, number)
    before = after if baseline == after.number else versions.load(store, model, baseline)
    data, context = _rows_to_score(store, model, dataset, [after, before], keep_shared)
    found = compare(after.adjuster, before.adjuster, data, models.load_spec(store, model))
    return DatasetComparison(**_fields(found), **context, baseline=baseline)


def _rows_to_score(
    store: Store, model: str, dataset: str, scored: list[Version], keep_shared: bool
) -> tuple[LabelledData, dict[str, Any]]:
    """The dataset's rows, and the `_Context` of a result about the first of the versions."""
    record, data = datasets.get(store, model, dataset), datasets.open_dataset(store, model, dataset)
    if record.labelled_rows == 0:
        raise InputError(
            code="missing_labels",
            cause=f"The dataset {dataset!r} has no labels.",
            remedy="Upload one with `labels`, or ask for this one's `ood-estimate`.",
        )
    known = np.flatnonzero(data.row_labels >= 0)
    shared = _shared_rows(record, data.known(), scored)
    rows = np.any([np.zeros(len(known), bool), *shared.values()], axis=0)
    left_out = bool(shared and not keep_shared and np.count_nonzero(~rows) >= FEWEST_ROWS)

    warnings = []
    for each, flags in sorted(shared.items()):
        which = "this dataset" if flags.all() else f"{flags.sum():,} of this dataset's rows"
        effect = (
            "so they are left out."
            if left_out
            else "so these figures flatter it. Its `metrics` are out of fold."
        )
        warnings.append(f"Version {each} was fitted on {which}, {effect}")
    if unlabelled := np.count_nonzero(data.row_labels == UNLABELLED):
        warnings.append(f"Rows without a label are left out: {unlabelled} of {record.rows}.")
    number, metadata = scored[0].number, scored[0].metadata
    if (state := _dataset_state(store, model, metadata)) in ("missing", "replaced"):
        fate = "is gone" if state == "missing" else "has been replaced since"
        warnings.append(f"Version {number} was fitted on {metadata.dataset!r}, which {fate}.")
    if left_out:
        data = data.take(np.delete(np.arange(len(data)), known[rows]))
    return data, {
        "dataset": dataset,
        "version": number,
        "in_sample": bool(shared),
        "shared_rows": int(rows.sum()),
        "shared_rows_left_out": left_out,
        "version_dataset_state": state,
        "warnings": warnings,
    }


def _dataset_state(store: Store, model: str, metadata: VersionMetadata) -> DatasetState | None:
    if metadata.dataset is None:
        return None
    try:
        checksum = datasets.get(store, model, metadata.dataset).checksum
    except NotFoundError:
        return "missing"
    return "stored" if checksum == metadata.dataset_checksum else "replaced"


def _shared_rows(
    record: DatasetRecord, data: LabelledData, scored: list[Version]
) -> dict[int, Vector]:
    """For each version that was fitted on any of the rows, flags for those rows."""
    found, hashes = {}, None
    for version in scored:
        metadata, held_out = version.metadata, version.held_out
        if record.checksum in (metadata.dataset_checksum, metadata.train_checksum):
            found[version.number or 0] = np.ones(len(data), bool)
        elif held_out is not None and held_out.hashes is not None and len(data):
            hashes = row_hashes(data) if hashes is None else hashes
            found[version.number or 0] = matching_rows(held_out.hashes, hashes) >= 0
    return {number: flags for number, flags in found.items() if flags.any()}


def _fields(found: Report | Comparison) -> dict[str, Any]:
    return {field.name: getattr(found, field.name) for field in fields(found)}


def compare_angles(store: Store, model: str, given: Mapping[str, float | None]) -> Angles:
    """What is not `given` comes from each method's newest version, or else from theory.

    MLA and 1vs1 share a γ, as in the paper, unless each has its own.
    """
    spec = models.load_spec(store, model)
    require("Comparing boundary angles", ("counts", "multiclass"), spec)
    assert spec.counts is not None

    chosen: dict[str, float] = {}
    record = tables.Version.record
    with store.reading() as db:
        query = sa.select(
            record["method"].as_string(),
            record["params"]["gamma"].as_float(),
            record["details"]["logit_norm"].as_float(),
        ).where(tables.Version.model_id == models.find(db, model).id)
        for method, gamma, norm in db.execute(query.order_by(tables.Version.number)):
            if method in ("ala", "mla", "1vs1") and gamma is not None and norm:
                chosen |= {method: gamma, "logit_norm": norm}
    chosen |= {name: value for name, value in given.items() if value is not None}
    shared = chosen.get("mla", chosen.get("1vs1", _THEORETICAL["mla"]))
    chosen = _THEORETICAL | {"mla": shared, "1vs1": shared} | chosen
    norm = chosen.pop("logit_norm")
    return boundary_angles(spec.classes, spec.counts, chosen, norm)


@dataclass(frozen=True, slots=True, kw_only=True)
class Results:
    """`after` is the report of `version`, and `before` that of `baseline`.

    `tuned` is the version whose γ curve is shown: `version`, or else the newest with one.
    """

    model: str
    made_at: datetime
    dataset: DatasetRecord
    version: VersionRecord
    baseline: VersionRecord
    comparison: DatasetComparison
    after: DatasetReport
    before: DatasetReport
    angles: Angles | None
    tuned: VersionRecord | None


def gather_results(
    store: Store,
    model: str,
    dataset: str,
    number: int | None,
    baseline: int,
    positive: str | None = None,
) -> Results:
    """`positive` is the class of the precision-recall curve; by default that of the threshold."""
    version, record = versions.get(store, model, number), models.describe(store, model)
    has_angles = record.counts is not None and record.class_count > 2
    has_angles &= record.task == "multiclass"
    options = Options(positive=positive or version.decision.get("class"))
    return Results(
        model=model,
        made_at=datetime.now(UTC),
        dataset=datasets.get(store, model, dataset),
        version=version,
        baseline=versions.get(store, model, baseline),
        comparison=of_two_versions(store, model, dataset, version.version, baseline),
        after=of_version(store, model, dataset, version.version, options, unseen_by=[baseline]),
        before=of_version(store, model, dataset, baseline, options, unseen_by=[version.version]),
        angles=compare_angles(store, model, {}) if has_angles else None,
        tuned=version if version.curve else _newest_tuned(store, model),
    )


def _newest_tuned(store: Store, model: str) -> VersionRecord | None:
    listed = versions.listing(store, model, Paging(limit=1000)).items
    number = next((each.version for each in listed if "gamma" in each.params), None)
    return None if number is None else versions.get(store, model, number)
