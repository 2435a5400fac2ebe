"""Live traffic: estimates over time, late labels, datasets of what was served, label requests."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Annotated, Any

from anyio import move_on_after, to_thread
from fastapi import APIRouter, Body, Depends, Path, Query
from pydantic import BaseModel, ConfigDict, Field, SkipValidation

from calibrant.api.admission import COMPUTE_LIMIT
from calibrant.api.dependencies import ModelName, StoreDep
from calibrant.api.routes.datasets import DatasetName
from calibrant.api.routes.estimates import ReferenceQuery
from calibrant.core.shift.label_requests import LabelledMetrics
from calibrant.formats.datasets.labels import LabelsAre
from calibrant.services.datasets import DatasetRecord
from calibrant.services.traffic import estimates, label_requests, labels, monitor, timeline
from calibrant.services.traffic.estimates import Unsaved
from calibrant.services.traffic.label_requests import LabelRequestRecord
from calibrant.services.traffic.labels import Received
from calibrant.services.traffic.timeline import Timeline
from calibrant.services.traffic.windows import Span
from calibrant.storage.store import Store

router = APIRouter(prefix="/v1/models/{model}", tags=["traffic"])

MOST_LABELS = 100_000
MOST_REQUESTED = 10_000
WRITE_PATIENCE_SECONDS = 5
"""How long reading the timeline waits for a write that it can do without."""

# The services check these in a thread. Pydantic would hold up predictions on the event loop.
RowId = SkipValidation[str | int]
Label = SkipValidation[str | bool | int | float | list[str | int | None] | None]

RequestId = Annotated[str, Path(description="The id of a label request.")]
LabelsAreQuery = Annotated[
    LabelsAre | None, Query(description="How to read labels when class names are numbers.")
]
OutOfScopeQuery = Annotated[str | None, Query(description="The label of rows of no class.")]


class LabelsBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    ids: list[RowId] = Field(
        min_length=1, max_length=MOST_LABELS, description="As sent to predict."
    )
    labels: list[Label] = Field(
        max_length=MOST_LABELS,
        description="Class names or column indices, or a list of them for each row of a "
        "multi-label model. Null withdraws a label.",
    )


class DatasetBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    version: int | None = Field(None, ge=0, description="By default, what any version served.")
    since: datetime | None = None
    until: datetime | None = None
    labelled_only: bool = True


class LabelRequestBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    rows: int = Field(100, ge=1, le=MOST_REQUESTED, description="How many rows to label.")
    version: int | None = Field(None, ge=0, description="The version to measure; by default live.")
    seed: int | None = Field(None, ge=0, description="Makes the choice of rows repeatable.")


class TrafficLabelRequestBody(LabelRequestBody):
    since: datetime | None = None
    until: datetime | None = None


class AnswerBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    labels: list[Label] = Field(
        min_length=1,
        max_length=MOST_REQUESTED,
        description="One for each requested row, in that order. Null skips a row.",
    )


@asynccontextmanager
async def lifespan(store: Store) -> AsyncIterator[dict[str, Any]]:
    with monitor.monitoring(store):
        yield {"monitor": monitor.monitor_for(store)}


def _flush(store: StoreDep) -> None:
    monitor.flush(store)


async def _writes_around(store: StoreDep) -> AsyncIterator[Unsaved]:
    """Write this process's rows before taking a compute slot, and new estimates after."""

    async def if_quick(write: Callable[[], None]) -> None:
        with move_on_after(WRITE_PATIENCE_SECONDS):
            await to_thread.run_sync(monitor.attempt, write, abandon_on_cancel=True)

    await if_quick(lambda: monitor.flush(store, WRITE_PATIENCE_SECONDS))
    yield (unsaved := Unsaved())
    await if_quick(lambda: estimates.save(store, unsaved))


FLUSH = Depends(_flush)
WRITES_AROUND = Depends(_writes_around, scope="function")


