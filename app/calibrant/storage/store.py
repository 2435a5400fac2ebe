"""The one handle that services are given: the database, the blobs and the settings."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.orm import Session

from calibrant.errors import UnavailableError
from calibrant.settings import Settings
from calibrant.storage.backends import BlobBackend, Bucket, Folder
from calibrant.storage.blobs import Blobs
from calibrant.storage.database import (
    LOCK_MS,
    WRITERS,
    connect,
    database_errors,
    database_file,
    database_url,
)
from calibrant.storage.disk import Reserve, Scratch, disk_errors, may_use_reserve, remove_abandoned
from calibrant.storage.tables import Installation, blob_columns


class Store:
    """One a process, shared by its threads. Rows stay readable after their session ends."""

    def __init__(self, settings: Settings) -> None:
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        remove_abandoned(settings.data_dir / "scratch")
        self.settings = settings
        self.engine = connect(database_url(settings))
        self.writer = self.engine.execution_options(writes=True)
        self._writers = threading.Semaphore(WRITERS)
        self.database_file = database_file(self.engine.url)
        self.reserve = self.database_file and Reserve(self.database_file)
        if self.reserve:
            self.reserve.release()  # So that a process can start on a full disk.
        self._scratch = Scratch(settings.data_dir / "scratch")
        self.scratch = self._scratch.path
        """Where to spool files. `blobs` can take them from here without a copy."""
        self.blobs = Blobs(_backend(settings, self.scratch), self.scratch, self)
        self.watchers: list[Callable[[str], None]] = []
        """Each is called with a model's name once this process has committed a change to it."""
        self._refill_reserve()

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with database_errors(), Session(self.engine) as db:
            yield db

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """One transaction. Keep it short: on SQLite every other writer waits for it.

        Rows that it deletes, or points at other blobs, take their old blobs with them.
        """
        with self._transaction(may_use_reserve.get()) as db:
            sa.event.listen(db, "before_flush", self._release_blobs)
            yield db
        for action in db.info.get("after_commit", ()):
            action()
        self._refill_reserve()

    def keep_reserve(self) -> None:
        """Set space aside from now on, so that deletions work on a full disk."""
        if self.reserve:
            with suppress(UnavailableError), disk_errors():
                self.reserve.path.touch()
            self._refill_reserve()

    def _refill_reserve(self) -> None:
        """Take back the space that was released and not needed, before anything else fills it."""
        if self.reserve and not self.reserve.is_whole():
            with suppress(UnavailableError), self._transaction(use_reserve=False):
                pass

    @contextmanager
    def _transaction(self, use_reserve: bool) -> Iterator[Session]:
        if not self._writers.acquire(timeout=LOCK_MS / 1000):
            cause = f"Other writes have kept the database busy for {LOCK_MS // 1000} s."
            raise UnavailableError("database_unavailable", cause, "Try again shortly.")
        try:
            with database_errors(), Session(self.writer, expire_on_commit=False) as db, db.begin():
                if self.reserve:
                    db.connection()  # Only the holder of the write lock touches the reserve.
                    (self.reserve.release if use_reserve else self.reserve.refill)()
                yield db
        finally:
            self._writers.release()

    def close(self) -> None:
        self.engine.dispose()
        self._scratch.close()

    @cached_property
    def tag(self) -> str:
        with self.reading() as db:
            return db.scalars(sa.select(Installation.tag)).one()

    def uses_blob(self, key: str) -> bool:
        with self.reading() as db:
            return any(db.scalar(sa.select(c).where(c == key)) for c in blob_columns())

    def release_blob(self, db: Session, key: str) -> None:
        after_commit(db, partial(self.blobs.discard, key))

    def _release_blobs(self, db: Session, *_: object) -> None:
        deleted = db.deleted
        for row in (*deleted, *db.dirty):
            state = sa.inspect(row)
            for name, column in state.mapper.columns.items():
                if column.info.get("blob"):
                    history = state.attrs[name].load_history()
                    for key in filter(None, history.sum() if row in deleted else history.deleted):
                        self.release_blob(db, key)


def after_commit(db: Session, action: Callable[[], None]) -> None:
    """Run `action` if and when the `Store.writing` block of `db` commits."""
    db.info.setdefault("after_commit", []).append(action)


def used_blobs(db: Session) -> set[str]:
    return {key for column in blob_columns() for key in db.scalars(sa.select(column)) if key}


def _backend(settings: Settings, scratch: Path) -> BlobBackend:
    url = (settings.storage_url or str(settings.data_dir / "blobs")).removeprefix("file://")
    if "://" in url:
        return Bucket(url, settings.data_dir / "cache", settings.blob_cache_bytes, scratch)
    return Folder(Path(url).expanduser().absolute())
