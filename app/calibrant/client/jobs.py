"""Work that the server does in the background."""

import logging
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from calibrant.client.transport import Transport, segment
from calibrant.errors import CalibrantError, UnavailableError
from calibrant.results.display import Record, Table, progress_bar, when

log = logging.getLogger("calibrant")

_WORKER_START_SECONDS = 15
"""A server that has just started has no worker yet, which is not worth a warning."""

OUTAGE_SECONDS = 60
"""How long a wait goes on without a server. Jobs outlive a restart."""


class JobError(CalibrantError):
    """The job failed, was cancelled, or outlasted the wait."""


class Job(Record):
    """A background job, as it stood when it was fetched.

    Example:
        >>> model.submit("val").wait(timeout=600).result.version
    """

    id: str
    model: str
    kind: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    request: Record
    result: Record | None
    error: Record | None
    warnings: list[str]

    def __init__(self, fields: Mapping[str, Any], transport: Transport) -> None:
        super().__init__(fields)
        self._transport = transport

    @classmethod
    def fetch(cls, transport: Transport, job_id: str) -> "Job":
        return cls(transport.json("GET", f"/v1/jobs/{segment(job_id)}"), transport)

    @classmethod
    def start(cls, transport: Transport, path: str, fields: Mapping[str, Any]) -> "Job":
        """Under a key of its own, so that a retry cannot start a second job."""
        key = {"Idempotency-Key": uuid.uuid4().hex}
        return cls(
            transport.send_json("POST", path, fields, headers=key, repeatable=True), transport
        )

    @property
    def path(self) -> str:
        return f"/v1/jobs/{segment(self.id)}"

    def refresh(self) -> "Job":
        """The job as it stands now."""
        return Job.fetch(self._transport, self.id)

    def cancel(self) -> "Job":
        """Stop the job. One that has ended stays as it is."""
        fields = self._transport.json("POST", f"{self.path}/cancel", repeatable=True)
        return Job(fields, self._transport)

    def delete(self) -> None:
        """Delete the record of a job that has ended."""
        self._transport.send("DELETE", self.path)

    def wait(self, timeout: float | None = None) -> "Job":
        """The job once it has succeeded. A `JobError` if it fails or `timeout` seconds pass."""
        job, warned = self, False
        started = last_reply = time.monotonic()
        title = self["request"].get("method", self.kind.replace("_", " "))
        with progress_bar(f"{self.model}: {title}", self._transport.shows_progress) as progress:
            while job.status in ("queued", "running"):
                waited = time.monotonic() - started
                if timeout is not None and waited > timeout:
                    cause = f"Job {job.id} is still {job.status} after {timeout:g} s."
                    raise JobError("wait_timeout", cause, "Wait for it again, or cancel it.")
                if job.warnings and not warned and waited > _WORKER_START_SECONDS:
                    log.warning(" ".join(job.warnings))
                    warned = True
                progress(job.progress)
                time.sleep(min(0.02 + waited / 20, 1.0))
                try:
                    job, last_reply = job.refresh(), time.monotonic()
                except UnavailableError as error:
                    if time.monotonic() - last_reply < OUTAGE_SECONDS:
                        continue
                    remedy = f"The job is kept: `calibrant wait {job.id}` once the server is back."
                    raise UnavailableError(error.code, error.cause, remedy) from error
        if job.status == "cancelled":
            raise JobError("cancelled", f"Job {job.id} was cancelled.")
        if job.error is not None:
            raise JobError(job.error.code, job.error.detail)
        return job

    def finish(self) -> "Job":
        """Wait as for work done here: Ctrl-C cancels the job."""
        try:
            return self.wait()
        except KeyboardInterrupt:
            self.cancel()
            raise

    def tables(self) -> Iterator[Table]:
        notes = [(self["error"] or {}).get("detail"), *self.notes()]
        if self["request"].get("promote") and self.result:
            notes.append(self.result.reason)
        rows = [(name, value) for name, value in self.row().items() if value is not None]
        yield Table(rows=rows, notes=[note for note in notes if note])

    def row(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "model": self.model,
            "work": self["request"].get("method", self.kind),
            "status": f"{self.progress:.0%}" if self.status == "running" else self.status,
            "version": (self["result"] or {}).get("version"),
            "created": when(self["created_at"]),
        }
