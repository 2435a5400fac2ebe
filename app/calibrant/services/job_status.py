"""Where a job stands. Its row says how it ended; until then, DBOS says how it is going."""

from typing import Any, Literal, TypeAlias

import sqlalchemy as sa
from sqlalchemy.orm import Session

from calibrant.errors import ConflictError
from calibrant.storage.queue import workflows
from calibrant.storage.tables.jobs import Job
from calibrant.storage.tables.models import Model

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
