"""Who changed what. An entry commits with its change, so neither exists without the other."""

from contextvars import ContextVar
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict
from sqlalchemy.orm import Session

from calibrant.logs import request_id
from calibrant.services.paging import Page, Paging, paged
from calibrant.storage.store import Store
from calibrant.storage.tables import AuditEntry

actor: ContextVar[str] = ContextVar("actor", default="local")
"""The name of the key behind the current request or job."""


class AuditRecord(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    id: int
    at: datetime
    actor: str
    request_id: str | None
    action: str
    model: str | None
    detail: dict[str, Any]


def record(db: Session, action: str, model: str | None, /, **detail: object) -> None:
    """Note an action named as `thing.verb`, such as `dataset.replace`."""
    db.add(
        AuditEntry(
            actor=actor.get(),
            request_id=request_id.get(),
            action=action,
            model=model,
            detail=detail,
        )
    )


def trail(store: Store, paging: Paging, model: str | None = None) -> Page[AuditRecord]:
    """The newest entries first."""
    query = sa.select(AuditEntry)
    if model is not None:
        query = query.where(AuditEntry.model == model)
    with store.reading() as db:
        return paged(db, query, AuditEntry.id, paging, AuditRecord.model_validate, descending=True)
