"""Which workers are alive."""

import os
import socket

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.orm import Session

from calibrant.services.job_status import ACTIVE, select_jobs
from calibrant.services.paging import Page, Paging, paged
from calibrant.storage.database import clock
from calibrant.storage.queue import workflows
from calibrant.storage.store import Store
from calibrant.storage.tables.jobs import Heartbeat, Job


class WorkerRecord(BaseModel):
    id: str
    host: str
    pid: int
    device: str
    job: str | None


def alive(db: Session) -> sa.ColumnElement[bool]:
    return Heartbeat.expires > clock(db)


def beat(store: Store, worker_id: str, device: str, pid: int | None = None) -> None:
    with store.writing() as db:
        db.merge(
            Heartbeat(
                worker_id=worker_id,
                host=socket.gethostname(),
                pid=pid or os.getpid(),
                device=device,
                expires=db.scalar(sa.select(clock(db) + store.settings.worker_timeout_seconds)),
            )
        )


def sign_off(store: Store, worker_id: str) -> None:
    with store.writing() as db:
        db.execute(sa.delete(Heartbeat).where(Heartbeat.worker_id == worker_id))


def dead_with_jobs(store: Store) -> list[str]:
    """The workers that DBOS takes to be running a job, but that have stopped beating."""
    with store.reading() as db:
        living = sa.select(Heartbeat.worker_id).where(alive(db))
        owner = workflows.c.executor_id
        stranded = sa.select(owner).where(workflows.c.status == "PENDING", owner.not_in(living))
        return list(db.scalars(stranded.distinct()))


def listing(store: Store, paging: Paging) -> Page[WorkerRecord]:
    running = select_jobs(sa.func.min(Job.id)).where(
        ACTIVE, workflows.c.status == "PENDING", workflows.c.executor_id == Heartbeat.worker_id
    )
    with store.reading() as db:
        query = sa.select(Heartbeat, running.scalar_subquery()).where(alive(db))
        return paged(db, query, Heartbeat.worker_id, paging, _describe)


def _describe(worker: Heartbeat, job: str | None) -> WorkerRecord:
    return WorkerRecord(
        id=worker.worker_id, host=worker.host, pid=worker.pid, device=worker.device, job=job
    )
