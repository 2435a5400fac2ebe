"""A model's datasets: its outputs on some inputs, with or without their labels."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from calibrant.api.dependencies import ModelName, PagingDep, StoreDep
from calibrant.api.downloads import Download
from calibrant.api.uploads import UploadedArrays, upload_body
from calibrant.core.outputs import KINDS, Kind
from calibrant.formats.datasets.labels import LabelsAre
from calibrant.services import datasets, models
from calibrant.services.datasets import DatasetRecord
from calibrant.services.names import check_name
from calibrant.services.paging import Page

router = APIRouter(prefix="/v1/models/{model}/datasets", tags=["datasets"])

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

    logits: list[list[float]] | list[float] | None = Field(None, description="[rows, classes]")
    probabilities: list[list[float]] | list[float] | None = None
    features: list[list[float]] | None = Field(None, description="[rows, features]")
    labels: list[str | int | None] | None = Field(None, description="Names or column indices.")


def _check_names(store: StoreDep, model: ModelName, dataset: DatasetName) -> None:
    """Refuse a mistyped address before gigabytes are sent to it."""
    models.get(store, model)
    check_name("dataset", dataset)


@router.put(
    "/{dataset}",
    summary="Upload a dataset",
    dependencies=[Depends(_check_names)],
    openapi_extra=upload_body(Arrays, _EXAMPLE, (*KINDS, "labels")),
)
def put_dataset(
    store: StoreDep,
    model: ModelName,
    dataset: DatasetName,
    parts: UploadedArrays,
    kind: Annotated[
        Kind | None,
        Query(alias="input", description="The kind of outputs that have no name; else logits."),
    ] = None,
    labels_are: Annotated[
        LabelsAre | None, Query(description="How to read labels when class names are numbers.")
    ] = None,
    replace: Annotated[bool, Query(description="Discard another dataset of this name.")] = False,
) -> DatasetRecord:
    """Send JSON, one `file`, or parts named after the arrays. Sending it again changes nothing."""
    return datasets.upload(store, model, dataset, parts, kind, labels_are, replace=replace)


@router.get("", summary="List a model's datasets")
def list_datasets(store: StoreDep, model: ModelName, paging: PagingDep) -> Page[DatasetRecord]:
    return datasets.listing(store, model, paging)


@router.get("/{dataset}", summary="Describe a dataset")
def get_dataset(store: StoreDep, model: ModelName, dataset: DatasetName) -> DatasetRecord:
    return datasets.get(store, model, dataset)


@router.get(
    "/{dataset}/arrays",
    summary="Download a dataset as safetensors",
    response_class=FileResponse,
    responses={200: {"content": {_BINARY: {"schema": {"type": "string", "format": "binary"}}}}},
)
def download_dataset(store: StoreDep, model: ModelName, dataset: DatasetName) -> FileResponse:
    """The outputs, and `labels` as column indices with -1 for an unlabelled row."""
    path = datasets.stored_file(store, model, dataset)
    return Download(path, media_type=_BINARY, filename=f"{dataset}.safetensors")


@router.delete("/{dataset}", summary="Delete a dataset", status_code=204)
def delete_dataset(store: StoreDep, model: ModelName, dataset: DatasetName) -> None:
    datasets.delete(store, model, dataset)
