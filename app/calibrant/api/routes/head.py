"""A model's last linear layer, which turns features into logits."""

from collections.abc import Iterator

import orjson
from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from calibrant.api.dependencies import ModelName, StoreDep
from calibrant.api.uploads import DryRun, UploadedArrays, dry_run_reply, upload_body
from calibrant.core.adjuster.inputs import Head
from calibrant.core.arrays import row_slices
from calibrant.formats.reading import reading_of
from calibrant.formats.resources.head import read_head
from calibrant.services import models

router = APIRouter(prefix="/v1/models/{model}/head", tags=["models"])

EXAMPLE = {"weight": [[1.0, 0.0], [0.0, 1.0], [-1.0, -1.0]], "bias": [0.0, 0.0, 0.0]}
VALUES_A_CHUNK = 2**16


class HeadBody(BaseModel):
    weight: list[list[float]] = Field(description="One row a class, one column a feature.")
    bias: list[float] | None = None


class HeadShape(BaseModel):
    classes: int
    features: int


class HeadRecord(HeadShape):
    weight: list[list[float]]
    bias: list[float]


@router.put(
    "", summary="Store the head", openapi_extra=upload_body(HeadBody, EXAMPLE, ("weight", "bias"))
)
def put_head(
    store: StoreDep, model: ModelName, parts: UploadedArrays, dry_run: DryRun = False
) -> HeadShape:
    """Versions keep the head that they were fitted with."""
    row = models.get(store, model)
    head = read_head(parts, len(row.classes))
    if dry_run:
        return dry_run_reply(reading_of(head, row.classes))
    models.put_resource(store, row, "head", head)
    return HeadShape(classes=len(row.classes), features=head.width)


@router.get("", summary="Get the head", response_model=HeadRecord)
def get_head(store: StoreDep, model: ModelName) -> StreamingResponse:
    head = models.get_resource(store, model, "head")
    return StreamingResponse(_as_json(head), media_type="application/json")


@router.delete("", summary="Delete the head", status_code=204)
def delete_head(store: StoreDep, model: ModelName) -> None:
    models.delete_resource(store, model, "head")


def _as_json(head: Head) -> Iterator[bytes]:
    """Some rows at a time: a head can hold millions of weights."""

    def dumps(value: object) -> bytes:
        return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)

    classes = len(head.bias)
    yield dumps({"classes": classes, "features": head.width, "bias": head.bias})[:-1]
    for rows in row_slices(classes, head.width, VALUES_A_CHUNK):
        yield (b"," if rows.start else b',"weight":[') + dumps(head.weight[rows])[1:-1]
    yield b"]}"
