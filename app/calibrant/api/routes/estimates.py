"""Accuracy under shift: for one model's dataset, and along lines across models."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from calibrant.api.admission import COMPUTE_LIMIT
from calibrant.api.auth import needs
from calibrant.api.dependencies import CallerDep, IdempotencyKey, ModelName, StoreDep
from calibrant.api.routes.datasets import DatasetName
from calibrant.api.routes.versions import VersionQuery
from calibrant.services.jobs import JobRecord
from calibrant.services.shift import estimates, lines
from calibrant.services.shift.estimates import DatasetEstimate
from calibrant.services.shift.lines import Groups, LineRequest, Lines

router = APIRouter(prefix="/v1", tags=["shift"])

_REFERENCE = "A labelled dataset from before the shift; by default the version's own."
ReferenceQuery = Annotated[str | None, Query(description=_REFERENCE)]

_ESTIMATE = "/models/{model}/datasets/{dataset}/ood-estimate"
_LINE_EXAMPLE = {
    "models": [
        {"name": "small", "id_accuracy": 0.70, "id_lca": 6.9, "ood_accuracy": 0.21},
        {"name": "medium", "id_accuracy": 0.76, "id_lca": 6.5, "ood_accuracy": 0.28},
        {"name": "wide", "id_accuracy": 0.80, "id_lca": 6.6, "ood_accuracy": 0.27},
        {"name": "large", "id_accuracy": 0.78, "id_lca": 6.0, "ood_accuracy": 0.41},
        {"name": "new", "id_accuracy": 0.77, "id_lca": 6.2, "ood_accuracy": None},
    ]
}


class AdaptBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    reference: str | None = Field(default=None, description=_REFERENCE)
    version: int | None = Field(
        default=None, ge=0, description="Whose objective and guarantees to keep."
    )
    method: str = Field(default="auto", description="How to fit for the new mix.")
    promote: bool = Field(
        default=False,
        description="Go live, if a new class mix explains the drift "
        "and the version gains under every plausible mix.",
    )


@router.get(
    _ESTIMATE,
    summary="Estimate accuracy on a dataset without its labels",
    dependencies=COMPUTE_LIMIT,
)
def get_estimate(
    store: StoreDep,
    model: ModelName,
    dataset: DatasetName,
    reference: ReferenceQuery = None,
    version: VersionQuery = None,
    learn: Annotated[
        bool, Query(description="Learn from the model's other labelled, shifted datasets.")
    ] = True,
) -> DatasetEstimate:
    """The metrics are null when `withheld` says why. `cost` needs costs, and `lca` a hierarchy."""
    return estimates.of_dataset(store, model, dataset, version, reference, learn)


@router.post(
    f"{_ESTIMATE}/adapt",
    summary="Fit a version for a dataset's class mix",
    status_code=202,
    dependencies=COMPUTE_LIMIT,
)
def post_adapt(
    store: StoreDep,
    model: ModelName,
    dataset: DatasetName,
    response: Response,
    body: Annotated[AdaptBody | None, Body(examples=[{"reference": "val"}])] = None,
    idempotency_key: IdempotencyKey = None,
) -> JobRecord:
    """Queues a fit on the reference, with the estimate's `class_prior` as its `prior`."""
    body = body or AdaptBody()
    job = estimates.adapt(
        store,
        model,
        dataset,
        body.version,
        body.reference,
        method=body.method,
        promote=body.promote,
        idempotency_key=idempotency_key,
    )
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.get(
    "/ood-estimates/groups",
    summary="List the stored models that a line can compare",
    openapi_extra=needs("read", any_model=True),
)
def get_groups(store: StoreDep, caller: CallerDep) -> Groups:
    """Models are grouped by their class names, in any order."""
    return lines.groups(store, caller.models)


@router.post(
    "/ood-estimates/line",
    summary="Estimate shifted accuracy from other models'",
    openapi_extra=needs("read", any_model=True),
    dependencies=COMPUTE_LIMIT,
)
def post_line(
    store: StoreDep,
    caller: CallerDep,
    body: Annotated[LineRequest, Body(examples=[_LINE_EXAMPLE])],
) -> Lines:
    """Give each model's figures, or `id_dataset` and `ood_dataset` to use stored models."""
    return lines.fit(store, body, partial(caller.require, "read"))
