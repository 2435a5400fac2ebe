"""Live traffic: estimates over time, late labels, and datasets made from what was served."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt

from calibrant.api.admission import COMPUTE_LIMIT
from calibrant.api.dependencies import ModelName, StoreDep
from calibrant.api.routes.estimates import ReferenceQuery
from calibrant.formats.datasets.labels import LabelsAre
from calibrant.services.datasets import DatasetRecord
from calibrant.services.traffic import estimates, labels, timeline
from calibrant.services.traffic.labels import Received
from calibrant.services.traffic.monitor import monitor_for, monitoring
from calibrant.services.traffic.timeline import Span, Timeline
from calibrant.storage.store import Store

router = APIRouter(prefix="/v1/models/{model}/traffic", tags=["traffic"])

MOST_LABELS = 100_000

RowId = (
    Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]
    | Annotated[StrictInt, Field(ge=-(2**63), lt=2**64)]
)


class LabelsBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    ids: list[RowId] = Field(
        min_length=1, max_length=MOST_LABELS, description="As sent to predict."
    )
    labels: list[str | StrictBool | StrictInt | None] = Field(
        max_length=MOST_LABELS, description="Class names or column indices; null withdraws one."
    )


class DatasetBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    version: int | None = Field(None, ge=0, description="By default, what any version served.")
    since: datetime | None = None
    until: datetime | None = None
    labelled_only: bool = True


@asynccontextmanager
async def lifespan(store: Store) -> AsyncIterator[dict[str, Any]]:
    with monitoring(store, estimates.refresh):
        yield {"monitor": monitor_for(store)}


@router.get(
    "", summary="See estimated accuracy, class mix and drift over time", dependencies=COMPUTE_LIMIT
)
def get_traffic(
    store: StoreDep,
    model: ModelName,
    version: Annotated[int | None, Query(ge=0, description="By default, all of them.")] = None,
    reference: ReferenceQuery = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: Annotated[int, Query(ge=1, le=200, description="The newest windows to return.")] = 48,
) -> Timeline:
    return timeline.get(store, model, Span(version, since, until), reference, limit)


@router.delete("", summary="Delete all that is kept of a model's traffic", status_code=204)
def delete_traffic(store: StoreDep, model: ModelName) -> None:
    timeline.clear(store, model)


@router.post("/labels", summary="Label rows that were served with ids")
def post_labels(
    store: StoreDep,
    model: ModelName,
    body: Annotated[LabelsBody, Body(examples=[{"ids": ["a1", "a2"], "labels": ["cat", "dog"]}])],
    labels_are: Annotated[
        LabelsAre | None, Query(description="How to read labels when class names are numbers.")
    ] = None,
) -> Received:
    """Labels of rows that are not in a sample are accepted, and then forgotten."""
    return labels.post(store, model, body.ids, body.labels, labels_are)


@router.post(
    "/datasets",
    summary="Make a dataset of sampled traffic",
    status_code=201,
    dependencies=COMPUTE_LIMIT,
)
def post_dataset(
    store: StoreDep,
    model: ModelName,
    body: Annotated[DatasetBody, Body(examples=[{"name": "served", "labelled_only": False}])],
) -> DatasetRecord:
    span = Span(body.version, body.since, body.until)
    return labels.make_dataset(store, model, body.name, span, body.labelled_only)