@router.get(
    "/traffic",
    summary="See estimated and realised metrics, class mix and drift over time",
    dependencies=[WRITES_AROUND, *COMPUTE_LIMIT],
)
def get_traffic(
    store: StoreDep,
    model: ModelName,
    unsaved: Annotated[Unsaved, WRITES_AROUND],
    version: Annotated[int | None, Query(ge=0, description="By default, all of them.")] = None,
    reference: ReferenceQuery = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: Annotated[int, Query(ge=1, le=200, description="The newest windows to return.")] = 48,
) -> Timeline:
    return timeline.get(store, model, Span(version, since, until), reference, limit, unsaved)


@router.delete("/traffic", summary="Delete all that is kept of a model's traffic", status_code=204)
def delete_traffic(store: StoreDep, model: ModelName) -> None:
    monitor.clear(store, model)


@router.post(
    "/traffic/labels", summary="Label rows that were served with ids", dependencies=[FLUSH]
)
def post_labels(
    store: StoreDep,
    model: ModelName,
    body: Annotated[LabelsBody, Body(examples=[{"ids": ["a1", "a2"], "labels": ["cat", "dog"]}])],
    labels_are: LabelsAreQuery = None,
    out_of_scope: OutOfScopeQuery = None,
) -> Received:
    """Labels of rows that were not kept are accepted, and then forgotten."""
    return labels.post(store, model, body.ids, body.labels, labels_are, out_of_scope or None)


@router.post(
    "/traffic/datasets",
    summary="Make a dataset of sampled traffic",
    status_code=201,
    dependencies=[FLUSH, *COMPUTE_LIMIT],
)
def post_dataset(
    store: StoreDep,
    model: ModelName,
    body: Annotated[DatasetBody, Body(examples=[{"name": "served", "labelled_only": False}])],
) -> DatasetRecord:
    span = Span(body.version, body.since, body.until)
    return labels.make_dataset(store, model, body.name, span, body.labelled_only)


@router.post(
    "/datasets/{dataset}/label-requests",
    summary="Choose the rows of a dataset that are worth labelling",
    status_code=201,
    dependencies=COMPUTE_LIMIT,
)
def post_dataset_label_request(
    store: StoreDep,
    model: ModelName,
    dataset: DatasetName,
    body: Annotated[LabelRequestBody, Body(examples=[{"rows": 100}])],
) -> LabelRequestRecord:
    return label_requests.of_dataset(store, model, dataset, body.rows, body.version, body.seed)


@router.post(
    "/traffic/label-requests",
    summary="Choose the served rows that are worth labelling",
    status_code=201,
    dependencies=[FLUSH, *COMPUTE_LIMIT],
)
def post_traffic_label_request(
    store: StoreDep,
    model: ModelName,
    body: Annotated[TrafficLabelRequestBody, Body(examples=[{"rows": 100}])],
) -> LabelRequestRecord:
    span = Span(body.version, body.since, body.until)
    return label_requests.of_traffic(store, model, span, body.rows, body.seed)


@router.get("/label-requests/{request_id}", summary="See a label request and its metrics")
def get_label_request(
    store: StoreDep, model: ModelName, request_id: RequestId
) -> LabelRequestRecord:
    return label_requests.get(store, model, request_id)


_ANSWER = "Send the requested labels, and get unbiased metrics"


def _dataset_in_path(dataset: DatasetName) -> None:
    """A request outlives its dataset, so the name is not looked up."""


@router.put("/label-requests/{request_id}", summary=_ANSWER)
@router.put("/traffic/label-requests/{request_id}", summary=_ANSWER)
@router.put(
    "/datasets/{dataset}/label-requests/{request_id}",
    summary=_ANSWER,
    dependencies=[Depends(_dataset_in_path)],
)
def put_requested_labels(
    store: StoreDep,
    model: ModelName,
    request_id: RequestId,
    body: Annotated[AnswerBody, Body(examples=[{"labels": ["cat", "dog"]}])],
    labels_are: LabelsAreQuery = None,
    out_of_scope: OutOfScopeQuery = None,
) -> LabelledMetrics:
    """The three paths are one route. Labels that are sent again replace the earlier ones."""
    outside = out_of_scope or None
    return label_requests.answer(store, model, request_id, body.labels, labels_are, outside)


@router.delete("/label-requests/{request_id}", summary="Delete a label request", status_code=204)
def delete_label_request(store: StoreDep, model: ModelName, request_id: RequestId) -> None:
    label_requests.delete(store, model, request_id)
