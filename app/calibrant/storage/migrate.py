"""Bring a database up to this release, once, however many processes start together."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from filelock import FileLock

from calibrant.settings import Settings
from calibrant.storage.database import database_errors
from calibrant.storage.store import Store
from calibrant.storage.tables.base import all_tables

LOCK_ID = int.from_bytes(b"calibrnt")


def open_store(settings: Settings) -> Store:
    """A store whose tables are ready."""
    store = Store(settings)
    migrate(store)
    return store


def migrate(store: Store) -> None:
    from dbos import DBOS

    with database_errors(), _alone(store):
        with store.writer.begin() as connection:
            all_tables().create_all(connection)
        DBOS.migrate(store.engine.url.render_as_string(hide_password=False))


@contextmanager
def _alone(store: Store) -> Iterator[None]:
    if store.engine.dialect.name == "sqlite":
        with FileLock(Path(f"{store.engine.url.database}.lock")):
            yield
        return
    with store.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        # Polled: DBOS builds indexes concurrently, which waits for every blocked statement.
        while not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(LOCK_ID))):
            time.sleep(0.05)
        try:
            yield
        finally:
            connection.execute(sa.select(sa.func.pg_advisory_unlock(LOCK_ID)))
