"""What the request's key may do."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from calibrant.api.auth import needs
from calibrant.api.dependencies import CallerDep
from calibrant.services.keys import ANYONE

router = APIRouter(tags=["operations"])


class CallerRecord(BaseModel):
    key_needed: bool = Field(description="Whether this server asks for a key at all.")
    name: str = Field(description="As the audit trail has it.")
    scopes: list[str]


@router.get("/v1/caller", summary="See what the key may do", openapi_extra=needs("any"))
async def get_caller(caller: CallerDep) -> CallerRecord:
    return CallerRecord(key_needed=caller != ANYONE, name=caller.name, scopes=sorted(caller.scopes))
