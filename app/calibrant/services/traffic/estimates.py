"""The estimate for a window of traffic, made from its sample and kept until more rows arrive."""

import time
from contextlib import suppress

import sqlalchemy as sa
from pydantic import BaseModel

from calibrant.core.metrics.intervals import Interval
from calibrant.core.shift.drift import Drift
from calibrant.errors import InputError, NotFoundError
from calibrant.services.shift.references import StoredReference
from calibrant.services.traffic.ledger import rows_of
from calibrant.services.traffic.samples import as_outputs
from calibrant.services.traffic.tally import Window, cutoff
from calibrant.storage.store import Store
from calibrant.storage.tables import Model, TrafficRow, TrafficWindow

FEWEST_ROWS = 20


class WindowEstimate(BaseModel):
    accuracy: Interval | None = None
    class_prior: list[float] | None = None
    drift: Drift | None = None


def of_window(stored: StoredReference, window: TrafficWindow) -> WindowEstimate:
    stamp = f"{stored.key}/{window.served}"
    if window.estimate and window.estimate["stamp"] == stamp:
        return WindowEstimate.model_validate(window.estimate)
    found = _estimate(stored, window)
    changes: dict[str, object] = {"estimate": found.model_dump() | {"stamp": stamp}}
    if found.accuracy and stored.dataset.name == stored.version.dataset:
        changes["accuracy"] = found.accuracy.estimate
    key = {name: getattr(window, name) for name in Window._fields}
    with stored.store.writing() as db:
        db.execute(sa.update(TrafficWindow).filter_by(**key).values(changes))
    return found


def refresh(store: Store, window: Window) -> None:
    """Estimate unasked, for metrics. Versions that have no reference are passed over."""
    with store.reading() as db:
        model, totals = db.get(Model, window.model_id), db.get(TrafficWindow, window._asdict())
    if model is not None and totals is not None:
        with suppress(InputError, NotFoundError):
            of_window(StoredReference.find(store, model.name, window.version, None), totals)


def latest_estimates(store: Store) -> list[tuple[str, int, float]]:
    """The model, version and estimated accuracy of whatever has served in the last two windows."""
    query = (
        sa.select(Model.name, TrafficWindow.version, TrafficWindow.accuracy)
        .join(Model)
        .where(TrafficWindow.closes > time.time() - store.settings.traffic_window_seconds)
        .order_by(TrafficWindow.opens)
    )
    with store.reading() as db:
        rows = db.execute(query).all()
    newest = {(name, number): value for name, number, value in rows if value is not None}
    return [(*key, accuracy) for key, accuracy in newest.items()]


def _estimate(stored: StoredReference, window: TrafficWindow) -> WindowEstimate:
    fair = rows_of(window) & (TrafficRow.draw < cutoff(window.load))
    query = sa.select(TrafficRow.kind, TrafficRow.payload).where(fair).order_by(TrafficRow.draw)
    with stored.store.reading() as db:
        rows = db.execute(query).all()
    if len(rows) < FEWEST_ROWS:
        return WindowEstimate()
    outputs, _ = as_outputs(rows, len(stored.model.classes))
    found = stored.estimate(outputs)
    return WindowEstimate(accuracy=found.accuracy, class_prior=found.class_prior, drift=found.drift)
