"""Probes for load balancers and orchestrators."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from calibrant.api.auth import needs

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
