"""A model's versions, and which of them is live."""

from typing import Annotated

from fastapi import APIRouter, Body, Path, Query
from pydantic import BaseModel, ConfigDict, Field

from calibrant.api.dependencies import ModelName, PagingDep, StoreDep
from calibrant.services import live, versions
from calibrant.services.live import Live
from calibrant.services.paging import Page
from calibrant.services.versions import VersionRecord, VersionSummary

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
    return live.get(store, model)


@router.put("/live", summary="Promote a version, or roll back to one")
def put_live(
    store: StoreDep, model: ModelName, body: Annotated[LiveBody, Body(examples=[{"version": 1}])]
) -> Live:
    """Unlike a fit's `promote`, this is obeyed whatever the version's metrics."""
    return live.promote(store, model, body.version, body.expected)


@router.delete("/live", summary="Go back to the raw model", status_code=204)
def delete_live(
    store: StoreDep,
    model: ModelName,
    expected: Annotated[int | None, Query(ge=0, description=_EXPECTED)] = None,
) -> None:
    live.promote(store, model, 0, expected)
