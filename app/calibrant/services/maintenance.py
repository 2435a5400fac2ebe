"""An operator's tasks: back up, restore, remove what crashes leave, and find damaged files.

A backup is a data folder: one SQLite file, and the blobs that it names. So either end of a backup
or a restore can be SQLite or PostgreSQL, a folder or a bucket.
"""

import logging
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.orm import Session

from calibrant.errors import ConflictError, DamagedError, InputError, UnavailableError
from calibrant.services import audit, workers
from calibrant.settings import Settings
from calibrant.storage import queue
from calibrant.storage.database import DATABASE_FILE, database_errors, reason
from calibrant.storage.disk import disk_errors, remove_abandoned
from calibrant.storage.migrate import claim_blobs, copies_pass_as_owner, migrate, with_reason
from calibrant.storage.queue import ACTIVE, select_jobs
from calibrant.storage.store import Store, used_blobs
from calibrant.storage.tables import (
    Installation,
    Job,
    Model,
    WorkerHeartbeat,
    all_tables,
    blob_columns,
    new_id,
)

log = logging.getLogger(__name__)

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
            left_out = _copy(store, copy)
        shutil.rmtree(partial / "scratch")
        (partial / f"{DATABASE_FILE}.lock").unlink(missing_ok=True)
        partial.replace(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return left_out


def check_restore(folder: Path, settings: Settings) -> None:
    """Refuse a bad backup or a used database, without creating or migrating any tables."""
    # `immutable` writes nothing beside the file, but would miss a killed server's log.
    immutable = not (folder / f"{DATABASE_FILE}-wal").exists()
    uri = f"{(folder / DATABASE_FILE).absolute().as_uri()}?mode=ro&immutable={immutable:d}"
    try:
        with closing(sqlite3.connect(uri, uri=True)) as connection:
            connection.execute(f"SELECT 1 FROM {Installation.__tablename__}")
    except sqlite3.DatabaseError as error:
        raise InputError(
            code="not_a_backup",
            cause=f"There is no whole {DATABASE_FILE} in {folder}: {error}.",
            remedy="Name a folder that `calibrant backup` made.",
        ) from error
    with closing(Store(settings)) as store, with_reason(), store.reading() as db:
        present = sa.inspect(db.connection()).get_table_names()
        if any(
            db.scalar(sa.exists().select_from(t).select()) for t in _tables() if t.name in present
        ):
            raise ConflictError(
                code="not_empty",
                cause="The database to restore into has been used, and nothing is overwritten.",
                remedy="Restore into a new --data-dir, or an empty PostgreSQL database.",
            )


def restore(folder: Path, store: Store) -> list[str]:
    """Fill an empty store from a backup of this or an earlier release, which is left unchanged."""
    check_restore(folder, store.settings)
    upgraded = store.scratch / new_id()
    upgraded.mkdir()
    with disk_errors():
        for file in folder.glob(f"{DATABASE_FILE}*"):
            shutil.copyfile(file, upgraded / file.name)
    with closing(_open_folder(upgraded, folder / "blobs")) as source:
        left_out = _copy(source, store)
    with store.writing() as db:
        audit.record(db, "store.restore", None, backup=str(folder))
    return left_out


def sweep(store: Store, *, requested: bool = False) -> list[str]:
    """Delete this database's blobs that no row holds, and return their keys.

    A blob is written before its row is committed, so recent ones are left alone. Unfinished
    uploads of the same age go too. Where this database could be a copy, and the blobs its
    original's newer ones, they go only if an operator has `requested` it.
    """
    claim_blobs(store)
    remove_abandoned(store.scratch.parent)
    written_before = time.time() - store.settings.orphan_seconds
    stored = store.blobs.backend.listing()
    with store.reading() as db:
        used = used_blobs(db)
    orphans = [
        key
        for key, written in stored.items()
        if key.startswith(store.tag) and key not in used and written < written_before
    ]
    if orphans and not requested and copies_pass_as_owner(store):
        log.warning(
            "%d blobs are unknown to this database. Unless it is a copy of one that is still in "
            "use, `calibrant clean` can delete them.",
            len(orphans),
        )
        orphans = []
    for key in orphans:
        store.blobs.backend.delete(key)
        log.info("Deleted the orphaned blob %s", key)
    _delete_stale_rows(store)
    try:
        store.blobs.backend.abort_uploads(store.tag, written_before)
    except UnavailableError as error:  # It takes permissions that nothing else needs.
        log.warning("Unfinished uploads could not be swept: %s", reason(error))
    return orphans


def damaged(store: Store) -> list[str]:
    """Read every blob, and say what each missing or damaged one belongs to."""
    found = []
    for column in blob_columns():
        table = column.table
        identity = [part for part in table.primary_key if part.name != "model_id"]
        query = sa.select(column, Model.name, *identity).join(Model, Model.id == table.c.model_id)
        with store.reading() as db:
            rows = db.execute(query.where(column.is_not(None))).all()
        for key, model, *names in rows:
            try:
                with suppress(ConflictError):  # It was deleted meanwhile.
                    store.blobs.path(key, afresh=True)
            except DamagedError as error:
                found.append("/".join(map(str, (model, table.name, *names))) + f": {error.cause}")
    return found


def _open_folder(folder: Path, blobs: Path) -> Store:
    """Its blobs are not claimed, since a backup can be restored many times."""
    store = Store(Settings(data_dir=folder, database_url=None, storage_url=str(blobs)))
    migrate(store)
    return store


def _tables() -> list[sa.Table]:
    return [table for table in all_tables().sorted_tables if table.name not in NOT_COPIED]


def _copy(source: Store, target: Store) -> list[str]:
    """Blobs, then rows. If a blob is deleted first, start again from a later moment."""
    copied: set[str] = set()
    for _ in range(SNAPSHOTS):
        with source.reading() as db:
            if source.engine.dialect.name == "postgresql":
                db.connection(execution_options={"isolation_level": "REPEATABLE READ"})
            keys, left_out, moved_on = used_blobs(db), [], False
            for key in keys - copied:
                try:
                    target.blobs.copy_from(source.blobs, key)
                    copied.add(key)
                except DamagedError:
                    left_out.append(key)
                except ConflictError:
                    moved_on = True
            if moved_on:
                continue
            _copy_rows(db, target)
        for key in copied - keys:
            target.blobs.discard(key)
        return left_out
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


def _delete_stale_rows(store: Store) -> None:
    """Dead workers' heartbeats, and DBOS's records of deleted jobs."""
    workflow = queue.workflows.c.workflow_uuid
    jobless = sa.select(workflow).where(
        queue.workflows.c.name == queue.WORKFLOW,
        queue.workflows.c.status != "PENDING",
        ~sa.exists().where(Job.id == workflow),
    )
    with store.writing() as db:
        db.execute(sa.delete(WorkerHeartbeat).where(~workers.alive(db)))
        ids = list(db.scalars(jobless.limit(10_000)))
    if ids:
        with database_errors():
            queue.client(store.writer).delete_workflows(ids)
