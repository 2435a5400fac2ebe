"""Score a stored dataset, and download the result."""

from fastapi import APIRouter
from fastapi.responses import FileResponse

from calibrant.api.auth import needs
from calibrant.api.dependencies import CallerDep, Download, IdempotencyKey, ModelName, StoreDep
from calibrant.api.routes.datasets import DatasetName
from calibrant.api.routes.jobs import JobId
from calibrant.api.routes.predict import BINARY
from calibrant.formats.wire.scores import MEDIA_TYPES
from calibrant.services import jobs, scoring
from calibrant.services.jobs import JobRecord
from calibrant.services.scoring import ScoresRequest

router = APIRouter(tags=["predict"])


@router.post(
    "/v1/models/{model}/datasets/{dataset}/scores", summary="Score a dataset", status_code=202
)
def score_dataset(
    store: StoreDep,
    model: ModelName,
    dataset: DatasetName,
    request: ScoresRequest | None = None,
    idempotency_key: IdempotencyKey = None,
) -> JobRecord:
    """Predict for every row, on a worker. The job's `result.download` is the file's path."""
    return scoring.submit(store, model, dataset, request or ScoresRequest(), idempotency_key)


@router.get(
    "/v1/jobs/{job}/download",
    summary="Download a dataset's scores",
    response_class=FileResponse,
    responses={200: {"content": dict.fromkeys(MEDIA_TYPES.values(), BINARY)}},
    openapi_extra=needs("read", any_model=True),
)
def download_scores(store: StoreDep, caller: CallerDep, job: JobId) -> FileResponse:
    """The file is kept until its job, or its model, is deleted."""
    record = jobs.get(store, job)
    caller.require("read", record.model)
    path, made = scoring.finished_file(store, record)
    name = f"{record.model}-{made.dataset}-v{made.version}.{made.format}"
    return Download(path, media_type=MEDIA_TYPES[made.format], filename=name)
