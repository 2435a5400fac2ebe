"""A model's traffic over time."""

import time
from collections import defaultdict
from dataclasses import dataclass, fields
from datetime import UTC, datetime

import numpy as np
from pydantic import BaseModel, Field

from calibrant.core.metrics.intervals import Interval
from calibrant.core.shift.late_labels import LabelSample, Realised
from calibrant.errors import InputError, NotFoundError
from calibrant.limits import MIB
from calibrant.services import datasets, models
from calibrant.services.shift.references import StoredReference
from calibrant.services.traffic import estimates, labels, windows
from calibrant.services.traffic.estimates import State, Unsaved, WindowEstimate
from calibrant.services.traffic.labels import Evidence
from calibrant.services.traffic.sampling import Kept, Totals, is_reused
from calibrant.services.traffic.windows import DAY, Span, StoredWindow
from calibrant.storage.store import Store


class WindowRecord(WindowEstimate):
    """Estimates are null without a reference, with too few rows, or when `withheld` says why."""

    start: datetime
    end: datetime
    version: int
    rows: int
    sampled_rows: int
    mean_confidence: float
    predicted_mix: list[float] = Field(description="The share of all rows given each class or tag.")
    states: list[State] = Field(description="What needs attention; empty when all is well.")
    labelled_rows: int = Field(description="How many kept rows have a late label.")
    reused_ids: int = Field(description="How many ids were also served for other rows.")
    label_sample: LabelSample | None = Field(description="Whether those rows are like the others.")
    realised_withheld: str | None = Field(description="Why the labels give no accuracy.")
    realised_accuracy: Interval | None = Field(description="Of all rows, with a 95% interval.")
    realised_precision: Interval | None
    realised_recall: Interval | None
    realised_cost: Interval | None


@dataclass(frozen=True, slots=True, kw_only=True)
class VersionRealised(Realised):
    """What late labels say of one version, over all of its windows that are shown."""

    version: int
    reused_ids: int


class Timeline(BaseModel):
    enabled: bool
    retention_days: float
    label_days: float = Field(description="How long a row that has an id waits for its label.")
    window_seconds: int
    stored_bytes: int = Field(description="The size of the model's kept rows and labels.")
    classes: list[str]
    windows: list[WindowRecord] = Field(description="The oldest first; one for each version.")
    realised: list[VersionRealised]
    warnings: list[str]


def get(
    store: Store,
    name: str,
    span: Span,
    reference: str | None = None,
    limit: int = 48,
    unsaved: Unsaved | None = None,
) -> Timeline:
    """The newest `limit` windows of the span. It writes nothing: new estimates go in `unsaved`."""
    model, settings, spec = models.get(store, name), store.settings, models.load_spec(store, name)
    if reference is not None:
        datasets.get(store, name, reference)
    costs, unsaved = estimates.costs_checksum(store, model), {} if unsaved is None else unsaved
    label_days = max(settings.traffic_label_days, settings.traffic_retention_days)
    references: dict[int, StoredReference | None] = {}
    targets: dict[int, str | None] = {}
    records, warnings, pooled = [], [], defaultdict[int, Evidence](Evidence)

    def estimate(stored: StoredWindow) -> WindowEstimate:
        number = stored.row.version
        try:
            if number not in references:
                references[number] = None
                if reference is not None or model.task == "multiclass":
                    references[number] = StoredReference.find(store, name, number, reference)
            if found := references[number]:
                warnings.extend(found.warnings)
                return estimates.of_window(found, stored, costs, unsaved)
        except (InputError, NotFoundError) as error:
            lacks = "windows with no estimate" if references[number] else "no estimates"
            warnings.append(f"Version {number} has {lacks}. {error}")
        return estimates.without_reference(stored) or WindowEstimate()

    def realised_of(number: int, evidence: Evidence) -> Realised:
        priced = estimates.spec_for(store, model, number, spec) if evidence.labels else spec
        return evidence.metrics(priced, targets[number])

    for stored in windows.read(store, span.of(store, model), limit):
        found, evidence, number = estimate(stored), Evidence.of(stored), stored.row.version
        targets[number] = targets.get(number) or found.target_class
        realised = realised_of(number, evidence)
        records.append(_describe(stored, len(model.classes), found, realised))
        if stored.labels:
            pooled[number] += evidence
        if stored.row.kept > Kept.WITH_IDS and stored.row.closes > time.time() - label_days * DAY:
            warnings.append(
                "Rows were dropped early, to keep all traffic under CALIBRANT_TRAFFIC_TOTAL_MB."
            )

    by_version = []
    for number, evidence in sorted(pooled.items()):
        realised = realised_of(number, evidence)
        values = {each.name: getattr(realised, each.name) for each in fields(realised)}
        reused = sum(each.reused_ids for each in records if each.version == number)
        by_version.append(VersionRealised(**values, version=number, reused_ids=reused))
        if realised.withheld:
            warnings.append(f"Version {number} has no realised accuracy. {realised.withheld}")
        elif realised.label_sample == "weighted":
            warnings.append(
                f"The late labels of version {number} are not a fair sample, so they are weighted."
            )
    with store.reading() as db:
        size, total = windows.stored_bytes(db, model.id), windows.stored_bytes(db)
    if total > settings.traffic_total_mb * MIB:
        warnings.append("Traffic is over CALIBRANT_TRAFFIC_TOTAL_MB. Only labelled rows are safe.")
    warnings += labels.reuse_warnings(sum(each.reused_ids for each in records))
    return Timeline(
        enabled=settings.traffic_retention_days > 0,
        retention_days=settings.traffic_retention_days,
        label_days=label_days,
        window_seconds=settings.traffic_window_seconds,
        stored_bytes=size,
        classes=model.classes,
        windows=records[::-1],
        realised=by_version,
        warnings=list(dict.fromkeys(warnings)),
    )


def _describe(
    stored: StoredWindow, classes: int, estimate: WindowEstimate, realised: Realised
) -> WindowRecord:
    row, totals = stored.row, stored.totals + Totals(decisions=np.zeros(classes, np.int64))
    whole = [rows for rows in stored.parts if rows.outputs.arrays]
    return WindowRecord(
        **dict(estimate) | {"target_class": estimate.target_class or realised.target_class},
        start=datetime.fromtimestamp(row.opens, UTC),
        end=datetime.fromtimestamp(row.closes, UTC),
        version=row.version,
        rows=row.served,
        sampled_rows=sum(np.count_nonzero(rows.draws < totals.uniform) for rows in whole),
        mean_confidence=row.confidence_sum / row.served,
        predicted_mix=(totals.decisions[:classes] / row.served).tolist(),
        states=estimate.alert_states(),
        labelled_rows=realised.labelled_rows,
        reused_ids=_reused_ids(stored),
        label_sample=realised.label_sample,
        realised_withheld=realised.withheld,
        realised_accuracy=realised.accuracy,
        realised_precision=realised.precision,
        realised_recall=realised.recall,
        realised_cost=realised.cost,
    )


def _reused_ids(stored: StoredWindow) -> int:
    """Those that are reused within the window, and those that a late label found elsewhere."""
    if not (parts := [rows for rows in stored.parts if rows.keys.any()]):
        return 0
    keys, fingerprints = (
        np.concatenate([getattr(p, n) for p in parts]) for n in ("keys", "fingerprints")
    )
    found = np.concatenate([stored.labels_of(rows)[1] for rows in parts])
    return len(np.unique(keys[found | is_reused(keys, fingerprints)]))
