"""The dashboard, the API reference, and a report as one HTML file."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from pydantic import TypeAdapter

from calibrant.api.admission import COMPUTE_LIMIT
from calibrant.api.auth import needs
from calibrant.api.dependencies import ModelName, StoreDep
from calibrant.api.routes.datasets import DatasetName
from calibrant.api.routes.versions import VersionQuery
from calibrant.dashboard import STATIC
from calibrant.dashboard.report import render
from calibrant.services import reports

router = APIRouter(tags=["reports"])

_RESULTS = TypeAdapter(reports.Results)
_FILES = StaticFiles(directory=STATIC)
_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; font-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
)
_STRICT = _POLICY + "style-src 'self'; img-src 'self'; require-trusted-types-for 'script'"
# RapiDoc sets `style` attributes. It shows the OpenAPI document, which holds no user's text.
_RAPIDOC = _POLICY + "style-src 'self' 'unsafe-inline'; img-src 'self' data:"


@router.get("/", include_in_schema=False, openapi_extra=needs("open"))
async def dashboard(request: Request) -> Response:
    return await _file(request, "index.html", _STRICT)


@router.get("/docs", include_in_schema=False, openapi_extra=needs("open"))
async def reference(request: Request) -> Response:
    return await _file(request, "docs.html", _RAPIDOC)


@router.get("/static/{path:path}", include_in_schema=False, openapi_extra=needs("open"))
async def static(request: Request, path: str) -> Response:
    return await _file(request, path, _STRICT)


@router.get(
    "/v1/models/{model}/datasets/{dataset}/report.html",
    summary="Save a comparison of two versions as one HTML file",
    response_class=HTMLResponse,
    dependencies=COMPUTE_LIMIT,
)
def get_html_report(
    store: StoreDep,
    model: ModelName,
    dataset: DatasetName,
    version: VersionQuery = None,
    baseline: Annotated[int, Query(ge=0, description="By default the raw model.")] = 0,
    positive: Annotated[
        str | None, Query(alias="class", description="The class of the precision-recall curve.")
    ] = None,
) -> HTMLResponse:
    """It holds the dashboard's summary and charts, and opens with no server and no network."""
    found = reports.gather_results(store, model, dataset, version, baseline, positive)
    name = f"{model}-v{found.version.version}-{dataset}"
    return HTMLResponse(
        render(name, _RESULTS.dump_python(found, mode="json")),
        headers={"Content-Disposition": f'attachment; filename="{name}.html"'},
    )


async def _file(request: Request, path: str, policy: str) -> Response:
    """Browsers ask each time whether it has changed, so an upgrade never mixes old and new code."""
    response = await _FILES.get_response(path, request.scope)
    response.headers.update({"Content-Security-Policy": policy, "Cache-Control": "no-cache"})
    return response
