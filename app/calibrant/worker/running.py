"""A job that a worker is running."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Session

from calibrant.storage.store import Store
from calibrant.storage.tables.base import now
from calibrant.storage.tables.jobs import Job
from calibrant.storage.tables.models import Model


class Stopped(Exception):
    """The job was cancelled, or is no longer this worker's."""


@dataclass
class RunningJob:
    store: Store
    id: str
    model: Model
    request: dict[str, Any]
    device: str
    run: int = 1
    """Which of the job's runs this is."""
    done: float = 0.0
    stopped: bool = False

    def tick(self) -> None:
        """Raise if the work should stop. It only reads a flag, so call it freely."""
        if self.stopped:
            raise Stopped

    def progress(self, done: float) -> None:
        """Note the share of the work that is done, and `tick`."""
        self.done = max(self.done, min(float(done), 1.0))
        self.tick()

    def succeed(self, db: Session, result: Mapping[str, Any], blob: str | None = None) -> None:
        """End the job in the transaction that stores what it made, so that happens exactly once.

        If it has been cancelled, or another run got there first, this raises and rolls back.
        """
        row = db.get(Job, self.id, with_for_update=True)
        if row is None or row.outcome is not None:
            raise Stopped
        row.outcome, row.progress, row.finished_at = "succeeded", 1.0, now()
        row.result, row.blob = dict(result), blob
