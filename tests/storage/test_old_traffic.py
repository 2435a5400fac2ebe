"""Traffic that 0.1.0 kept in its database is moved into files, whole.

0.1.0 wrote `traffic-0.1.0.db.xz` with a sample of 100 rows. Its first window served 1,000 rows,
40 of which were labelled before it was thinned. Its second served 20, of three kinds.
"""

import lzma
from pathlib import Path

import pytest
import sqlalchemy as sa

from calibrant.services import maintenance
from calibrant.services.traffic import labels, timeline, windows
from calibrant.services.traffic.upgrade import move_old_traffic
from calibrant.services.traffic.windows import Span
from calibrant.storage.tables import OldTrafficLabel, OldTrafficRow


def test_old_rows_and_labels_move_into_files(store, tmp_path):
    store.settings = store.settings.model_copy(update={"traffic_retention_days": 1e5})
    (backup := tmp_path / "backup").mkdir()
    packed = Path(__file__).with_name("traffic-0.1.0.db.xz").read_bytes()
    (backup / "calibrant.db").write_bytes(lzma.decompress(packed))
    maintenance.restore(backup, store)
    with store.reading() as db:
        old = db.scalars(sa.select(OldTrafficRow)).all()
    assert len(old) == 153

    for _ in range(2):
        move_old_traffic(store)
    moved = [
        (
            part.draws[at],
            part.decided[at],
            part.outputs.kind,
            part.ids[at][1:].decode() or None,
            b"".join(array[at].tobytes() for array in part.outputs.arrays.values()),
        )
        for stored in windows.read(store, sa.true())
        for part in stored.parts
        for at in range(len(part))
    ]
    assert sorted(moved) == sorted((r.draw, r.decided, r.kind, r.row_id, r.payload) for r in old)
    first, second = timeline.get(store, "m", Span()).windows
    assert (first.rows, first.sampled_rows, first.labelled_rows) == (1000, 95, 40)
    assert (second.rows, second.sampled_rows, second.labelled_rows) == (20, 20, 0)
    assert first.realised_accuracy.estimate == pytest.approx(0.5)
    assert labels.post(store, "m", ["customer-1003"], ["odd"]).matched == 1
    with store.reading() as db:
        assert db.query(OldTrafficRow).count() == db.query(OldTrafficLabel).count() == 0
    store.engine.dispose()
    assert not any(b"customer-" in f.read_bytes() for f in store.settings.data_dir.glob("*.db*"))
