"""Score every row of a stored dataset, as a job that leaves a file to download."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from calibrant.core.outputs import Outputs
from calibrant.core.predict import INCLUDES, PredictionArrays, Predictor, require_columns
from calibrant.errors import ConflictError, NotFoundError
from calibrant.formats.wire.scores import ScoresFormat, write_scores
from calibrant.services import datasets, jobs, models, versions
from calibrant.services.jobs import JobRecord
from calibrant.storage.disk import disk_errors
from calibrant.storage.store import Store

KIND = "scores"

_CHUNK_VALUES = 1 << 21
"""Values that are written at once: a Parquet row group of a few megabytes."""
_CHUNK_LOGITS = 1 << 24
"""Logits between reports of progress."""


class ScoresRequest(BaseModel):
    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"format": "csv", "top_k": 2}]}
    )

    format: ScoresFormat = "parquet"
    version: int | None = Field(
        default=None, ge=0, description="By default, the one that is live now."
    )
    top_k: int | None = Field(default=None, ge=1, lt=2**31)
    include: list[str] = Field(default=[], description=f"Any of {', '.join(INCLUDES)}.")
    prior: Literal["balanced"] | list[float] | dict[str, float] | None = None


class Scoring(ScoresRequest):
    """A request as it waits in the queue."""

    dataset: str
    version: int


def submit(
    store: Store, name: str, dataset: str, request: ScoresRequest, idempotency_key: str | None
) -> JobRecord:
    model = models.get(store, name)
    if (version := request.version) is None:
        version = versions.live_when_first_asked(store, name, idempotency_key)
    scoring = Scoring(**request.model_dump() | {"dataset": dataset, "version": version})
    if job := jobs.retried(store, model, KIND, scoring.model_dump(), idempotency_key):
        return job
    predictor, outputs = _prepare(store, name, scoring)
    predictor(outputs[:1])  # What would fail in the job fails now.
    return jobs.submit(
        store,
        model,
        KIND,
        scoring.model_dump(),
        datasets=[dataset],
        idempotency_key=idempotency_key,
    )


def write(
    store: Store, model: str, scoring: Scoring, path: Path, progress: Callable[[float], None]
) -> int:
    """Write the file, and give its number of rows."""
    predictor, outputs = _prepare(store, model, scoring)
    classes = len(predictor.adjuster.classes)
    step = max(1, min(_CHUNK_VALUES // predictor.values_a_row, _CHUNK_LOGITS // classes))

    def chunks() -> Iterator[PredictionArrays]:
        for start in range(0, len(outputs), step):
            progress(start / len(outputs))
            yield predictor(outputs[start : start + step])

    with disk_errors():
        write_scores(chunks(), predictor.adjuster, path, scoring.format)
    return len(outputs)


def finished_file(store: Store, job: JobRecord) -> tuple[Path, Scoring]:
    if job.kind != KIND:
        cause = f"Job {job.id} is of the kind {job.kind!r}, which makes no file."
        raise NotFoundError("no_download", cause, "Give the id of a job that scored a dataset.")
    if (blob := jobs.output_blob(store, job.id)) is None:
        cause = f"Job {job.id} has made no file: its status is {job.status}."
        raise ConflictError("no_download", cause, "Download it once the job has succeeded.")
    return store.blobs.path(blob), Scoring(**job.request)


def _prepare(store: Store, model: str, scoring: Scoring) -> tuple[Predictor, Outputs]:
    adjuster = versions.load_adjuster(store, model, scoring.version)
    predictor = Predictor.asking(adjuster, scoring.top_k, scoring.include, scoring.prior)
    data = datasets.open_dataset(store, model, scoring.dataset, need_logits=False)
    require_columns(predictor.needs, data.outputs.columns)
    return predictor, data.outputs
