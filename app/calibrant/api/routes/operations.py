"""Health probes, metrics, workers, the caller's rights and the audit trail."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel, Field

from calibrant.api.auth import needs
from calibrant.api.dependencies import CallerDep, PagingDep, StoreDep
from calibrant.api.metrics import exposition
from calibrant.services import audit, workers
from calibrant.services.audit import AuditRecord
from calibrant.services.keys import ANYONE
from calibrant.services.paging import Page
from calibrant.services.workers import WorkerRecord

router = APIRouter(tags=["operations"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz", summary="Is the process alive?", openapi_extra=needs("open"))
async def alive(request: Request, response: Response) -> Health:
    """It carries `WWW-Authenticate` if other routes would refuse the request for its key."""
    if request.scope["caller"] is None:
        response.headers["WWW-Authenticate"] = "Bearer"
    return Health()


@router.get("/readyz", summary="Should it be sent requests?", openapi_extra=needs("open"))
async def ready() -> Health:
    """Yes once it has migrated and started. It stays so while the database is away, because it
    still predicts with the versions that it holds; `calibrant_database_up` tells of that.
    """
    return Health()


class CallerRecord(BaseModel):
    key_needed: bool = Field(description="Whether this server asks for a key at all.")
    name: str = Field(description="As the audit trail has it.")
    scopes: list[str]


@router.get("/v1/caller", summary="See what the key may do", openapi_extra=needs("any"))
async def get_caller(caller: CallerDep) -> CallerRecord:
    return CallerRecord(key_needed=caller != ANYONE, name=caller.name, scopes=sorted(caller.scopes))


@router.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
def metrics(store: StoreDep) -> Response:
    return Response(exposition(store), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/v1/workers", summary="List the workers that are alive")
def list_workers(store: StoreDep, paging: PagingDep) -> Page[WorkerRecord]:
    return workers.listing(store, paging)


@router.get(
    "/v1/audit",
    summary="Who changed what, the newest first",
    openapi_extra=needs("admin", any_model=True),
)
def audit_trail(
    store: StoreDep,
    caller: CallerDep,
    paging: PagingDep,
    model: Annotated[str | None, Query(description="Only this model's.", examples=["pets"])] = None,
) -> Page[AuditRecord]:
    """Entries outlive their model."""
    caller.require("admin", model)
    return audit.trail(store, paging, model)
