"""Build a hierarchy from a labelled dataset, for a model that has none."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy.orm import Session

from calibrant.core.adjuster.hierarchy import Distance
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.latent_hierarchy import latent_hierarchy
from calibrant.core.predict import refuse_for_tags
from calibrant.errors import ConflictError, InputError
from calibrant.formats.export import parts
from calibrant.services import datasets, jobs, models
from calibrant.storage.store import Store
from calibrant.storage.tables import Model, Resource

KIND = "latent_hierarchy"
EXAMPLE: dict[str, Any] = {"dataset": "val", "replace": True}


class LatentRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [EXAMPLE]})

    dataset: str = Field(description="A labelled dataset.")
    vectors: Literal["features", "logits"] | None = Field(
        None, description="What to average for each class. By default features, if there are any."
    )
    by: Distance = Field("depth", description="The distance that fits use, and reports by default.")
    replace: bool = Field(False, description="Whether it may replace a stored hierarchy.")


def submit(
    store: Store, name: str, request: LatentRequest, idempotency_key: str | None = None
) -> jobs.JobRecord:
    model, body = models.get(store, name), request.model_dump()
    if job := jobs.retried(store, model, KIND, body, idempotency_key):
        return job
    refuse_for_tags(["hierarchy"] if model.task == "multilabel" else [])
    _open(store, name, request)
    with store.reading() as db:
        _refuse_to_replace(db, model, request)
    return jobs.submit(
        store, model, KIND, body, datasets=[request.dataset], idempotency_key=idempotency_key
    )


def build(
    store: Store,
    model: Model,
    request: LatentRequest,
    check_cancelled: Callable[[], None],
    finish: Callable[[Session, dict[str, Any]], None],
) -> None:
    """Build and store it. `finish` is given the result, inside the transaction that stores it."""
    data, vectors = _open(store, model.name, request)
    hierarchy, warnings = latent_hierarchy(
        replace(data, check_cancelled=check_cancelled),
        model.classes,
        vectors == "features",
        request.by,
    )
    with (
        store.blobs.adding(parts.dump(hierarchy)) as blob,
        models.editing(store, model) as (db, current),
    ):
        _refuse_to_replace(db, current, request)  # One may have been stored while the job ran.
        models.set_resource(db, current, "hierarchy", blob)
        finish(db, {"vectors": vectors, "depth": len(hierarchy.levels) - 1, "warnings": warnings})


def _open(store: Store, name: str, request: LatentRequest) -> tuple[LabelledData, str]:
    need_logits = request.vectors == "logits"
    data = datasets.open_dataset(store, name, request.dataset, need_logits=need_logits).known()
    has_features = data.outputs.features is not None
    if request.vectors == "features" and not has_features:
        cause = f"The dataset {request.dataset!r} has no features."
        raise InputError("missing_features", cause, "Upload some, or leave `vectors` out.")
    if (seen := int((data.class_sizes > 0).sum())) < 2:
        cause = f"The dataset {request.dataset!r} has labelled rows of {seen} classes."
        raise InputError("missing_labels", cause, "Use a dataset with labels for every class.")
    return data, request.vectors or ("features" if has_features else "logits")


def _refuse_to_replace(db: Session, model: Model, request: LatentRequest) -> None:
    if not request.replace and db.get(Resource, (model.id, "hierarchy")) is not None:
        raise ConflictError(
            code="hierarchy_exists",
            cause=f"The model {model.name!r} already has a hierarchy.",
            remedy='Send "replace": true to discard it for a latent one.',
        )
