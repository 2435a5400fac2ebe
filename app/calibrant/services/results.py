"""All that the HTML report draws: what the dashboard asks the API for, piece by piece."""

from dataclasses import dataclass
from datetime import UTC, datetime

from calibrant.core.methods.longtail.angles import Angles
from calibrant.services import datasets, registry, reports, versions
from calibrant.services.datasets import DatasetRecord
from calibrant.services.paging import Paging
from calibrant.services.reports import DatasetComparison, DatasetReport
from calibrant.services.versions import VersionRecord
from calibrant.storage.store import Store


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


def gather(store: Store, model: str, dataset: str, number: int | None, baseline: int) -> Results:
    version, record = versions.get(store, model, number), registry.describe(store, model)
    has_angles = record.counts is not None and record.class_count > 2
    return Results(
        model=model,
        made_at=datetime.now(UTC),
        dataset=datasets.get(store, model, dataset),
        version=version,
        baseline=versions.get(store, model, baseline),
        comparison=reports.of_two_versions(store, model, dataset, version.version, baseline),
        after=reports.of_version(store, model, dataset, version.version, unseen_by=[baseline]),
        before=reports.of_version(store, model, dataset, baseline, unseen_by=[version.version]),
        angles=reports.compare_angles(store, model, {}) if has_angles else None,
        tuned=version if version.curve else _newest_tuned(store, model),
    )


def _newest_tuned(store: Store, model: str) -> VersionRecord | None:
    listed = versions.listing(store, model, Paging(limit=1000)).items
    number = next((each.version for each in listed if "gamma" in each.params), None)
    return None if number is None else versions.get(store, model, number)
