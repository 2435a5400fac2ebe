"""How a model's classes are related."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from calibrant.api.dependencies import IdempotencyKey, ModelName, StoreDep
from calibrant.api.uploads import DryRun, UploadedFile, dry_run_reply, upload_body
from calibrant.core.adjuster.hierarchy import Distance, hierarchy_document
from calibrant.core.predict import refuse_for_tags
from calibrant.formats.reading import reading_of
from calibrant.formats.resources.hierarchy import read_hierarchy
from calibrant.services import latent, models
from calibrant.services.jobs import JobRecord

router = APIRouter(prefix="/v1/models/{model}/hierarchy", tags=["hierarchies and costs"])

SCHEMA = {
    "type": ["object", "array"],
    "description": 'Nested names, or {"edges": [{"parent", "child"}]}, or {"paths": ["a/b/c"]}.',
}
EXAMPLE = {"animal": {"mammal": ["cat", "dog"], "bird": []}}


class Edge(BaseModel):
    parent: str
    child: str


class HierarchyRecord(BaseModel):
    kind: Literal["tree", "clusters"]
    by: Distance = Field(description="The distance that fits use, and reports by default.")
    classes: list[str]
    depth: int = Field(description="The number of levels below the root.")
    edges: list[Edge] | None = Field(None, description="Of a tree, with parents before children.")
    clusters: list[list[int]] | None = Field(
        None,
        description="Of a latent hierarchy: each class's cluster at each level, coarsest first.",
    )
    warnings: list[str] = Field([], description="How the upload was read. Only a PUT has any.")


@router.put(
    "",
    summary="Store the hierarchy",
    openapi_extra=upload_body(SCHEMA, EXAMPLE),
    response_model_exclude_none=True,
)
def put_hierarchy(
    store: StoreDep,
    model: ModelName,
    source: UploadedFile,
    by: Annotated[Distance | None, Query(description="A tree's default is `information`.")] = None,
    dry_run: DryRun = False,
) -> HierarchyRecord:
    """Takes pairs, paths, a column a level, linked records or nested JSON. Versions keep a copy."""
    row = models.get(store, model)
    refuse_for_tags(["hierarchy"] if row.task == "multilabel" else [])
    hierarchy, warnings = read_hierarchy(source, row.classes, by)
    if dry_run:
        return dry_run_reply(reading_of(hierarchy, row.classes, warnings))
    models.put_resource(store, row, "hierarchy", hierarchy)
    return HierarchyRecord(**hierarchy_document(hierarchy), warnings=warnings)


@router.get("", summary="Get the hierarchy", response_model_exclude_none=True)
def get_hierarchy(store: StoreDep, model: ModelName) -> HierarchyRecord:
    """The reply can be stored again, or given to `calibrant.training.LcaSoftLabelLoss`."""
    return HierarchyRecord(**hierarchy_document(models.get_resource(store, model, "hierarchy")))


@router.delete("", summary="Delete the hierarchy", status_code=204)
def delete_hierarchy(store: StoreDep, model: ModelName) -> None:
    models.delete_resource(store, model, "hierarchy")


@router.post("/latent", summary="Build a hierarchy from a dataset", status_code=202)
def build_latent_hierarchy(
    store: StoreDep,
    model: ModelName,
    request: latent.LatentRequest,
    idempotency_key: IdempotencyKey = None,
) -> JobRecord:
    """A job clusters the classes by their mean features or logits, and stores the result."""
    return latent.submit(store, model, request, idempotency_key)
