"""Backups hold one moment, and restore into either database."""

import lzma
from pathlib import Path

import pytest

from calibrant.cli.commands import operate
from calibrant.errors import ConflictError, InputError, NotFoundError
from calibrant.services import audit, jobs, keys, maintenance, models, versions
from calibrant.services.paging import Paging
from calibrant.settings import Settings
from calibrant.storage.migrate import open_store
from tests.support.pets import stock


@pytest.fixture
def empty(tmp_path, new_database):
    return open_store(Settings(data_dir=tmp_path / "restored", database_url=new_database()))


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_restored_store_has_everything_and_carries_on(store, empty, tmp_path):
    stock(store)
    versions.promote(store, "pets", 2)
    keys.create(store, "shop", ["predict"])
    waiting, cancelled = (jobs.submit(store, "pets", "fit", {}).id for _ in range(2))
    jobs.cancel(store, cancelled)
    assert maintenance.backup(store, tmp_path / "backup") == []
    as_made = files(tmp_path / "backup")
    assert maintenance.restore(tmp_path / "backup", empty) == []

    assert files(tmp_path / "backup") == as_made
    assert models.describe(empty, "pets") == models.describe(store, "pets")
    assert keys.callers(empty) == keys.callers(store)
    assert [jobs.get(empty, job).status for job in (waiting, cancelled)] == ["queued", "cancelled"]
    restoring, *trail = audit.trail(empty, Paging()).items
    assert (restoring.action, trail) == ("store.restore", audit.trail(store, Paging()).items)
    assert versions.load_adjuster(empty, "pets", 2).steps[0].shift.tolist() == [0, 1, 0]
    assert maintenance.damaged(empty) == []


def test_nothing_is_overwritten(store, tmp_path):
    stock(store)
    maintenance.backup(store, tmp_path / "backup")
    with pytest.raises(ConflictError, match="already holds"):
        maintenance.backup(store, tmp_path / "backup")
    with pytest.raises(ConflictError, match="has been used"):
        maintenance.restore(tmp_path / "backup", store)


def test_a_refused_restore_changes_nothing(tmp_path):
    old = lzma.decompress(Path(__file__).with_name("traffic-0.1.0.db.xz").read_bytes())
    contents = {
        "backup": old,
        "used": old,
        "blank": b"",
        "cut": old[: len(old) // 2],
        "text": b"a" * 99,
    }
    for name, content in contents.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "calibrant.db").write_bytes(content)
    with pytest.raises(ConflictError, match="has been used"):
        operate.restore(tmp_path / "backup", tmp_path / "used")
    assert (tmp_path / "used/calibrant.db").read_bytes() == old
    for name in ("typo", "blank", "cut", "text"):
        with pytest.raises(InputError, match="that `calibrant backup` made"):
            operate.restore(tmp_path / name, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_deletion_during_a_backup_leaves_it_whole(store, empty, tmp_path, monkeypatch):
    stock(store, "doomed")
    stock(store)
    path = store.blobs.path

    def delete_first(key):
        monkeypatch.undo()
        models.delete(store, "doomed")
        return path(key)

    monkeypatch.setattr(store.blobs, "path", delete_first)
    assert maintenance.backup(store, tmp_path / "backup") == []
    assert maintenance.restore(tmp_path / "backup", empty) == []
    assert len(empty.blobs.backend.listing()) == 4
    with pytest.raises(NotFoundError):
        models.describe(empty, "doomed")


def test_one_damaged_blob_is_reported_and_the_rest_saved(store, tmp_path):
    stock(store)
    damaged, *whole = store.blobs.backend.listing()
    store.blobs.path(damaged).write_bytes(b"rot")
    assert maintenance.backup(store, tmp_path / "backup") == [damaged]
    assert {path.name for path in (tmp_path / "backup/blobs").iterdir()} == set(whole)
