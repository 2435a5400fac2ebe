"""Queue jobs, follow them and cancel them."""

import secrets
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import orjson
import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from calibrant.errors import (
    ConflictError,
    InputError,
    NotFoundError,
    OverloadedError,
    UnavailableError,
)
from calibrant.services import audit, models, workers
from calibrant.services.paging import Page, Paging, paged
from calibrant.storage import queue
from calibrant.storage.database import database_errors, to_json
from calibrant.storage.queue import ACTIVE, STATUS, Status, select_jobs
from calibrant.storage.store import Store
from calibrant.storage.tables import Job, Model, now

NO_WORKER = "No worker is alive, so this job is waiting. Start one with `calibrant worker`."


class JobError(BaseModel):
    code: str
    detail: str = Field(description="The cause and the remedy.")


WORKERS_DIED = JobError(
    code="workers_died",
    detail=f"The worker died in each of this job's {queue.MOST_RUNS} runs, most likely for lack "
    "of memory, or else from a GPU error. Its log says which. Give the worker more memory, or use "
    "a smaller dataset.",
)


class JobRecord(BaseModel):
    id: str
    model: str
    kind: str
    request: dict[str, Any]
    status: Status
    progress: float = Field(description="From 0 to 1.")
    result: dict[str, Any] | None = Field(description="For a fit, it holds the new `version`.")
    error: JobError | None
    warnings: list[str]
    runs: int = Field(description="How many times a worker has started it.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


def submit(
    store: Store,
    model: Model | str,
    kind: str,
    request: Mapping[str, Any],
    *,
    datasets: Collection[str] = (),
    idempotency_key: str | None = None,
) -> JobRecord:
    """Queue a job of a kind in `worker.jobs.JOBS`. `datasets` cannot change until it ends."""
    queue.client(store.writer)  # Its first use imports DBOS, which is too slow to do under a lock.
    with models.editing(store, model) as (db, current):
        job_id = _submitted_before(db, current, idempotency_key, kind, request)
        if job_id is None:
            _refuse_if_full(db, store.settings.max_queued_jobs)
            job_id = f"{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"
            db.add(
                Job(
                    id=job_id,
                    model_id=current.id,
                    kind=kind,
                    request=dict(request),
                    datasets=list(datasets),
                    actor=audit.actor.get(),
                    idempotency_key=idempotency_key,
                )
            )
            queue.enqueue(store.writer, db, job_id)
            audit.record(db, "job.submit", current.name, job=job_id, kind=kind)
        return _record(db, job_id)


def retried(
    store: Store, model: Model, kind: str, request: Mapping[str, Any], idempotency_key: str | None
) -> JobRecord | None:
    """The job that this request has already started. Ask before checking it: things change."""
    with store.reading() as db:
        job_id = _submitted_before(db, model, idempotency_key, kind, request)
        return None if job_id is None else _record(db, job_id)


def get(store: Store, job_id: str) -> JobRecord:
    with store.reading() as db:
        record = _record(db, job_id)
    if record.status == "succeeded":
        # Whoever sees this and predicts at once must get the version that the worker promoted.
        for watcher in store.watchers:
            watcher(record.model)
    return record


def output_blob(store: Store, job_id: str) -> str | None:
    """The key of the file that a job made."""
    with store.reading() as db:
        return db.scalar(sa.select(Job.blob).where(Job.id == job_id))


def listing(
    store: Store, paging: Paging, names: Collection[str] | None = None, status: Status | None = None
) -> Page[JobRecord]:
    """The newest jobs first, of the named models or of all."""
    with store.reading() as db:
        query = _described(db)
        if names is not None:
            query = query.where(Model.name.in_(names))
        if status is not None:
            query = query.where(STATUS.in_([status]))
        return paged(db, query, Job.id, paging, _describe, descending=True)


def cancel(store: Store, job_id: str) -> JobRecord:
    """Once this returns `cancelled`, the job stores nothing. One that has ended stays as it is."""
    with store.writing() as db:
        job = db.get(Job, job_id, with_for_update=True)
        record = _record(db, job_id)
        if job is None or record.status not in ("queued", "running"):
            return record
        job.outcome, job.finished_at = "cancelled", now()
        audit.record(db, "job.cancel", record.model, job=job_id)
        cancelled = _record(db, job_id)
    # A running job keeps its worker's place in DBOS until it has noticed, and stopped.
    if record.status == "queued":
        with suppress(UnavailableError), database_errors():  # A worker would pass over it.
            queue.client(store.writer).cancel_workflow(job_id)
    return cancelled


def delete(store: Store, job_id: str) -> None:
    """Forget a job that has ended, and any file that it made. Its version stays."""
    with store.writing() as db:
        job = db.get(Job, job_id, with_for_update=True)
        record = _record(db, job_id)
        if record.status in ("queued", "running"):
            raise ConflictError(
                code="in_use", cause=f"Job {job_id} is {record.status}.", remedy="Cancel it first."
            )
        db.delete(job)
        audit.record(db, "job.delete", record.model, job=job_id)


def _submitted_before(
    db: Session, model: Model, key: str | None, kind: str, request: Mapping[str, Any]
) -> str | None:
    if key is None:
        return None
    job = db.scalar(sa.select(Job).where(Job.model_id == model.id, Job.idempotency_key == key))
    if job is None:
        return None
    with suppress(orjson.JSONEncodeError):  # What cannot be stored is not what was stored.
        if (job.kind, job.request) == (kind, orjson.loads(to_json(dict(request)))):
            return job.id
    raise InputError(
        code="idempotency_key_reused",
        cause=f"This Idempotency-Key started job {job.id}, which was a different request.",
        remedy="Use a new key for a new request.",
    )


def _refuse_if_full(db: Session, most: int) -> None:
    active = db.scalar(select_jobs(sa.func.count()).where(ACTIVE)) or 0
    if active >= most:
        raise OverloadedError(
            code="queue_full",
            cause=f"{active} jobs are waiting or running, and the limit is {most}.",
            remedy="Try again when some have finished, or add a worker.",
        )


def _record(db: Session, job_id: str) -> JobRecord:
    row = db.execute(_described(db).where(Job.id == job_id)).first()
    if row is None:
        raise NotFoundError(
            code="job_not_found",
            cause=f"There is no job {job_id[:40]!r}.",
            remedy="Check the id against the list of jobs.",
        )
    return _describe(*row)


def _described(db: Session) -> sa.Select[*tuple[Any, ...]]:
    runs, ended = queue.workflows.c.recovery_attempts, queue.workflows.c.completed_at
    has_worker = sa.exists().where(workers.alive(db))
    return select_jobs(Job, Model.name, STATUS, runs, ended, has_worker).join(
        Model, Model.id == Job.model_id
    )


def _describe(
    job: Job, model: str, status: Status, runs: int | None, ended: int | None, has_worker: bool
) -> JobRecord:
    """A job whose workers all died could not write its own ending."""
    error = JobError(**job.error) if job.error else WORKERS_DIED
    return JobRecord(
        id=job.id,
        model=model,
        kind=job.kind,
        request=job.request,
        status=status,
        progress=job.progress,
        result=job.result,
        error=error if status == "failed" else None,
        warnings=[NO_WORKER] if status in ("queued", "running") and not has_worker else [],
        runs=min(runs or 0, queue.MOST_RUNS),
        created_at=job.created_at,
        started_at=job.started_at,
        finished_at=job.finished_at or queue.moment(ended),
    )
