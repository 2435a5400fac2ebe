"""A model's datasets: its outputs on some inputs, with or without their labels."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from calibrant.api.auth import needs
from calibrant.api.dependencies import Download, ModelName, PagingDep, StoreDep
from calibrant.api.uploads import DryRun, UploadedArrays, dry_run_reply, upload_body
from calibrant.core.outputs import KINDS, Kind, Task
from calibrant.formats.datasets.labels import LabelsAre
from calibrant.formats.datasets.layout import ReadOptions
from calibrant.formats.reading import Reading, dataset_reading, inspect_files
from calibrant.services import datasets, models
from calibrant.services.datasets import DatasetRecord
from calibrant.services.models import check_name
from calibrant.services.paging import Page

router = APIRouter(prefix="/v1", tags=["datasets"])
_DATASETS = "/models/{model}/datasets"

DatasetName = Annotated[str, Path(description="The dataset's name.", examples=["val"])]

_BINARY = "application/octet-stream"
_EXAMPLE = {
    "logits": [
        *([3.1, 0.4, -1.2], [2.4, 1.0, -0.6], [1.2, 1.6, -0.9], [2.8, -0.3, 0.1]),
        *([0.3, 2.2, -0.8], [1.5, 1.3, -1.1], [-0.2, 2.6, 0.0], [0.6, 1.9, 0.4]),
        *([0.9, 0.2, 0.7], [-0.4, 0.1, 1.8], [0.2, 0.8, 0.6], [0.1, -0.5, 1.4]),
    ],
    "labels": [name for name in ("cat", "dog", "bird") for _ in range(4)],
}


class Arrays(BaseModel):
    """Documents the JSON form; the body itself is read without an object for each number."""

    logits: list[list[float]] | list[float] | list[dict[str, float]] | None = Field(
        None, description='[rows, classes], [batch, tokens, classes], or rows like {"cat": -0.2}.'
    )
    probabilities: list[list[float]] | list[float] | None = None
    features: list[list[float]] | None = Field(None, description="[rows, features]")
    labels: list[str | int | list[str | int] | None] | None = Field(
        None, description="Names or column indices; for a multi-label model, lists or flags."
    )
    weights: list[float] | None = Field(None, description="How many rows each one stands for.")
    groups: list[str | int] | None = Field(None, description="Rows that must share a fold.")
    amounts: list[float] | None = Field(None, description="What is at stake in each row.")
    segments: dict[str, list[str | int | None]] | None = Field(
        None, description="Categories to calibrate and report by."
    )


def read_options(
    kind: Annotated[
        Kind | None,
        Query(alias="input", description="The kind of outputs that have no name; else logits."),
    ] = None,
    labels_are: Annotated[
        LabelsAre | None, Query(description="How to read labels that are numbers; `signs` is ±1.")
    ] = None,
    labels: Annotated[str | None, Query(description="The column of true labels.")] = None,
    outputs: Annotated[
        list[str] | None, Query(description="The columns of outputs, joined by commas.")
    ] = None,
    weights: Annotated[str | None, Query(description="The column of sample weights.")] = None,
    groups: Annotated[str | None, Query(description="Rows alike in it share a fold.")] = None,
    amounts: Annotated[str | None, Query(description="The column of what is at stake.")] = None,
    segments: Annotated[
        list[str] | None, Query(description="Columns to calibrate by, joined by commas.")
    ] = None,
    out_of_scope: Annotated[str | None, Query(description="The label of rows of no class.")] = None,
) -> ReadOptions:
    named, by = (tuple(filter(None, columns or ())) for columns in (outputs, segments))
    return ReadOptions(
        kind, labels_are, labels, named, weights, groups, amounts, by, out_of_scope or None
    )


Options = Annotated[ReadOptions, Depends(read_options)]


def _check_names(store: StoreDep, model: ModelName, dataset: DatasetName) -> None:
    """Refuse a mistyped address before gigabytes are sent to it."""
    models.get(store, model)
    check_name("dataset", dataset)


@router.put(
    _DATASETS + "/{dataset}",
    summary="Upload a dataset",
    dependencies=[Depends(_check_names)],
    openapi_extra=upload_body(Arrays, _EXAMPLE, (*KINDS, "labels", "weights", "groups", "amounts")),
)
def put_dataset(
    store: StoreDep,
    model: ModelName,
    dataset: DatasetName,
    parts: UploadedArrays,
    options: Options,
    replace: Annotated[bool, Query(description="Discard another dataset of this name.")] = False,
    dry_run: DryRun = False,
) -> DatasetRecord:
    """Send JSON, one `file`, or parts named after the arrays. Sending it again changes nothing."""
    if dry_run:
        _, spec = datasets.model_and_spec(store, model)
        return dry_run_reply(dataset_reading(parts, spec, options))
    return datasets.upload(store, model, dataset, parts, options, replace=replace)


class Readings(BaseModel):
    items: list[Reading]


@router.post(
    "/inspect",
    summary="Say what some files are",
    openapi_extra=upload_body(Arrays, _EXAMPLE, ("classes",)) | needs("write", any_model=True),
)
def inspect(files: UploadedArrays, options: Options, task: Task = "multiclass") -> Readings:
    """Send files under any field names; nothing is stored. Each is known by its contents, and is
    read against the class list among them, which comes first in the reply.
    """
    return Readings(items=inspect_files(files, None, options, task))


@router.post(
    "/models/{model}/inspect",
    summary="Say what some files are to a model",
    openapi_extra=upload_body(Arrays, _EXAMPLE),
)
def inspect_for_model(
    store: StoreDep, model: ModelName, files: UploadedArrays, options: Options
) -> Readings:
    """As `/v1/inspect`, with the model's classes."""
    return Readings(items=inspect_files(files, datasets.model_and_spec(store, model)[1], options))


@router.get(_DATASETS, summary="List a model's datasets")
def list_datasets(store: StoreDep, model: ModelName, paging: PagingDep) -> Page[DatasetRecord]:
    return datasets.listing(store, model, paging)


@router.get(_DATASETS + "/{dataset}", summary="Describe a dataset")
def get_dataset(store: StoreDep, model: ModelName, dataset: DatasetName) -> DatasetRecord:
    return datasets.get(store, model, dataset)


@router.get(
    _DATASETS + "/{dataset}/arrays",
    summary="Download a dataset as safetensors",
    response_class=FileResponse,
    responses={200: {"content": {_BINARY: {"schema": {"type": "string", "format": "binary"}}}}},
)
def download_dataset(store: StoreDep, model: ModelName, dataset: DatasetName) -> FileResponse:
    """The outputs, the row columns, and `labels`: column indices, -1 if unlabelled, -2 if out of
    scope. A segment is a tensor of codes, whose values are listed in the metadata.
    """
    path = datasets.stored_file(store, model, dataset)
    return Download(path, media_type=_BINARY, filename=f"{dataset}.safetensors")


@router.delete(_DATASETS + "/{dataset}", summary="Delete a dataset", status_code=204)
def delete_dataset(store: StoreDep, model: ModelName, dataset: DatasetName) -> None:
    datasets.delete(store, model, dataset)
