"""How versions do on a labelled dataset."""

from dataclasses import dataclass, fields
from typing import Any

from calibrant.core.data.dataset import LabelledData
from calibrant.core.metrics.report import DEFAULTS, Comparison, Options, Report, compare, report
from calibrant.errors import InputError
from calibrant.services import datasets, models, versions
from calibrant.services.datasets import DatasetRecord
from calibrant.services.versions import VersionRecord
from calibrant.storage.store import Store


@dataclass(frozen=True, slots=True, kw_only=True)
class DatasetReport(Report):
    """`in_sample` is true when the version was fitted on these rows, which flatters it."""

    dataset: str
    version: int
    in_sample: bool
    warnings: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class DatasetComparison(Comparison):
    """`version` is after and `baseline` before. `in_sample`: either was fitted on these rows."""

    dataset: str
    version: int
    baseline: int
    in_sample: bool
    warnings: list[str]


def of_version(
    store: Store, model: str, dataset: str, number: int | None, options: Options = DEFAULTS
) -> DatasetReport:
    version = versions.get(store, model, number)
    record, data = labelled_rows(store, model, dataset)
    adjuster = versions.load_adjuster(store, model, version.version)
    found = report(adjuster, data, models.load_spec(store, model), options)
    return DatasetReport(**_fields(found), **_context(record, version), version=version.version)


def of_two_versions(
    store: Store, model: str, dataset: str, number: int | None, baseline: int
) -> DatasetComparison:
    pair = [versions.get(store, model, number), versions.get(store, model, baseline)]
    record, data = labelled_rows(store, model, dataset)
    after, before = (versions.load_adjuster(store, model, version.version) for version in pair)
    found = compare(after, before, data, models.load_spec(store, model))
    return DatasetComparison(
        **_fields(found), **_context(record, *pair), version=pair[0].version, baseline=baseline
    )


def labelled_rows(store: Store, model: str, dataset: str) -> tuple[DatasetRecord, LabelledData]:
    """A dataset's record, and those of its rows that have labels."""
    record = datasets.get(store, model, dataset)
    if record.labelled_rows == 0:
        raise InputError(
            code="missing_labels",
            cause=f"The dataset {dataset!r} has no labels.",
            remedy="Upload one with `labels`, or ask for this one's `ood-estimate`.",
        )
    return record, datasets.open_dataset(store, model, dataset).known()


def _context(dataset: DatasetRecord, *scored: VersionRecord) -> dict[str, Any]:
    seen = {
        version.version
        for version in scored
        if dataset.checksum in (version.dataset_checksum, version.train_checksum)
    }
    warnings = [
        f"Version {number} was fitted on this dataset, so these figures flatter it. "
        "Its `metrics` are out of fold."
        for number in sorted(seen)
    ]
    if unlabelled := dataset.rows - dataset.labelled_rows:
        warnings.append(f"Rows without a label are left out: {unlabelled} of {dataset.rows}.")
    return {"dataset": dataset.name, "in_sample": bool(seen), "warnings": warnings}


def _fields(found: Report | Comparison) -> dict[str, Any]:
    return {field.name: getattr(found, field.name) for field in fields(found)}
