"""Which version answers when none is named."""

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from calibrant.services import audit, models, versions
from calibrant.storage.store import Store
from calibrant.storage.tables.access import AuditEntry
from calibrant.storage.tables.jobs import Job
from calibrant.storage.tables.models import Model


class Live(BaseModel):
    version: int
    previous: int | None = Field(description="The version that was live before: a rollback's aim.")


def get(store: Store, name: str) -> Live:
    return _describe(models.get(store, name))


def when_first_asked(store: Store, name: str, idempotency_key: str | None) -> int:
    """The live version; for a retry, the one that was live when its job was submitted."""
    with store.reading() as db:
        model = models.find(db, name)
        keyed = sa.select(Job.id).filter_by(model_id=model.id, idempotency_key=idempotency_key)
        if idempotency_key is None or (job_id := db.scalar(keyed)) is None:
            return model.live_version
        submitted = sa.select(AuditEntry.id).filter_by(model=name, action="job.submit")
        since = db.scalar(submitted.where(AuditEntry.detail["job"].as_string() == job_id))
        promotions = sa.select(AuditEntry.detail).filter_by(model=name, action="version.promote")
        first = db.scalar(promotions.where(AuditEntry.id > since).order_by(AuditEntry.id).limit(1))
        return int(first["previous"]) if first else model.live_version


def promote(store: Store, name: str, number: int) -> Live:
    with models.editing(store, name) as (db, model):
        if number != 0:
            versions.find(db, model, number)
        make_live(db, model, number)
        return _describe(model)


def make_live(db: Session, model: Model, number: int) -> None:
    """Call it in `models.editing`. Doing it twice is the same as doing it once."""
    if number != model.live_version:
        audit.record(db, "version.promote", model.name, version=number, previous=model.live_version)
        model.previous_version, model.live_version = model.live_version, number


def _describe(model: Model) -> Live:
    return Live(version=model.live_version, previous=model.previous_version)
