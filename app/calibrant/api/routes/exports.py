"""Versions as files."""

from typing import Annotated

from anyio import Semaphore
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from calibrant import limits
from calibrant.api.admission import COMPUTE_LIMIT
from calibrant.api.dependencies import ModelName, StoreDep
from calibrant.api.routes.predict import BINARY
from calibrant.api.routes.versions import VersionNumber
from calibrant.api.uploads import received
from calibrant.core.outputs import Kind
from calibrant.errors import InputError
from calibrant.services import exports
from calibrant.services.exports import ExportFormat
from calibrant.services.versions import VersionRecord

router = APIRouter(prefix="/v1/models/{model}/versions", tags=["versions"])

_IMPORTING = Semaphore(2)
"""A file waits on disk for its turn to be read, which bounds the memory that imports take."""

_FILE = "application/octet-stream"
_FORM = {"type": "object", "properties": {"file": BINARY["schema"]}, "required": ["file"]}


@router.get(
    "/{version}/export",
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
    "/import",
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
