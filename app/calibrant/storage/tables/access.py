"""Who may do what, and who did what."""

from datetime import datetime
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from calibrant.storage.tables.base import Base, CreatedAt


class Key(Base):
    __tablename__ = "keys"

    name: Mapped[str] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)
    scopes: Mapped[list[str]]
    models: Mapped[list[str] | None]
    """The models that it is limited to; None for all."""
    created_at: Mapped[CreatedAt]
    revoked_at: Mapped[datetime | None]


class AuditEntry(Base):
    """It names its model rather than pointing at it, so that it outlives it."""

    __tablename__ = "audit"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[CreatedAt]
    actor: Mapped[str]
    request_id: Mapped[str | None]
    action: Mapped[str]
    model: Mapped[str | None] = mapped_column(index=True)
    detail: Mapped[dict[str, Any]]
