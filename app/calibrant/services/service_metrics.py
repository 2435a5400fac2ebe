"""The state of the whole service, as the database has it. Every replica gives the same answer."""

from dataclasses import dataclass

import sqlalchemy as sa

from calibrant.services import workers
from calibrant.services.job_status import ACTIVE, STATUS, select_jobs
from calibrant.storage.store import Store
from calibrant.storage.tables.base import now
from calibrant.storage.tables.jobs import Job
from calibrant.storage.tables.models import Model


@dataclass(frozen=True, slots=True)
class ServiceMetrics:
    jobs: dict[str, int]
    longest_wait: float
    workers: int
    live_versions: dict[str, int]


def vitals(store: Store) -> ServiceMetrics:
    statuses = select_jobs(STATUS.label("status")).subquery().c.status
    first_queued = select_jobs(sa.func.min(Job.created_at)).where(ACTIVE, STATUS == "queued")
    with store.reading() as db:
        since = db.scalar(first_queued)
        return ServiceMetrics(
            jobs=dict(db.execute(sa.select(statuses, sa.func.count()).group_by(statuses)).all()),
            longest_wait=(now() - since).total_seconds() if since else 0.0,
            workers=db.scalar(sa.select(sa.func.count()).where(workers.alive(db))) or 0,
            live_versions=dict(db.execute(sa.select(Model.name, Model.live_version)).all()),
        )
