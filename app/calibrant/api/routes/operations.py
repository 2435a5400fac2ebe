"""Metrics, workers and the audit trail."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from calibrant.api.auth import needs
from calibrant.api.dependencies import CallerDep, PagingDep, StoreDep
from calibrant.api.metrics import exposition
from calibrant.services import audit, workers
from calibrant.services.audit import AuditRecord
from calibrant.services.paging import Page
from calibrant.services.workers import WorkerRecord

router = APIRouter(tags=["operations"])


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
