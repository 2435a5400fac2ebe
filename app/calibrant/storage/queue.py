"""The DBOS queue, as seen from outside a worker."""

from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

import sqlalchemy as sa
from sqlalchemy.orm import Session

from calibrant.storage.database import DBOS_SCHEMA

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
