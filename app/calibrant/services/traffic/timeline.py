"""A model's traffic over time."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from calibrant.core.metrics.intervals import Interval, wilson
from calibrant.errors import InputError, NotFoundError
from calibrant.services import audit, datasets, models
from calibrant.services.shift.references import StoredReference
from calibrant.services.traffic import estimates, ledger, monitor
from calibrant.services.traffic.estimates import WindowEstimate
from calibrant.services.traffic.tally import added, cutoff
from calibrant.storage.store import Store
from calibrant.storage.tables import Model, TrafficLabel, TrafficRow, TrafficWindow


@dataclass(frozen=True, slots=True)
class Span:
    """Some of a model's windows. A time without a zone is in UTC."""

    version: int | None = None
    since: datetime | None = None
    until: datetime | None = None

    def of(self, store: Store, model: Model) -> sa.ColumnElement[bool]:
        """A condition on `TrafficWindow`. What has expired is hidden even before it is deleted."""
        terms = [TrafficWindow.model_id == model.id]
        if days := store.settings.traffic_retention_days:
            terms.append(TrafficWindow.closes >= time.time() - days * 86400)
        if self.version is not None:
            terms.append(TrafficWindow.version == min(self.version, model.last_version + 1))
        if self.since is not None:
            terms.append(TrafficWindow.closes > _seconds(self.since))
        if self.until is not None:
            terms.append(TrafficWindow.opens < _seconds(self.until))
        return sa.and_(*terms)


class WindowRecord(WindowEstimate):
    """`accuracy`, `class_prior` and `drift` are null without a reference or with too few rows."""

    start: datetime
    end: datetime
    version: int
    rows: int
    sampled_rows: int
    mean_confidence: float
    predicted_mix: list[float] = Field(description="The share of all rows given to each class.")
    labelled_rows: int = Field(description="How many sampled rows have a late label.")
    realised_accuracy: Interval | None = Field(description="On those rows, with a 95% interval.")


class Timeline(BaseModel):
    enabled: bool
    retention_days: float
    window_seconds: int
    classes: list[str]
    windows: list[WindowRecord] = Field(description="The oldest first; one for each version.")
    warnings: list[str]


def get(store: Store, name: str, span: Span, reference: str | None, limit: int) -> Timeline:
    """The newest `limit` windows of the span."""
    model, settings = models.get(store, name), store.settings
    if reference is not None:
        datasets.get(store, name, reference)
    monitor.flush(store)
    query = sa.select(TrafficWindow).where(span.of(store, model)).limit(limit)
    newest_first = query.order_by(TrafficWindow.opens.desc(), TrafficWindow.version.desc())
    with store.reading() as db:
        windows = db.scalars(newest_first).all()[::-1]
        counts = [_counts(db, window) for window in windows]

    found, warnings = {}, []
    for number in sorted({window.version for window in windows}):
        try:
            stored = StoredReference.find(store, name, number, reference)
        except (InputError, NotFoundError) as error:
            warnings.append(f"Version {number} has no estimates. {error}")
            continue
        warnings += stored.warnings
        for window in (each for each in windows if each.version == number):
            try:
                found[window] = estimates.of_window(stored, window)
            except (InputError, NotFoundError) as error:
                warnings.append(f"Version {number} has windows with no estimate. {error}")
    return Timeline(
        enabled=settings.traffic_retention_days > 0,
        retention_days=settings.traffic_retention_days,
        window_seconds=settings.traffic_window_seconds,
        classes=model.classes,
        windows=[
            _describe(window, len(model.classes), found.get(window, WindowEstimate()), *count)
            for window, count in zip(windows, counts, strict=True)
        ],
        warnings=list(dict.fromkeys(warnings)),
    )


def clear(store: Store, name: str) -> None:
    """Other processes drop what they hold when they find the audit entry."""
    model = models.get(store, name)
    ledger.delete_windows(store, TrafficWindow.model_id == model.id)
    with models.editing(store, model) as (db, _):
        for table in (TrafficWindow, TrafficLabel):  # Any window here was written just now.
            db.execute(sa.delete(table).filter_by(model_id=model.id))
        audit.record(db, ledger.CLEARED, name)
    if watching := monitor.monitor_for(store):
        watching.forget(model.id)


def _counts(db: Session, window: TrafficWindow) -> tuple[int, int, int]:
    """How many of a window's rows are in its sample, have a label, and were right."""
    query = (
        sa.select(
            sa.func.count().filter(TrafficRow.draw < cutoff(window.load)),
            sa.func.count(TrafficLabel.label),
            sa.func.count().filter(TrafficLabel.label == TrafficRow.decided),
        )
        .select_from(TrafficRow)
        .outerjoin(TrafficLabel, ledger.LABEL_OF_ROW)
        .where(ledger.rows_of(window))
    )
    sampled, labelled, right = db.execute(query).one()
    return sampled, labelled, right


def _describe(
    window: TrafficWindow,
    classes: int,
    estimate: WindowEstimate,
    sampled: int,
    labelled: int,
    right: int,
) -> WindowRecord:
    decisions = added(np.frombuffer(window.decisions, "<i8"), np.zeros(classes, np.int64))
    low, high = wilson(np.array(right), np.array(labelled))
    return WindowRecord(
        **dict(estimate),
        start=datetime.fromtimestamp(window.opens, UTC),
        end=datetime.fromtimestamp(window.closes, UTC),
        version=window.version,
        rows=window.served,
        sampled_rows=sampled,
        mean_confidence=window.confidence_sum / window.served,
        predicted_mix=(decisions[:classes] / window.served).tolist(),
        labelled_rows=labelled,
        realised_accuracy=Interval(right / labelled, float(low), float(high)) if labelled else None,
    )


def _seconds(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
