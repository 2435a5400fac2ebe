"""Run one job at a time, and keep its row up to date."""

import gc
import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session

from calibrant.errors import CalibrantError, UnavailableError
from calibrant.logs import request_id
from calibrant.services import audit
from calibrant.storage.queue import held_by, select_jobs, workflows
from calibrant.storage.store import Store
from calibrant.storage.tables import Job, Model, now
from calibrant.tuning import release_memory
from calibrant.worker import gpu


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

    def check_cancelled(self) -> None:
        """Raise if the work should stop. It only reads a flag, so call it freely."""
        if self.stopped:
            raise Stopped

    def progress(self, done: float) -> None:
        """Note the share of the work that is done, and `check_cancelled`."""
        self.done = max(self.done, min(float(done), 1.0))
        self.check_cancelled()

    def succeed(self, db: Session, result: Mapping[str, Any], blob: str | None = None) -> None:
        """End the job in the transaction that stores what it made, so that happens exactly once.

        If it has been cancelled, or another run got there first, this raises and rolls back.
        """
        row = db.get(Job, self.id, with_for_update=True)
        if row is None or row.outcome is not None:
            raise Stopped
        row.outcome, row.progress, row.finished_at = "succeeded", 1.0, now()
        row.result, row.blob = dict(result), blob


log = logging.getLogger(__name__)

T = TypeVar("T")

OUTAGES = ("database_unavailable", "storage_unavailable")
RETRY_SECONDS = 2.0
TRIES = 30
"""How often a job may be cut short by an outage. Waiting for the database does not count."""

UNEXPECTED = CalibrantError(
    code="internal_error",
    cause="The job failed in a way that the worker did not expect.",
    remedy="The worker's log has the details, under this job's id.",
)


class Runner:
    def __init__(
        self,
        store: Store,
        worker_id: str,
        device: str,
        kinds: Mapping[str, Callable[[RunningJob], None]],
        deregister: Callable[[], None],
    ) -> None:
        self.store = store
        self.worker_id = worker_id
        self.device = device
        self.kinds = kinds
        self.deregister = deregister
        self.current: RunningJob | None = None
        # DBOS may start the next job while one that has passed elsewhere has yet to notice.
        self._one_at_a_time = threading.Lock()

    def run(self, job_id: str) -> None:
        """Take a job to its end. An outage of a store is waited out, and uses up no run."""
        request_id.set(job_id)
        with self._one_at_a_time:
            self._run_to_end(job_id)
            gc.collect()  # Or a cycle could keep this job's arrays through the next one.
            release_memory()
            try:
                gpu.free_cache(self.device)
            except RuntimeError as error:
                self._exit("The GPU failed", error)

    def report(self) -> None:
        """Store the current job's progress, and stop it if it is no longer this worker's."""
        if (job := self.current) is None:
            return
        with self.store.reading() as db:
            held = self._if_held(job.id, Job.progress).where(
                workflows.c.recovery_attempts == job.run
            )
            stored = db.scalar(held)
        if stored is None:
            job.stopped = True
        elif job.done > stored:
            self._update(job.id, progress=job.done)

    def _run_to_end(self, job_id: str) -> None:
        for tries_left in reversed(range(TRIES)):
            error = self._attempt(job_id)
            if error is None:
                return
            if not (tries_left and _is_outage(error)):
                _retried(partial(self._fail, job_id, error))
                return
            log.warning("The job will start again: %s", error)
            time.sleep(RETRY_SECONDS)

    def _attempt(self, job_id: str) -> Exception | None:
        """Run the job, unless it has already ended, and return what it raised."""
        if (begun := _retried(partial(self._begin, job_id))) is None:
            return None
        kind, self.current = begun
        try:
            self.kinds[kind](self.current)
            log.info("The job succeeded")
        except Stopped:
            log.info("The job was cancelled, or passed to another worker")
        except Exception as error:
            return error
        finally:
            self.current = None
        return None

    def _begin(self, job_id: str) -> tuple[str, RunningJob] | None:
        with self.store.reading() as db:
            held = self._if_held(job_id, Job, Model, workflows.c.recovery_attempts)
            found = db.execute(held.join(Model, Model.id == Job.model_id)).first()
        if found is None:
            return None
        row, model, run = found
        audit.actor.set(row.actor)
        self._update(job_id, started_at=now(), progress=0.0)
        log.info("Run %d of a %s job for %s began", run, row.kind, model.name)
        return row.kind, RunningJob(self.store, job_id, model, row.request, self.device, run)

    def _fail(self, job_id: str, error: Exception) -> None:
        if gpu.is_cuda_error(error):
            self._exit("The GPU failed", error)
        if _is_out_of_memory(error):
            self._exit("The job ran out of memory", error)
        known = error if isinstance(error, CalibrantError) else UNEXPECTED
        log.error(
            "The job failed: %s", error, exc_info=error if known is UNEXPECTED else error.__cause__
        )
        problem = {"code": known.code, "detail": str(known)}
        self._update(job_id, outcome="failed", error=problem, finished_at=now())

    def _exit(self, why: str, error: Exception) -> NoReturn:
        """Another worker takes the job at once, or else this one does when it has restarted."""
        log.error("%s, so this worker restarts", why, exc_info=error)
        with suppress(Exception):
            self.deregister()
        os._exit(1)

    def _if_held(self, job_id: str, *columns: object) -> sa.Select[*tuple[Any, ...]]:
        return select_jobs(*columns).where(Job.id == job_id, held_by(self.worker_id))

    def _update(self, job_id: str, **values: object) -> None:
        with self.store.writing() as db:
            db.execute(sa.update(Job).where(Job.id == job_id, Job.outcome.is_(None)).values(values))


def _retried(write: Callable[[], T]) -> T:
    while True:
        try:
            return write()
        except UnavailableError as error:
            log.warning("The job is waiting: %s", error.cause)
            time.sleep(RETRY_SECONDS)


def _is_outage(error: Exception) -> bool:
    return isinstance(error, UnavailableError) and error.code in OUTAGES


def _is_out_of_memory(error: Exception) -> bool:
    """Torch raises a RuntimeError, in different words for each device."""
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError)
        and any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    )
