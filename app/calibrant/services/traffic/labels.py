"""Labels that arrive after their rows were served, and datasets made of those rows."""

import time
from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, Field

from calibrant.core.outputs import UNLABELLED
from calibrant.errors import ConflictError, InputError
from calibrant.formats.datasets.labels import LabelsAre, RawLabels, resolve_labels
from calibrant.limits import MIB
from calibrant.services import datasets, models
from calibrant.services.datasets import DatasetRecord
from calibrant.services.models import check_name
from calibrant.services.traffic import ledger, monitor
from calibrant.services.traffic.samples import as_outputs
from calibrant.services.traffic.timeline import Span
from calibrant.storage.store import Store
from calibrant.storage.tables import TrafficLabel, TrafficRow, TrafficWindow

MOST_DATASET_BYTES = 256 * MIB
_IDS_A_QUERY = 5000


class Received(BaseModel):
    received: int = Field(description="How many different ids were sent.")
    matched: int = Field(description="How many of those are of rows that are in a sample.")


def post(
    store: Store,
    name: str,
    ids: Sequence[str | int],
    labels: Sequence[str | int | None],
    labels_are: LabelsAre | None = None,
) -> Received:
    """A later label for an id replaces an earlier one, and null withdraws it."""
    model = models.get(store, name)
    if store.settings.traffic_retention_days == 0:
        raise ConflictError(
            code="monitoring_off",
            cause="This server keeps no traffic, so there are no rows to label.",
            remedy="Set CALIBRANT_TRAFFIC_RETENTION_DAYS above 0.",
        )
    if len(ids) != len(labels):
        cause = f"There are {len(ids):,} ids and {len(labels):,} labels."
        raise InputError("length_mismatch", cause, "Send one label for each id.")
    columns = resolve_labels(RawLabels(labels), model.classes, labels_are).tolist()
    latest = dict(sorted(dict(zip(map(str, ids), columns, strict=True)).items()))
    names, now, matched = list(latest), time.time(), 0

    monitor.flush(store)
    with store.writing() as db:
        if not ledger.holds(db, model.id):
            return Received(received=len(latest), matched=0)
        insert = ledger.upsert(db, TrafficLabel)
        newer = {"label": insert.excluded.label, "posted": now}
        db.execute(
            insert.on_conflict_do_update(index_elements=["model_id", "row_id"], set_=newer),
            [
                {"model_id": model.id, "row_id": i, "label": y, "posted": now}
                for i, y in latest.items()
            ],
        )
        if UNLABELLED in columns:
            db.execute(sa.delete(TrafficLabel).filter_by(model_id=model.id, label=UNLABELLED))
        count = sa.select(sa.func.count(TrafficRow.row_id.distinct())).filter_by(model_id=model.id)
        for start in range(0, len(names), _IDS_A_QUERY):
            some = TrafficRow.row_id.in_(names[start : start + _IDS_A_QUERY])
            matched += db.execute(count.where(some)).scalar_one()
    return Received(received=len(latest), matched=matched)


def make_dataset(
    store: Store, name: str, dataset: str, span: Span, labelled_only: bool = True
) -> DatasetRecord:
    """From the newest rows that fit in memory. An id that was served twice is taken once."""
    model = models.get(store, name)
    check_name("dataset", dataset)
    monitor.flush(store)
    rows: list[tuple[str, bytes]] = []
    labels, seen, size = [], set(), 0
    windows = sa.select(TrafficWindow).where(span.of(store, model))
    query = (
        sa.select(TrafficRow.kind, TrafficRow.payload, TrafficRow.row_id, TrafficLabel.label)
        .join(TrafficLabel, ledger.LABEL_OF_ROW, isouter=not labelled_only)
        .order_by(TrafficRow.draw)
    )
    with store.reading() as db:
        for window in db.scalars(windows.order_by(TrafficWindow.opens.desc())).all():
            if size >= MOST_DATASET_BYTES:
                break
            for kind, payload, row_id, label in db.execute(query.where(ledger.rows_of(window))):
                if row_id is None or row_id not in seen:
                    seen.add(row_id)
                    rows.append((kind, payload))
                    labels.append(UNLABELLED if label is None else label)
                    size += len(payload) + 200  # What Python spends on a row.
    if not rows:
        raise InputError(
            code="no_traffic",
            cause=f"No {'labelled ' * labelled_only}rows of {name!r} are kept for that span.",
            remedy="Predict with `ids`, then post their labels; or widen the span.",
        )
    outputs, kept = as_outputs(rows, len(model.classes))
    return datasets.add(store, name, dataset, outputs, np.array(labels)[kept])
