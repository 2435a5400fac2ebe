"""Models and their training counts."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from calibrant.api.auth import needs
from calibrant.api.dependencies import CallerDep, ModelName, PagingDep, StoreDep
from calibrant.api.uploads import DryRun, UploadedFile, dry_run_reply, upload_body
from calibrant.core.data.spec import Counts
from calibrant.core.outputs import Task
from calibrant.formats.reading import reading_of
from calibrant.formats.resources.classes import read_counts, read_model
from calibrant.services import models
from calibrant.services.models import ModelRecord, ModelSummary
from calibrant.services.paging import Page

router = APIRouter(prefix="/v1/models", tags=["models"])


class ModelBody(BaseModel):
    classes: list[str] = Field(min_length=2, description="In the order of the model's outputs.")
    counts: list[int] | None = Field(None, description="Training examples of each class.")
    task: Task = Field(
        "multiclass", description="`multilabel` lets a row have any number of classes."
    )


class CountsBody(BaseModel):
    counts: list[int] | dict[str, int] = Field(description="In class order, or by class name.")


class CountsRecord(BaseModel):
    classes: list[str]
    counts: list[int]


@router.get("", summary="List models", openapi_extra=needs("read", any_model=True))
def list_models(store: StoreDep, caller: CallerDep, paging: PagingDep) -> Page[ModelSummary]:
    return models.listing(store, paging, caller.models)


@router.put(
    "/{model}",
    summary="Register a model",
    openapi_extra=upload_body(
        ModelBody, {"classes": ["cat", "dog", "bird"], "counts": [900, 90, 10]}
    ),
)
def put_model(
    store: StoreDep,
    model: ModelName,
    source: UploadedFile,
    task: Annotated[Task | None, Query(description="For a file that does not say.")] = None,
    labels: Annotated[str | None, Query(description="The column of class names.")] = None,
    dry_run: DryRun = False,
) -> ModelRecord:
    """Sent again with the same classes it keeps everything, and replaces the counts if it has any.
    Other classes are refused once the model holds more than counts.
    """
    found = read_model(source, task, labels)
    if dry_run:
        return dry_run_reply(reading_of(found))
    models.register(store, model, found.classes, found.counts, found.task)
    return models.describe(store, model).model_copy(update={"warnings": list(found.warnings)})


@router.get("/{model}", summary="Get a model")
def get_model(store: StoreDep, model: ModelName) -> ModelRecord:
    return models.describe(store, model)


@router.delete("/{model}", summary="Delete a model and everything under it", status_code=204)
def delete_model(store: StoreDep, model: ModelName) -> None:
    """Refused while one of its jobs is queued or running."""
    models.delete(store, model)


@router.put(
    "/{model}/counts",
    summary="Store the training counts",
    openapi_extra=upload_body(CountsBody, {"counts": [900, 90, 10]}),
)
def put_counts(
    store: StoreDep, model: ModelName, source: UploadedFile, dry_run: DryRun = False
) -> CountsRecord:
    """Versions keep the counts that they were fitted with."""
    row = models.get(store, model)
    counts = read_counts(source, row.classes, models.task_of(row))
    if dry_run:
        return dry_run_reply(reading_of(counts, row.classes))
    models.put_resource(store, row, "counts", Counts(counts))
    return CountsRecord(classes=row.classes, counts=counts.tolist())


@router.get("/{model}/counts", summary="Get the training counts")
def get_counts(store: StoreDep, model: ModelName) -> CountsRecord:
    counts = models.get_resource(store, model, "counts")
    return CountsRecord(classes=models.get(store, model).classes, counts=counts.values.tolist())


@router.delete("/{model}/counts", summary="Delete the training counts", status_code=204)
def delete_counts(store: StoreDep, model: ModelName) -> None:
    models.delete_resource(store, model, "counts")
