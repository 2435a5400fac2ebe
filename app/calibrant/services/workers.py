"""Which workers are alive, and how the queue that they serve stands."""

import os
import socket
from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session

from calibrant.services.paging import Page, Paging, paged
from calibrant.storage import queue
from calibrant.storage.database import clock, database_errors
from calibrant.storage.queue import ACTIVE, STATUS, held_by, select_jobs, workflows
from calibrant.storage.store import Store
from calibrant.storage.tables import Job, Model, WorkerHeartbeat, now


class WorkerRecord(BaseModel):
    id: str
    host: str
    pid: int
    device: str
    job: str | None


def alive(db: Session) -> sa.ColumnElement[bool]:
    return WorkerHeartbeat.expires > clock(db)


def record_heartbeat(store: Store, worker_id: str, device: str) -> None:
    with store.writing() as db:
        db.merge(
            WorkerHeartbeat(
                worker_id=worker_id,
                host=socket.gethostname(),
                pid=os.getpid(),
                device=device,
                expires=db.scalar(sa.select(clock(db) + store.settings.worker_timeout_seconds)),
            )
        )


def deregister(store: Store, worker_id: str) -> None:
    with store.writing() as db:
        db.execute(sa.delete(WorkerHeartbeat).where(WorkerHeartbeat.worker_id == worker_id))


def requeue_jobs(store: Store, worker_id: str) -> None:
    """Queue a worker's unfinished jobs again, as if they had never run."""
    with store.reading() as db:
        held = db.scalars(select_jobs(Job.id).where(held_by(worker_id))).all()
    with database_errors():
        for job_id in held:
            queue.client(store.writer).resume_workflow(job_id, queue_name=queue.QUEUE)


def dead_with_jobs(store: Store) -> list[str]:
    """The workers that DBOS takes to be running a job, but that have stopped beating."""
    with store.reading() as db:
        living = sa.select(WorkerHeartbeat.worker_id).where(alive(db))
        owner = workflows.c.executor_id
        stranded = sa.select(owner).where(workflows.c.status == "PENDING", owner.not_in(living))
        return list(db.scalars(stranded.distinct()))


def listing(store: Store, paging: Paging) -> Page[WorkerRecord]:
    running = select_jobs(sa.func.min(Job.id)).where(held_by(WorkerHeartbeat.worker_id))
    with store.reading() as db:
        query = sa.select(WorkerHeartbeat, running.scalar_subquery()).where(alive(db))
        return paged(db, query, WorkerHeartbeat.worker_id, paging, _describe)


def _describe(worker: WorkerHeartbeat, job: str | None) -> WorkerRecord:
    return WorkerRecord(
        id=worker.worker_id, host=worker.host, pid=worker.pid, device=worker.device, job=job
    )


@dataclass(frozen=True, slots=True)
class ServiceMetrics:
    """What the database says of the whole service. Every replica gives the same answer."""

    jobs: dict[str, int]
    longest_wait: float
    workers: int
    live_versions: dict[str, int]


def service_metrics(store: Store) -> ServiceMetrics:
    statuses = select_jobs(STATUS.label("status")).subquery().c.status
    first_queued = select_jobs(sa.func.min(Job.created_at)).where(ACTIVE, STATUS == "queued")
    with store.reading() as db:
        since = db.scalar(first_queued)
        return ServiceMetrics(
            jobs=dict(db.execute(sa.select(statuses, sa.func.count()).group_by(statuses)).all()),
            longest_wait=(now() - since).total_seconds() if since else 0.0,
            workers=db.scalar(sa.select(sa.func.count()).where(alive(db))) or 0,
            live_versions=dict(db.execute(sa.select(Model.name, Model.live_version)).all()),
        )
