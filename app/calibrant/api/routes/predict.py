"""Adjusted predictions. `api.hot` answers them; the route here describes them."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel, ConfigDict, Field
from starlette.types import ASGIApp

from calibrant.api.auth import needs
from calibrant.api.dependencies import ModelName
from calibrant.api.predict.handler import PREDICT, PredictHandler, answering_predictions
from calibrant.core.outputs import Kind
from calibrant.core.predict import INCLUDES
from calibrant.services.version_cache import VersionCache
from calibrant.storage.store import Store
from calibrant.tuning import tune_for_arrays

router = APIRouter(tags=["predict"])

BINARY = {"schema": {"type": "string", "format": "binary"}}


class PredictRequest(BaseModel):
    """`logits` or `probabilities`, with or without `features`; or `features` alone."""

    model_config = ConfigDict(extra="forbid")

    logits: list[list[float]] | list[float] | None = Field(
        None, description="A row an input and a column a class; or one number a row, if binary."
    )
    probabilities: list[list[float]] | list[float] | None = None
    features: list[list[float]] | None = Field(None, description="What enters the model's head.")
    ids: list[str | int] | None = Field(None, description="One a row, to match late labels by.")
    prior: Literal["balanced"] | list[float] | dict[str, float] | None = Field(
        None, description="The class mix to answer for, instead of the version's own."
    )
    labels: Any = Field(None, description="Passed over, so that a dataset can be sent as it is.")


class Ranking(BaseModel):
    """The best `top_k` decisions of each row, best first under the version's rule."""

    labels: list[list[str]]
    indices: list[list[int]]
    confidences: list[list[float]]


class Predictions(BaseModel):
    """Every list has one entry a row. Fields that were not asked for are left out."""

    version: int
    labels: list[str]
    indices: list[int]
    confidences: list[float] = Field(description="The calibrated probability of each label.")
    top_k: Ranking | None = None
    probabilities: list[list[float]] | None = None
    logits: list[list[float | None]] | None = Field(None, description="Null for a masked class.")
    sets: list[list[str]] | None = None
    abstain: list[bool] | None = Field(None, description="Always there if fitted for.")
    ancestors: list[str] | None = None
    expected_cost: list[float] | None = None
    ood_scores: list[float] | None = None


@router.post(
    PREDICT,
    summary="Predict",
    responses={
        200: {
            "description": "JSON, or npz for `Accept: application/x-npz`.",
            "content": {"application/x-npz": BINARY},
        }
    },
    openapi_extra=needs("predict")
    | {
        "requestBody": {
            "required": True,
            "content": {
                "application/json": {
                    "schema": PredictRequest.model_json_schema(),
                    "example": {"logits": [[2.0, 0.5, -1.0], [0.1, 1.2, 1.1]]},
                },
                "application/x-npy": BINARY,
                "application/x-npz": BINARY,
            },
        }
    },
)
async def predict(
    model: ModelName,
    version: Annotated[int | None, Query(ge=0, description="By default, the live one.")] = None,
    top_k: Annotated[int | None, Query(ge=1, description="Rank this many decisions.")] = None,
    include: Annotated[
        list[str] | None, Query(description=f"With commas or repeated: {', '.join(INCLUDES)}.")
    ] = None,
    prior: Annotated[
        str | None, Query(description="`balanced`, or a share for each class, with commas.")
    ] = None,
    input: Annotated[Kind, Query(description="What an npy body holds.")] = "logits",
) -> Predictions:
    """Adjust a classifier's outputs. For more than a few rows, npy is several times faster."""
    raise AssertionError("`middleware` answers before the router is reached")


def middleware(app: ASGIApp, store: Store) -> ASGIApp:
    return answering_predictions(app)


@asynccontextmanager
async def lifespan(store: Store) -> AsyncIterator[dict[str, PredictHandler]]:
    tune_for_arrays()
    # A busy thread keeps the interpreter for 5 ms by default: the time of fifty small predictions.
    sys.setswitchinterval(0.0002)
    versions = VersionCache(store, store.settings.version_cache_bytes)
    with versions.following(), closing(PredictHandler(versions)) as desk:
        yield {"desk": desk}
