"""Connections to SQLite or PostgreSQL that behave alike."""

import selectors
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.orm import Session

from calibrant.errors import InputError, UnavailableError
from calibrant.settings import Settings
from calibrant.storage.disk import disk_full

DATABASE_FILE = "calibrant.db"
DBOS_SCHEMA = "dbos"
ANSWER_SECONDS = 3
LOCK_MS = 30_000
"""How long a writer may keep others waiting."""
WRITERS = 8
"""Write transactions that one process has open at once. Reads keep the pool's other 7."""

POSTGRES_OPTIONS = {
    "connect_timeout": str(ANSWER_SECONDS),
    # Without these, a connection to a host that has vanished hangs for many minutes.
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}

_OUTAGES = (
    sa.exc.OperationalError,
    sa.exc.InterfaceError,
    sa.exc.InternalError,
    sa.exc.TimeoutError,
)


def database_url(settings: Settings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.data_dir / DATABASE_FILE))
    try:
        url = sa.make_url(settings.database_url.get_secret_value())
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unreadable")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg", query=POSTGRES_OPTIONS | dict(url.query))
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise InputError(
        code="bad_database_url",
        cause="CALIBRANT_DATABASE_URL names neither a PostgreSQL database nor a SQLite file.",
        remedy="Use postgresql://user:password@host/database or sqlite:////path/to/file.db.",
    )


def database_file(url: sa.URL) -> Path | None:
    """SQLite's file, or None for PostgreSQL."""
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


def connect(url: sa.URL) -> sa.Engine:
    """An engine. Transactions that will write say so with the execution option `writes`."""
    is_sqlite = url.get_backend_name() == "sqlite"
    engine = sa.create_engine(
        url,
        json_serializer=to_json,
        json_deserializer=orjson.loads,
        hide_parameters=True,
        max_overflow=-1 if is_sqlite else 10,
        pool_timeout=5,
        execution_options={"schema_translate_map": {DBOS_SCHEMA: None}} if is_sqlite else {},
    )
    if is_sqlite:
        sa.event.listen(engine, "connect", _configure_sqlite)
        sa.event.listen(engine, "begin", _begin_sqlite)
    else:
        sa.event.listen(engine, "checkout", _ping_postgres)
        sa.event.listen(engine, "begin", _begin_postgres)
    return engine


def to_json(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS).decode()


def _configure_sqlite(connection: sqlite3.Connection, record: object) -> None:
    connection.isolation_level = None
    connection.execute(f"PRAGMA busy_timeout={LOCK_MS}")
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: sa.Connection) -> None:
    # A transaction that reads and only then asks for the write lock fails instead of waiting.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")


def _ping_postgres(connection: Any, *_: object) -> None:
    """Like `pool_pre_ping`, but that waits for ever on a server that is frozen and not dead."""
    wire = connection.pgconn
    try:
        with selectors.DefaultSelector() as selector:
            selector.register(wire.socket, selectors.EVENT_READ)
            wire.send_query(b"")
            while wire.is_busy() or wire.get_result() is not None:
                if wire.is_busy() and not selector.select(ANSWER_SECONDS):
                    raise sa.exc.InvalidatePoolError("The database does not answer")
                wire.consume_input()
    except connection.OperationalError as error:
        raise sa.exc.InvalidatePoolError("The connection was lost") from error


def _begin_postgres(connection: sa.Connection) -> None:
    # Or a process that froze, or lost its machine, would keep a model locked for hours.
    if connection.get_execution_options().get("writes"):
        connection.exec_driver_sql(f"SET LOCAL idle_in_transaction_session_timeout = {LOCK_MS}")


def clock(db: Session) -> sa.ColumnElement[Any]:
    """Seconds since 1970 by the database, the one clock that all machines share."""
    if db.get_bind().dialect.name == "sqlite":
        return (sa.func.julianday("now", type_=sa.Double) - 2440587.5) * 86400
    return sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)


@contextmanager
def database_errors() -> Iterator[None]:
    """Say in our own words that the database is away, full or forbidden, or cannot hold a value."""
    try:
        yield
    except (sa.exc.DataError, OverflowError, UnicodeEncodeError) as error:
        raise InputError(
            code="unstorable_value",
            cause="A number is too large, or some text holds a NUL or half a surrogate pair.",
            remedy="Send whole numbers below 2**63, and ordinary text.",
        ) from error
    except sa.exc.ProgrammingError as error:
        if getattr(error.orig, "sqlstate", "") != "42501":
            raise
        raise UnavailableError(
            code="database_denied",
            cause="The database's role lacks a privilege that Calibrant needs.",
            remedy="Make the role of CALIBRANT_DATABASE_URL the owner of its database.",
        ) from error
    except (*_OUTAGES, sa.exc.DatabaseError) as error:
        cause = getattr(error, "orig", None)
        name = getattr(cause, "sqlite_errorname", "")
        if not (isinstance(error, _OUTAGES) or name in ("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            raise
        if name == "SQLITE_FULL" or getattr(cause, "sqlstate", "") == "53100":
            raise disk_full("database") from error
        raise UnavailableError(
            code="database_unavailable",
            cause="The database cannot be reached or written.",
            remedy="Try again shortly.",
        ) from error


def reason(error: BaseException) -> str:
    """What the driver or the system said. It is for operators, and never sent to callers."""
    cause = getattr(error.__cause__, "orig", error.__cause__)
    return str(cause or "").partition("\n")[0]
