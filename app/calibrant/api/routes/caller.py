"""What the request's key may do."""

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from calibrant.api.access import needs
from calibrant.services.keys import ANYONE, Caller

router = APIRouter(tags=["operations"])


class CallerRecord(BaseModel):
    key_needed: bool = Field(description="Whether this server asks for a key at all.")
    name: str | None = Field(None, description="Null when the key is missing, unknown or revoked.")
    scopes: list[str] = []


@router.get("/v1/caller", summary="See what the key may do", openapi_extra=needs("open"))
async def get_caller(request: Request) -> CallerRecord:
    caller: Caller | None = request.scope["caller"]
    if caller is None:
        return CallerRecord(key_needed=True)
    return CallerRecord(key_needed=caller != ANYONE, name=caller.name, scopes=sorted(caller.scopes))
