"""The migrations make exactly the tables that the code describes."""

from unittest.mock import Mock

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from calibrant import processes
from calibrant.errors import ConflictError, NotFoundError, UnavailableError
from calibrant.settings import Settings
from calibrant.storage.migrate import ALEMBIC_OPTIONS, migrate, open_existing, open_store
from calibrant.storage.tables import all_tables


def test_the_migrations_match_the_tables(store):
    with store.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts=ALEMBIC_OPTIONS)
        assert compare_metadata(context, all_tables()) == []


def test_a_later_releases_database_is_left_alone(store):
    with store.writing() as db:
        db.execute(sa.text("UPDATE calibrant_schema SET version_num = '9999'"))
    with pytest.raises(ConflictError, match="later release"):
        migrate(store)


def test_a_mistyped_folder_is_not_taken_for_an_empty_service(tmp_path):
    with pytest.raises(NotFoundError):
        open_existing(Settings(data_dir=tmp_path / "typo"))
    assert not (tmp_path / "typo").exists()


def test_a_damaged_sqlite_file_is_reported_with_its_cause(tmp_path):
    (tmp_path / "calibrant.db").write_bytes(b"rot" * 99)
    with pytest.raises(UnavailableError, match="file is not a database"):
        open_store(Settings(data_dir=tmp_path))


def test_a_worker_waits_for_its_servers_sqlite_file_and_never_makes_it(tmp_path, monkeypatch):
    settings = Settings(data_dir=tmp_path / "data")
    monkeypatch.setattr(processes, "configure_logging", Mock())
    monkeypatch.setattr(processes, "open_store", Mock(side_effect=InterruptedError))
    monkeypatch.setattr(processes, "time", clock := Mock())
    with pytest.raises(NotFoundError, match="no Calibrant service"):
        processes.work(settings)
    assert not settings.data_dir.exists()

    clock.sleep.side_effect = lambda _: open_store(settings).close()
    with pytest.raises(InterruptedError):  # It went on to open the database.
        processes.work(settings)
