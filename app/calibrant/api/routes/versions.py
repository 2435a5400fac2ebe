"""A model's versions: list, annotate, promote, export and import them."""

from typing import Annotated

from anyio import Semaphore
from fastapi import APIRouter, Body, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field

from calibrant import limits
from calibrant.api.admission import COMPUTE_LIMIT
from calibrant.api.dependencies import ModelName, PagingDep, StoreDep
from calibrant.api.routes.predict import BINARY
from calibrant.api.uploads import received
from calibrant.core.outputs import Kind
from calibrant.errors import InputError
from calibrant.services import exports, versions
from calibrant.services.exports import ExportFormat
from calibrant.services.paging import Page
from calibrant.services.versions import Live, VersionRecord, VersionSummary

router = APIRouter(prefix="/v1/models/{model}", tags=["versions"])

VersionNumber = Annotated[int, Path(ge=0, description="0 is the raw model.", examples=[1])]
VersionQuery = Annotated[
    int | None, Query(ge=0, description="By default the live one; 0 is the raw model.")
]

_EXPECTED = "The version that you take to be live. If another is, the change is refused with 409."


class LiveBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: int = Field(ge=0, strict=True)
    expected: int | None = Field(None, ge=0, strict=True, description=_EXPECTED)


class AnnotationsBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    tags: dict[str, str | None] | None = Field(
        None, description="Merged into the version's tags. A null value removes that tag."
    )
    description: str | None = None


@router.get("/versions", summary="List a model's versions, the newest first")
def list_versions(store: StoreDep, model: ModelName, paging: PagingDep) -> Page[VersionSummary]:
    return versions.listing(store, model, paging)


@router.get("/versions/{version}", summary="Get a version")
def get_version(store: StoreDep, model: ModelName, version: VersionNumber) -> VersionRecord:
    return versions.get(store, model, version)


@router.patch("/versions/{version}", summary="Change a version's tags or description")
def patch_version(
    store: StoreDep,
    model: ModelName,
    version: VersionNumber,
    body: Annotated[AnnotationsBody, Body(examples=[{"tags": {"checkpoint": "epoch-40"}}])],
) -> VersionRecord:
    """A field that is left out stays as it is, and one that is null is cleared."""
    return versions.annotate(store, model, version, body.model_dump(exclude_unset=True))


@router.delete("/versions/{version}", summary="Delete a version", status_code=204)
def delete_version(store: StoreDep, model: ModelName, version: VersionNumber) -> None:
    """Refused while it is live. Its number is not given again."""
    versions.delete(store, model, version)


@router.get("/live", summary="See which version is live")
def get_live(store: StoreDep, model: ModelName) -> Live:
    return versions.get_live(store, model)


@router.put("/live", summary="Promote a version, or roll back to one")
def put_live(
    store: StoreDep, model: ModelName, body: Annotated[LiveBody, Body(examples=[{"version": 1}])]
) -> Live:
    """Unlike a fit's `promote`, this is obeyed whatever the version's metrics."""
    return versions.promote(store, model, body.version, body.expected)


@router.delete("/live", summary="Go back to the raw model", status_code=204)
def delete_live(
    store: StoreDep,
    model: ModelName,
    expected: Annotated[int | None, Query(ge=0, description=_EXPECTED)] = None,
) -> None:
    versions.promote(store, model, 0, expected)


_IMPORTING = Semaphore(2)
"""A file waits on disk for its turn to be read, which bounds the memory that imports take."""

_FILE = "application/octet-stream"
_FORM = {"type": "object", "properties": {"file": BINARY["schema"]}, "required": ["file"]}


@router.get(
    "/versions/{version}/export",
    summary="Export a version",
    dependencies=COMPUTE_LIMIT,
    response_class=Response,
    responses={200: {"content": {_FILE: BINARY}}},
)
def export_version(
    store: StoreDep,
    model: ModelName,
    version: VersionNumber,
    format: ExportFormat = "safetensors",
    input: Annotated[
        Kind | None,
        Query(description="What the ONNX model takes; by default the version's `input`."),
    ] = None,
    rows: Annotated[
        bool,
        Query(
            description="Keep the `ood_scores` of a version from 0.1.0, which hold feature rows."
        ),
    ] = False,
) -> Response:
    """The safetensors file is for `calibrant.load`, and for importing into another server."""
    content = exports.export(store, model, version, format, input, rows=rows)
    disposition = f'attachment; filename="{model}-v{version}.{format}"'
    return Response(content, media_type=_FILE, headers={"Content-Disposition": disposition})


@router.post(
    "/versions/import",
    summary="Import a version",
    status_code=201,
    openapi_extra={
        "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}
    },
)
async def import_version(store: StoreDep, model: ModelName, request: Request) -> VersionRecord:
    """Send an exported safetensors file: `curl -F file=@pets-v1.safetensors`.

    It becomes the model's next version, and is not made live. A missing model is created.
    """
    async with received(request, limits.VERSION_BYTES) as sources:
        if len(sources) > 1:
            raise InputError("bad_form", f"The form has {len(sources)} parts.", "Send one file.")
        async with _IMPORTING:
            data = await run_in_threadpool(next(iter(sources.values())).path.read_bytes)
            return await run_in_threadpool(exports.import_version, store, model, data)
