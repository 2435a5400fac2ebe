"""Follow, list, cancel and delete jobs."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from calibrant.api.auth import needs
from calibrant.api.dependencies import CallerDep, PagingDep, StoreDep
from calibrant.services import jobs, models
from calibrant.services.jobs import JobRecord
from calibrant.services.paging import Page
from calibrant.storage.queue import Status

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

READ = needs("read", any_model=True)
WRITE = needs("write", any_model=True)

JobId = Annotated[
    str, Path(description="The `id` of the job.", examples=["06640f0e841cecc2d6701849"])
]


@router.get("", summary="List jobs, the newest first", openapi_extra=READ)
def list_jobs(
    store: StoreDep,
    caller: CallerDep,
    paging: PagingDep,
    model: Annotated[str | None, Query(description="Only this model's.", examples=["pets"])] = None,
    status: Status | None = None,
) -> Page[JobRecord]:
    if model is None:
        return jobs.listing(store, paging, caller.models, status)
    caller.require("read", model)
    return jobs.listing(store, paging, [models.get(store, model).name], status)


@router.get("/{job}", summary="Get a job", openapi_extra=READ)
def get_job(store: StoreDep, caller: CallerDep, job: JobId) -> JobRecord:
    record = jobs.get(store, job)
    caller.require("read", record.model)
    return record


@router.post("/{job}/cancel", summary="Cancel a job", openapi_extra=WRITE)
def cancel_job(store: StoreDep, caller: CallerDep, job: JobId) -> JobRecord:
    """A cancelled job stores nothing. One that has already ended is returned as it is."""
    caller.require("write", jobs.get(store, job).model)
    return jobs.cancel(store, job)


@router.delete(
    "/{job}", summary="Delete a job that has ended", status_code=204, openapi_extra=WRITE
)
def delete_job(store: StoreDep, caller: CallerDep, job: JobId) -> None:
    """A version that it made stays; a file that it made goes."""
    caller.require("write", jobs.get(store, job).model)
    jobs.delete(store, job)
