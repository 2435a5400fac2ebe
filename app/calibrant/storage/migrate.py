"""Open a store: migrate its database, once however many processes start, and claim its blobs."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
import xxhash
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock

import calibrant
from calibrant.errors import ConflictError, NotFoundError, UnavailableError
from calibrant.settings import Settings
from calibrant.storage.backends import Folder
from calibrant.storage.database import database_errors, database_file, database_url, reason
from calibrant.storage.store import Store, used_blobs
from calibrant.storage.tables import Installation, Moment, all_tables

LOCK_ID = int.from_bytes(b"calibrnt")

OWNER = ".owner"
"""A folder of the blob store. Its one empty file is named after the database that owns it."""
_BLOB_KEY = re.compile(r"[0-9a-f]{40}-[0-9a-f]{32}")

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


def open_store(settings: Settings, *, take_over: bool = False) -> Store:
    """A store whose tables are ready, and whose blob store is reachable and its own.

    Args:
        settings: Where the database and the blobs are. Either is created if it is not there.
        take_over: Make this database the owner of the blob store, even if another is now.
    """
    store = Store(settings)
    with with_reason():
        migrate(store)
        claim_blobs(store, take_over=take_over)
    return store


def open_existing(settings: Settings, *, upgrade: bool = False) -> Store:
    """The store of a service that is already there. Unless `upgrade` is set, nothing changes."""
    url = database_url(settings)
    if (file := database_file(url)) is None or file.exists():
        store = Store(settings)
        with with_reason():
            with database_errors(), store.engine.connect() as connection:
                found, current = _revision(connection), is_current(connection)
            if found and upgrade:
                migrate(store)
        if current or (found and upgrade):
            return store
        if found:
            raise ConflictError(
                code="older_database",
                cause=f"The database at {url.database} is from an earlier release.",
                remedy="Back it up with that release, then run `calibrant migrate`.",
            )
    raise no_database(url.database)


def no_database(place: object) -> NotFoundError:
    return NotFoundError(
        code="no_database",
        cause=f"There is no Calibrant service at {place}: it has no database.",
        remedy="Give the server's --data-dir or CALIBRANT_DATABASE_URL. "
        "To make a new service there, run `calibrant migrate` first.",
    )


def claim_blobs(store: Store, *, take_over: bool = False) -> None:
    """Refuse a blob store that another database owns: each would delete the other's files."""
    backend, name = store.blobs.backend, _owner_name(store)
    owners = set(backend.listing(OWNER))
    if owners == {name}:
        return
    if not take_over and (owners - {name} or _holds_only_foreign_blobs(store)):
        raise ConflictError(
            code="storage_in_use",
            cause=f"The blob store {store.settings.storage_url or 'in the data folder'} belongs "
            "to another database, whose files this one could delete.",
            remedy="Set CALIBRANT_STORAGE_URL to a new folder or prefix. If this database "
            "replaces the other for good, run `calibrant migrate --take-over-storage`.",
        )
    backend.touch(f"{OWNER}/{name}")
    for other in owners - {name}:
        backend.delete(f"{OWNER}/{other}")


def copies_pass_as_owner(store: Store) -> bool:
    """Whether a copy of a SQLite folder, at the same path elsewhere, would claim the same blobs.

    Nothing tells such a copy from a restart: host names and inode numbers may change in either.
    """
    backend, file = store.blobs.backend, store.database_file
    return file is not None and not (
        isinstance(backend, Folder) and backend.root.resolve().is_relative_to(file.resolve().parent)
    )


def _owner_name(store: Store) -> str:
    """A copy of a database has its tag, so the name also says where the database is."""
    if store.database_file is None:
        oids = "SELECT oid, 'installation'::regclass::oid FROM pg_database WHERE datname = :name"
        with store.reading() as db:
            name = db.scalar(sa.func.current_database())
            place = str(tuple(db.execute(sa.text(oids), {"name": name}).one()))
    else:
        place = str(store.database_file.resolve())
        if isinstance(store.blobs.backend, Folder):  # A data folder can be moved as a whole.
            place = os.path.relpath(place, store.blobs.backend.root.resolve())
    return f"{store.tag}-{xxhash.xxh3_64_hexdigest(os.fsencode(place))}"


def _holds_only_foreign_blobs(store: Store) -> bool:
    """Blob stores made by 0.1.0 name no owner, so their files must tell."""
    keys = set(filter(_BLOB_KEY.fullmatch, store.blobs.backend.listing()))
    with store.reading() as db:
        used = used_blobs(db)
    return bool(keys) and not any(key in used or key.startswith(store.tag) for key in keys)


@contextmanager
def with_reason() -> Iterator[None]:
    """Whoever starts a process may see what the driver said, and which setting to check."""
    try:
        yield
    except UnavailableError as error:
        remedy = {
            "database_unavailable": "Check CALIBRANT_DATABASE_URL, and that the database is up.",
            "storage_unavailable": "Check CALIBRANT_STORAGE_URL, and the AWS_* credentials.",
        }.get(error.code, error.remedy)
        cause = f"{error.cause[:-1]}: {reason(error).rstrip('.')}."
        raise UnavailableError(error.code, cause, remedy) from error


def migrate(store: Store) -> None:
    from dbos import DBOS

    with database_errors(), _migration_lock(store):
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
    found = _revision(connection)
    known = [script.revision for script in ScriptDirectory(SCRIPTS).walk_revisions()]
    if found is not None and found not in known:
        raise ConflictError(
            code="newer_database",
            cause=f"The database is at schema {found}, which is from a later release.",
            remedy="Upgrade Calibrant, or restore a backup made by this release.",
        )
    return found == known[0]


def _revision(connection: sa.Connection) -> str | None:
    return MigrationContext.configure(connection, opts=ALEMBIC_OPTIONS).get_current_revision()


@contextmanager
def _migration_lock(store: Store) -> Iterator[None]:
    if store.database_file:
        with FileLock(f"{store.database_file}.lock"):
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
