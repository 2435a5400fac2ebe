"""Back up and restore. A backup is a data folder: one SQLite file, and the blobs that it names.

So either end can be SQLite or PostgreSQL, a folder or a bucket.
"""

import shutil
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.orm import Session

from calibrant.errors import ConflictError, DamagedError, InputError
from calibrant.services import audit
from calibrant.services.job_status import ACTIVE, select_jobs
from calibrant.settings import Settings
from calibrant.storage import queue
from calibrant.storage.blobs import disk_errors
from calibrant.storage.database import DATABASE_FILE
from calibrant.storage.migrate import open_store
from calibrant.storage.store import Store, used_blobs
from calibrant.storage.tables.base import all_tables, new_id
from calibrant.storage.tables.installation import Installation
from calibrant.storage.tables.jobs import Job, WorkerHeartbeat

NOT_COPIED = (WorkerHeartbeat.__tablename__, Installation.__tablename__)
ROWS_AT_ONCE = 200
SNAPSHOTS = 20


def backup(store: Store, folder: Path) -> list[str]:
    """Copy one moment of a store, which may be in use, to a new folder.

    Returns the keys of damaged blobs, which are left out so that the rest is still saved.
    """
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise ConflictError("exists", f"{folder} already holds something.", "Name a new folder.")
    partial = folder.absolute().with_name(f"{folder.absolute().name}.{new_id()[:8]}.partial")
    try:
        with closing(_open_folder(partial, partial / "blobs")) as copy:
            damaged = _copy(store, copy)
        shutil.rmtree(partial / "scratch")
        (partial / f"{DATABASE_FILE}.lock").unlink(missing_ok=True)
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return damaged


def restore(folder: Path, store: Store) -> list[str]:
    """Fill an empty store from a backup of this or an earlier release, which is left unchanged."""
    if not (folder / DATABASE_FILE).is_file():
        raise InputError(
            code="not_a_backup",
            cause=f"There is no {DATABASE_FILE} in {folder}.",
            remedy="Name a folder that `calibrant backup` made.",
        )
    with store.reading() as db:
        if any(db.execute(table.select().limit(1)).first() for table in _tables()):
            raise ConflictError(
                code="not_empty",
                cause="The database to restore into has been used, and nothing is overwritten.",
                remedy="Restore into a new --data-dir, or an empty PostgreSQL database.",
            )
    upgraded = store.scratch / new_id()
    upgraded.mkdir()
    with disk_errors():
        for file in folder.glob(f"{DATABASE_FILE}*"):
            shutil.copyfile(file, upgraded / file.name)
    with closing(_open_folder(upgraded, folder / "blobs")) as source:
        damaged = _copy(source, store)
    with store.writing() as db:
        audit.record(db, "store.restore", None, backup=str(folder))
    return damaged


def _open_folder(folder: Path, blobs: Path) -> Store:
    return open_store(Settings(data_dir=folder, database_url=None, storage_url=str(blobs)))


def _tables() -> list[sa.Table]:
    return [table for table in all_tables().sorted_tables if table.name not in NOT_COPIED]


def _copy(source: Store, target: Store) -> list[str]:
    """Blobs, then rows. If a blob is deleted first, start again from a later moment."""
    copied: set[str] = set()
    for _ in range(SNAPSHOTS):
        with source.reading() as db:
            if source.engine.dialect.name == "postgresql":
                db.connection(execution_options={"isolation_level": "REPEATABLE READ"})
            keys, damaged, moved_on = used_blobs(db), [], False
            for key in keys - copied:
                try:
                    target.blobs.copy_from(source.blobs, key)
                    copied.add(key)
                except DamagedError:
                    damaged.append(key)
                except ConflictError:
                    moved_on = True
            if moved_on:
                continue
            _copy_rows(db, target)
        for key in copied - keys:
            target.blobs.discard(key)
        return damaged
    raise ConflictError(
        code="changed_meanwhile",
        cause=f"Files were deleted or replaced during each of {SNAPSHOTS} tries to copy them.",
        remedy="Try again at a quieter time.",
    )


def _copy_rows(source: Session, target: Store) -> None:
    with target.writing() as db:
        for table in _tables():
            rows = source.execute(table.select().execution_options(yield_per=ROWS_AT_ONCE))
            for some in rows.mappings().partitions():
                db.execute(table.insert(), [dict(row) for row in some])
            counter = table.autoincrement_column
            if counter is not None and target.engine.dialect.name == "postgresql":
                sequence = sa.func.pg_get_serial_sequence(table.name, counter.name)
                db.execute(sa.select(sa.func.setval(sequence, sa.func.max(counter))))
        for job_id in source.scalars(select_jobs(Job.id).where(ACTIVE).order_by(Job.id)):
            queue.enqueue(target.writer, db, job_id)
        # The queue's own records are not copied, and only they say when it gave up on a job.
        ended = queue.workflows.c.completed_at
        given_up = select_jobs(Job.id, ended).where(Job.finished_at.is_(None), ended.is_not(None))
        for job_id, at in source.execute(given_up):
            db.execute(sa.update(Job).filter_by(id=job_id).values(finished_at=queue.moment(at)))
