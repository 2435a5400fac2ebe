"""Fits, and the methods that they can use."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Response
from pydantic import BaseModel, ConfigDict, Field

from calibrant.api.auth import needs
from calibrant.api.dependencies import IdempotencyKey, ModelName, StoreDep
from calibrant.core.data.spec import Objective
from calibrant.core.methods.base import Need
from calibrant.core.request import FitRequest
from calibrant.core.selection import METHODS
from calibrant.services import fits
from calibrant.services.jobs import JobRecord

router = APIRouter(prefix="/v1", tags=["fits"])

Share = Annotated[float, Field(gt=0, lt=1)]


class FitBody(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    dataset: str = Field(description="A labelled dataset that the model was not trained on.")
    method: str = Field(
        "auto", description="A method, or a chain of them joined by `+`.", examples=[*METHODS]
    )
    objective: Objective | None = Field(None, description="By default, what the method is for.")
    params: dict[str, Any] | None = Field(None, description="Pins what would else be fitted.")
    prior: Literal["validation", "balanced"] | list[float] | dict[str, float] | None = Field(
        None, description="The class mix of deployment: a name, or each class's share or count."
    )
    coverage: Share | None = Field(None, description="Fits prediction sets with this coverage.")
    coverage_by: Literal["marginal", "class"] = Field(
        "marginal", description="Cover rows on average, or each class, with rare classes pooled."
    )
    target_accuracy: Share | None = Field(
        None, description="Flags rows to hand to a person, so that the rest are this accurate."
    )
    promote: bool = Field(False, description="Go live, if it is no worse than the live version.")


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
    body: Annotated[FitBody, Body(examples=[{"dataset": "val", "method": "mla"}])],
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> JobRecord:
    """The job's `result` has the new `version`, whether it was `promoted`, and the `reason`."""
    request = FitRequest(**body.model_dump(exclude={"dataset", "promote"}, exclude_none=True))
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
