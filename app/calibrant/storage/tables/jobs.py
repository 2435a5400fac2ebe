"""Jobs, and the workers that run them."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from calibrant.storage.tables.base import Base, BlobKey, CreatedAt, ModelId


class Job(Base):
    """What was asked and how it ended. Until it ends, DBOS knows whether it waits or runs."""

    __tablename__ = "jobs"
    __table_args__ = (sa.UniqueConstraint("model_id", "idempotency_key"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    """Also the id of its DBOS workflow. Ids sort by time."""
    model_id: Mapped[ModelId]
    kind: Mapped[str]
    request: Mapped[dict[str, Any]]
    datasets: Mapped[list[str]]
    """The datasets that must stay as they are until it ends."""
    actor: Mapped[str]
    idempotency_key: Mapped[str | None]
    progress: Mapped[float] = mapped_column(default=0.0)
    outcome: Mapped[str | None] = mapped_column(index=True)
    result: Mapped[dict[str, Any] | None]
    error: Mapped[dict[str, Any] | None]
    blob: Mapped[BlobKey | None]
    """A file that it made."""
    created_at: Mapped[CreatedAt]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]


class WorkerHeartbeat(Base):
    """A worker's last sign of life. DBOS does not notice a dead worker by itself."""

    __tablename__ = "heartbeats"

    worker_id: Mapped[str] = mapped_column(primary_key=True)
    host: Mapped[str]
    pid: Mapped[int]
    device: Mapped[str]
    expires: Mapped[float]
    """When it counts as dead, in seconds on the database's clock."""
