"""The job queue. A job's row says how it ended; until then, DBOS says how it is going."""

from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import sqlalchemy as sa
from sqlalchemy.orm import Session

from calibrant.errors import ConflictError
from calibrant.storage.database import DBOS_SCHEMA
from calibrant.storage.tables import Job, Model

if TYPE_CHECKING:
    from dbos import DBOSClient

APPLICATION = "calibrant"
APPLICATION_VERSION = "1"
"""Constant across releases, or an upgrade would strand the jobs that are waiting."""
QUEUE = "jobs"
WORKFLOW = "run_job"
MOST_RUNS = 3

workflows = sa.Table(
    "workflow_status",
    sa.MetaData(),
    sa.Column("workflow_uuid", sa.String),
    sa.Column("name", sa.String),
    sa.Column("status", sa.String),
    sa.Column("executor_id", sa.String),
    sa.Column("recovery_attempts", sa.Integer),
    sa.Column("completed_at", sa.BigInteger),
    schema=DBOS_SCHEMA,
)
"""DBOS's own table, only ever read: joining it gives a job and its status in one snapshot."""


def moment(milliseconds: int | None) -> datetime | None:
    """A time in `workflows`."""
    return None if milliseconds is None else datetime.fromtimestamp(milliseconds / 1000, UTC)


def enqueue(engine: sa.Engine, db: Session, job_id: str) -> None:
    """Queue a job if and when the transaction of `db` commits."""
    client(engine).enqueue_in_transaction(
        db,
        {
            "workflow_name": WORKFLOW,
            "queue_name": QUEUE,
            "workflow_id": job_id,
            "app_version": APPLICATION_VERSION,
        },
        job_id,
    )


@cache
def client(engine: sa.Engine) -> "DBOSClient":
    from dbos import DBOSClient, DBOSPortableJSONSerializer

    return DBOSClient(
        system_database_engine=engine,
        serializer=DBOSPortableJSONSerializer(),
        application_name=APPLICATION,
        lazy=True,
        retry_connection_errors=False,
    )


Status: TypeAlias = Literal["queued", "running", "succeeded", "failed", "cancelled"]

STATUS = sa.func.coalesce(
    Job.outcome,
    sa.case(
        {"ENQUEUED": "queued", "PENDING": "running", "CANCELLED": "cancelled"},
        value=workflows.c.status,
        else_="failed",
    ),
)
ACTIVE = Job.outcome.is_(None) & workflows.c.status.in_(("ENQUEUED", "PENDING"))


def held_by(worker_id: object) -> sa.ColumnElement[bool]:
    return ACTIVE & (workflows.c.status == "PENDING") & (workflows.c.executor_id == worker_id)


def select_jobs(*columns: Any) -> sa.Select[*tuple[Any, ...]]:
    """A query over jobs that may use `STATUS`, `ACTIVE` and the columns of `workflows`."""
    joined = sa.outerjoin(Job, workflows, workflows.c.workflow_uuid == Job.id)
    return sa.select(*columns).select_from(joined)


def refuse_if_needed(
    db: Session, model: Model, dataset: str | None = None, *, version: int | None = None
) -> None:
    """Refuse a change while a job needs the model, or just that part. Call it in `editing`."""
    active = select_jobs(Job.id, Job.datasets, Job.request).where(ACTIVE, Job.model_id == model.id)
    for job_id, datasets, request in db.execute(active).all():
        if dataset is not None:
            needed, part = dataset in datasets, f"the dataset {dataset!r}"
        elif version is not None:
            needed, part = request.get("version") == version, f"version {version}"
        else:
            needed, part = True, f"the model {model.name!r}"
        if needed:
            raise ConflictError(
                code="in_use",
                cause=f"Job {job_id} has not finished, and needs {part} as it is.",
                remedy="Wait for the job, or cancel it.",
            )
