"""Fits, and the methods that they can use."""

from dataclasses import dataclass, field, fields
from typing import Annotated

from fastapi import APIRouter, Body, Response
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from calibrant.api.auth import needs
from calibrant.api.dependencies import IdempotencyKey, ModelName, StoreDep
from calibrant.core.data.spec import Objective
from calibrant.core.methods.base import Need
from calibrant.core.request import FitRequest
from calibrant.core.selection import METHODS
from calibrant.services import fits
from calibrant.services.jobs import JobRecord
from calibrant.services.versions import describe_fields

router = APIRouter(prefix="/v1", tags=["fits"])


@dataclass(frozen=True, kw_only=True)
class FitBody(FitRequest):
    __pydantic_config__ = ConfigDict(
        extra="forbid", allow_inf_nan=False, json_schema_extra=describe_fields
    )

    dataset: str = field(metadata={"max_length": 200})
    """A labelled dataset that the model was not trained on."""
    promote: bool = False
    """Go live, if the promotion guard allows it."""


def _without_nulls(body: object) -> object:
    """A field that is null is one that is left out."""
    return {k: v for k, v in body.items() if v is not None} if isinstance(body, dict) else body


class MethodRecord(BaseModel):
    name: str
    summary: str
    objective: Objective = Field(description="Its default.")
    needs: list[Need]
    params: dict[str, str] = Field(description="What `params` can pin, and to what.")


@router.post("/models/{model}/fits", summary="Fit a version", status_code=202)
def post_fit(
    store: StoreDep,
    model: ModelName,
    body: Annotated[
        FitBody,
        BeforeValidator(_without_nulls),
        Body(examples=[{"dataset": "val", "method": "mla"}]),
    ],
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> JobRecord:
    """The job's `result` has the new `version`, whether it was `promoted`, and the `reason`."""
    request = FitRequest(**{each.name: getattr(body, each.name) for each in fields(FitRequest)})
    job = fits.submit(store, model, body.dataset, request, body.promote, idempotency_key)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.get("/methods", summary="List the methods", openapi_extra=needs("any"))
def list_methods() -> list[MethodRecord]:
    return [
        MethodRecord(
            name=method.name,
            summary=method.summary,
            objective=method.objective,
            needs=list(method.needs),
            params={name: str(param) for name, param in method.params.items()},
        )
        for method in METHODS.values()
    ]
