"""Move the rows and labels that 0.1.0 kept in the database into files.

A migration cannot do this, because restoring a backup migrates it and must leave its files alone.
Each step can be repeated, so a crash loses nothing and several processes may run it at once.
"""

import logging
from collections import defaultdict
from contextlib import closing

import numpy as np
import sqlalchemy as sa

from calibrant.core.arrays import Vector, pick, softmax
from calibrant.core.outputs import Outputs
from calibrant.services.traffic import windows
from calibrant.services.traffic.sampling import SampledRows
from calibrant.services.traffic.windows import Labels, Window
from calibrant.storage.database import database_errors
from calibrant.storage.store import Store
from calibrant.storage.tables import Model, OldTrafficLabel, OldTrafficRow

log = logging.getLogger(__name__)

_ROW, _LABEL = OldTrafficRow, OldTrafficLabel


def move_old_traffic(store: Store) -> None:
    """Empty 0.1.0's two tables, a window at a time, and give their space back."""
    with store.reading() as db:
        old = db.execute(sa.select(_ROW.model_id, _ROW.version, _ROW.opens).distinct()).all()
        if not old and db.scalar(sa.select(_LABEL.row_id).limit(1)) is None:
            return
    log.info("Moving %d windows of traffic from the database into files", len(old))
    for key in old:
        while not _move(store, Window(*key)):
            pass
    with store.writing() as db:
        db.execute(sa.delete(_LABEL))
        if not store.database_file:
            db.execute(sa.text("TRUNCATE traffic_rows, traffic_labels"))
    if store.database_file:
        with database_errors(), closing(store.engine.raw_connection()) as connection:
            for statement in ("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)"):
                connection.cursor().execute(statement)


def _move(store: Store, window: Window) -> bool:
    of_row = (_LABEL.model_id == _ROW.model_id) & (_LABEL.row_id == _ROW.row_id)
    columns = _ROW.kind, _ROW.payload, _ROW.draw, _ROW.decided, _ROW.row_id
    query = sa.select(*columns, _LABEL.label, _LABEL.posted).outerjoin(_LABEL, of_row)
    stored = windows.read_one(store, window)
    with store.reading() as db:
        rows = db.execute(query.where(window.rows_in(_ROW)).order_by(_ROW.draw)).all()
        model = db.get(Model, window.model_id)
    if stored is None or model is None or not rows:
        return True
    if labelled := [(r.draw, r.label, r.posted) for r in rows if r.label is not None]:
        draws, labels, posted = map(np.array, zip(*labelled, strict=True))
        known = Labels(draws, labels.astype("<i4"), posted, np.zeros(len(draws), bool))
        if stored.labels is None and not windows.save_labels(store, stored, known):
            return False

    # Labelled rows escaped later thinning, and their highest draw shows the chance that they had.
    uniform = stored.totals.uniform
    when_labelled = max([uniform, *(draw for draw, *_ in labelled)])
    groups, parts = defaultdict(list), []
    for row in rows:
        groups[row.kind, len(row.payload)].append(row)
    for (kind, _), group in groups.items():
        _, payloads, drawn, decisions, ids, given, _ = zip(*group, strict=True)
        draws, decided = np.array(drawn), np.array(decisions)
        table = np.frombuffer(b"".join(payloads), "<f4").reshape(len(group), -1)
        width = table.shape[1] if kind == "features" else len(model.classes)
        beside = {"features": table[:, width:]} if table.shape[1] > width else {}
        outputs = Outputs.of({kind: table[:, :width], **beside})
        chances = [uniform if label is None else when_labelled for label in given]
        inclusion = np.maximum(chances, np.nextafter(draws, 1))
        confidences = _raw_confidences(outputs, decided)
        parts.append(SampledRows.of(draws, inclusion, decided, confidences, ids, outputs))
    windows.add_rows(store, window, parts, sa.delete(_ROW).where(window.rows_in(_ROW)))
    return True


def _raw_confidences(outputs: Outputs, decided: Vector) -> Vector:
    """0.1.0 kept no row's confidence. The classifier's own puts rows in much the same order."""
    if outputs.kind == "features":
        return np.ones(len(outputs))
    values = outputs.arrays[outputs.kind]
    probabilities = softmax(values) if outputs.kind == "logits" else values
    return np.asarray(pick(probabilities, decided.clip(max=values.shape[1] - 1)))
