"""Which version answers when none is named."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from calibrant.errors import ConflictError
from calibrant.services import audit, models, versions
from calibrant.storage.store import Store
from calibrant.storage.tables import AuditEntry, Job, Model


class Live(BaseModel):
    version: int
    previous: int | None = Field(description="The version that was live before, to roll back to.")


def get(store: Store, name: str) -> Live:
    return _describe(models.get(store, name))


def when_first_asked(store: Store, name: str, idempotency_key: str | None) -> int:
    """The live version; for a retry, the one that was live when its job was submitted."""
    with store.reading() as db:
        model = models.find(db, name)
        keyed = sa.select(Job.id).filter_by(model_id=model.id, idempotency_key=idempotency_key)
        if idempotency_key is None or (job_id := db.scalar(keyed)) is None:
            return model.live_version
        first = next(iter(_promotions_since(db, model, job_id)), None)
        return int(first["previous"]) if first else model.live_version


def was_chosen_since(db: Session, model: Model, job_id: str) -> bool:
    """Whether a person, and not a job, has changed the live version since a job was submitted."""
    return any("job" not in detail for detail in _promotions_since(db, model, job_id))


def _promotions_since(db: Session, model: Model, job_id: str) -> Sequence[dict[str, Any]]:
    submitted = sa.select(AuditEntry.id).filter_by(model=model.name, action="job.submit")
    since = submitted.where(AuditEntry.detail["job"].as_string() == job_id).scalar_subquery()
    promotions = sa.select(AuditEntry.detail).filter_by(model=model.name, action="version.promote")
    return db.scalars(
        promotions.where(AuditEntry.id > since.correlate(None)).order_by(AuditEntry.id)
    ).all()


def promote(store: Store, name: str, number: int, expected: int | None = None) -> Live:
    """Make a version live. If `expected` is given, refuse unless that one is live now."""
    with models.editing(store, name) as (db, model):
        if number != 0:
            versions.find(db, model, number)
        is_retry = (number, expected) == (model.live_version, model.previous_version)
        if expected not in (None, model.live_version) and not is_retry:
            raise ConflictError(
                code="live_changed",
                cause=f"Version {model.live_version} of {name!r} is live now, not {expected}.",
                remedy="Look at the versions again, then repeat the change if you still want it.",
            )
        make_live(db, model, number)
        return _describe(model)


def make_live(db: Session, model: Model, number: int, job_id: str | None = None) -> None:
    """Call it in `models.editing`. Doing it twice is the same as doing it once."""
    if number != model.live_version:
        detail = {"version": number, "previous": model.live_version, "job": job_id}
        audit.record(
            db, "version.promote", model.name, **{k: v for k, v in detail.items() if v is not None}
        )
        model.previous_version, model.live_version = model.live_version, number


def _describe(model: Model) -> Live:
    return Live(version=model.live_version, previous=model.previous_version)
