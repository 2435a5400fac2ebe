"""The migrations make exactly the tables that the code describes."""

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from calibrant.errors import ConflictError, NotFoundError
from calibrant.settings import Settings
from calibrant.storage.migrate import ALEMBIC_OPTIONS, migrate, open_existing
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
