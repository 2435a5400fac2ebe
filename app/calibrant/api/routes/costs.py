"""What a model's mistakes cost."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from calibrant.api.dependencies import ModelName, StoreDep
from calibrant.api.uploads import DryRun, UploadedFile, dry_run_reply, upload_body
from calibrant.core.adjuster.costs import costs_document
from calibrant.core.predict import refuse_for_tags
from calibrant.formats.reading import reading_of
from calibrant.formats.resources.costs import LARGEST_COST, read_costs
from calibrant.services import models

router = APIRouter(prefix="/v1/models/{model}/costs", tags=["hierarchies and costs"])

SCHEMA = {
    "type": ["object", "array"],
    "description": '{"classes", "actions", "matrix", "per_amount"} with a row for each true '
    "class, or "
    '{"default", "entries": [{"true", "predicted", "cost"}]}.',
}
EXAMPLE = {"classes": ["cat", "dog", "bird"], "matrix": [[0, 1, 2], [1, 0, 2], [10, 5, 0]]}


class Entry(BaseModel):
    true: str
    predicted: str
    cost: float


class CostsRecord(BaseModel):
    kind: Literal["matrix", "sparse"]
    classes: list[str]
    actions: list[str] = Field(description="Decisions that are not classes, such as a review.")
    matrix: list[list[float]] | None = Field(
        None, description="A row for each true class; a column for each class, then each action."
    )
    per_amount: list[list[float]] | None = Field(
        None, description="Shaped like `matrix`. A row costs `matrix + amount * per_amount`."
    )
    default: float | None = Field(None, description="The cost of a mistake that has no entry.")
    defaults: dict[str, float] | None = Field(None, description="Decisions with another default.")
    entries: list[Entry] | None = None
    warnings: list[str] = Field([], description="How the upload was read. Only a PUT has any.")


@router.put(
    "",
    summary="Store the costs",
    openapi_extra=upload_body(SCHEMA, EXAMPLE),
    response_model_exclude_none=True,
)
def put_costs(
    store: StoreDep,
    model: ModelName,
    source: UploadedFile,
    default: Annotated[
        float | None,
        Query(ge=0, le=LARGEST_COST, description="For mistakes not listed. In a list it is 1."),
    ] = None,
    dry_run: DryRun = False,
) -> CostsRecord:
    """Takes a square table or a `true,predicted,cost` list. Versions keep their own copy."""
    row = models.get(store, model)
    refuse_for_tags(["costs"] if row.task == "multilabel" else [])
    costs, warnings = read_costs(source, row.classes, default)
    if dry_run:
        return dry_run_reply(reading_of(costs, row.classes, warnings))
    models.put_resource(store, row, "costs", costs)
    return CostsRecord(**costs_document(costs, row.classes), warnings=warnings)


@router.get("", summary="Get the costs", response_model_exclude_none=True)
def get_costs(store: StoreDep, model: ModelName) -> CostsRecord:
    """The reply can be stored again, or given to `calibrant.training.CsadaLoss`."""
    row, costs = models.get(store, model), models.get_resource(store, model, "costs")
    return CostsRecord(**costs_document(costs, row.classes))


@router.delete("", summary="Delete the costs", status_code=204)
def delete_costs(store: StoreDep, model: ModelName) -> None:
    models.delete_resource(store, model, "costs")
