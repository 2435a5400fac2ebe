"""Remove what crashes leave behind, and find what disks have damaged."""

import logging
import time
from contextlib import suppress

import sqlalchemy as sa

from calibrant.errors import ConflictError, DamagedError
from calibrant.services import workers
from calibrant.storage import queue
from calibrant.storage.database import database_errors
from calibrant.storage.scratch import remove_abandoned
from calibrant.storage.store import Store, used_blobs
from calibrant.storage.tables.base import blob_columns
from calibrant.storage.tables.jobs import Job, WorkerHeartbeat
from calibrant.storage.tables.models import Model

log = logging.getLogger(__name__)


def sweep(store: Store) -> list[str]:
    """Delete this database's blobs that no row holds, and return their keys.

    A blob is written before its row is committed, so recent ones are left alone.
    """
    remove_abandoned(store.scratch.parent)
    written_before = time.time() - store.settings.orphan_seconds
    shelved = store.blobs.shelf.listing()
    with store.reading() as db:
        used = used_blobs(db)
    orphans = [
        key
        for key, written in shelved.items()
        if key.startswith(store.tag) and key not in used and written < written_before
    ]
    for key in orphans:
        store.blobs.shelf.delete(key)
        log.info("Deleted the orphaned blob %s", key)
    _forget_the_departed(store)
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


def _forget_the_departed(store: Store) -> None:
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
