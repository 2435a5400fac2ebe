"""Bring a database up to this release, once, however many processes start together."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock

import calibrant
from calibrant.errors import ConflictError, NotFoundError, UnavailableError
from calibrant.settings import Settings
from calibrant.storage.database import database_errors, database_url, reason
from calibrant.storage.store import Store
from calibrant.storage.tables.base import Moment, all_tables
from calibrant.storage.tables.installation import Installation

LOCK_ID = int.from_bytes(b"calibrnt")

_PACKAGE = Path(calibrant.__file__).parent
SCRIPTS = next(p for p in (_PACKAGE / "migrations", _PACKAGE.parents[1] / "alembic") if p.is_dir())
"""Inside the package when installed from a wheel; otherwise at the top of the checkout."""


def _is_ours(name: str | None, kind: str, parents: object) -> bool:
    """On SQLite, DBOS's tables lie beside ours."""
    return kind != "table" or name in all_tables().tables


def _render(kind: str, item: object, context: object) -> str | bool:
    """A migration must not import code that may change after it."""
    return "sa.DateTime(timezone=True)" if isinstance(item, Moment) else False


ALEMBIC_OPTIONS: dict[str, Any] = {
    "version_table": "calibrant_schema",
    "include_name": _is_ours,
    "render_item": _render,
}


def open_store(settings: Settings) -> Store:
    """A store whose tables are ready."""
    store = Store(settings)
    try:
        migrate(store)
    except UnavailableError as error:
        remedy = "Check CALIBRANT_DATABASE_URL, and that the database is up."
        raise UnavailableError(
            error.code, f"{error.cause[:-1]} ({reason(error)}).", remedy
        ) from error
    return store


def open_existing(settings: Settings) -> Store:
    """A store that this release has already migrated. Nothing is created or changed."""
    url = database_url(settings)
    if url.get_backend_name() != "sqlite" or Path(url.database or "").exists():
        store = Store(settings)
        with database_errors(), store.engine.connect() as connection:
            if is_current(connection):
                return store
    raise NotFoundError(
        code="no_database",
        cause=f"There is no database of this release at {url.database}.",
        remedy="Check --data-dir or CALIBRANT_DATABASE_URL, or run `calibrant migrate` first.",
    )


def migrate(store: Store) -> None:
    from dbos import DBOS

    with database_errors(), _alone(store):
        with store.writer.begin() as connection:
            if not is_current(connection):
                config = Config(attributes={"connection": connection})
                config.set_main_option("script_location", str(SCRIPTS).replace("%", "%%"))
                command.upgrade(config, "head")
            if connection.scalar(sa.select(Installation.tag)) is None:
                connection.execute(sa.insert(Installation))
        DBOS.migrate(store.engine.url.render_as_string(hide_password=False))


def is_current(connection: sa.Connection) -> bool:
    """Whether the tables are this release's. A later release's are refused."""
    found = MigrationContext.configure(connection, opts=ALEMBIC_OPTIONS).get_current_revision()
    known = [script.revision for script in ScriptDirectory(SCRIPTS).walk_revisions()]
    if found is not None and found not in known:
        raise ConflictError(
            code="newer_database",
            cause=f"The database is at schema {found}, which is from a later release.",
            remedy="Upgrade Calibrant, or restore a backup made by this release.",
        )
    return found == known[0]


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
