"""Adding tallies to the database, where every process's meet, and removing what has expired."""

import time
from datetime import UTC, datetime
from typing import Any

import numpy as np
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from calibrant.services.traffic.tally import Tally, Window, added, cutoff
from calibrant.storage.store import Store
from calibrant.storage.tables import AuditEntry, Model, TrafficLabel, TrafficRow, TrafficWindow

LABEL_PATIENCE_SECONDS = 600
"""How long a label waits for its row, which another process may have yet to write."""

CLEARED = "traffic.delete"
"""The audit trail's action for deleting a model's traffic."""

LABEL_OF_ROW = (TrafficLabel.model_id == TrafficRow.model_id) & (
    TrafficLabel.row_id == TrafficRow.row_id
)


def rows_of(window: Window | TrafficWindow) -> sa.ColumnElement[bool]:
    return sa.and_(
        TrafficRow.model_id == window.model_id,
        TrafficRow.version == window.version,
        TrafficRow.opens == window.opens,
    )


def upsert(db: Session, table: Any) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that can say what to do on a conflict."""
    is_sqlite = db.get_bind().dialect.name == "sqlite"
    return sqlite.insert(table.__table__) if is_sqlite else postgresql.insert(table.__table__)


def holds(db: Session, model_id: str) -> bool:
    """Whether the model still exists. If so, it cannot be deleted during this transaction."""
    query = sa.select(Model.id).where(Model.id == model_id)
    return db.scalar(query.with_for_update(read=True, key_share=True)) is not None


def write(store: Store, window: Window, tally: Tally) -> float:
    """Add a tally to its window, thin the sample to its bound, and give the window's load."""
    tally.fold()
    key = window._asdict()
    closes = window.opens + store.settings.traffic_window_seconds
    empty = {"closes": closes, "served": 0, "confidence_sum": 0.0, "decisions": b"", "load": 0.0}
    with store.writing() as db:
        if not holds(db, window.model_id) or _cleared_since(db, window.model_id, tally.began):
            return 0.0
        # The update does nothing but lock a row that is there already.
        opening = upsert(db, TrafficWindow).values(key | empty)
        db.execute(opening.on_conflict_do_update(index_elements=key, set_={"closes": closes}))
        totals = db.get_one(TrafficWindow, key)
        totals.served += tally.served
        totals.confidence_sum += tally.confidence_sum
        totals.decisions = added(np.frombuffer(totals.decisions, "<i8"), tally.decisions).tobytes()
        totals.load += tally.load

        limit = cutoff(totals.load)
        surplus = rows_of(window) & (TrafficRow.draw >= limit) & ~sa.exists().where(LABEL_OF_ROW)
        db.connection().execute(sa.delete(TrafficRow).where(surplus))
        if kept := [key | row._asdict() for row in tally.rows if row.draw < limit]:
            db.execute(upsert(db, TrafficRow).on_conflict_do_nothing(), kept)
        return totals.load


def expire(store: Store) -> None:
    """Delete windows past their retention, a transaction each, and labels that have no row."""
    now = time.time()
    old = TrafficWindow.closes < now - store.settings.traffic_retention_days * 86400
    delete_windows(store, old)
    orphaned = (TrafficLabel.posted < now - LABEL_PATIENCE_SECONDS) & ~sa.exists().where(
        LABEL_OF_ROW
    )
    with store.writing() as db:
        db.connection().execute(sa.delete(TrafficLabel).where(orphaned))


def delete_windows(store: Store, which: sa.ColumnElement[bool]) -> None:
    key = (TrafficWindow.model_id, TrafficWindow.version, TrafficWindow.opens)
    with store.reading() as db:
        doomed = db.execute(sa.select(*key).where(which)).all()
    for window in doomed:
        with store.writing() as db:
            db.connection().execute(
                sa.delete(TrafficWindow).where(sa.tuple_(*key) == tuple(window))
            )


def _cleared_since(db: Session, model_id: str, seconds: float) -> bool:
    entries = sa.select(AuditEntry.id).join(Model, Model.name == AuditEntry.model)
    later = AuditEntry.at > datetime.fromtimestamp(seconds, UTC)
    query = entries.where(Model.id == model_id, AuditEntry.action == CLEARED, later)
    return db.scalar(query.limit(1)) is not None
