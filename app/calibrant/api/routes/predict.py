"""Adjusted predictions in Calibrant's own formats: JSON, npy and npz."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import lru_cache
from typing import Any, Literal, NamedTuple, get_args
from urllib.parse import parse_qsl

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field, create_model

from calibrant.api.auth import needs
from calibrant.api.dependencies import ModelName
from calibrant.api.predictions import (
    RAW_BYTES,
    SMALL_BYTES,
    PredictHandler,
    Prediction,
    Reply,
)
from calibrant.core.data.priors import NamedPrior
from calibrant.core.outputs import KINDS, Kind
from calibrant.core.predict import INCLUDES, PredictionArrays
from calibrant.errors import InputError, UnsupportedFormatError
from calibrant.formats.wire import native
from calibrant.results import predictions
from calibrant.services.predictions import Batch, Plan, planned
from calibrant.services.version_cache import Loaded, VersionCache
from calibrant.storage.store import Store
from calibrant.tuning import tune_for_arrays

router = APIRouter(tags=["predict"])

BINARY = {"schema": {"type": "string", "format": "binary"}}
JSON, NPY, NPZ = b"application/json", b"application/x-npy", b"application/x-npz"

_LOOP_BYTES = {JSON: SMALL_BYTES, NPY: RAW_BYTES, NPZ: SMALL_BYTES // 4}
_ALSO_JSON = (b"", b"application/x-www-form-urlencoded")  # What `curl -d` calls everything.

Matrix = list[list[float]] | list[list[list[float]]]
Scores = Matrix | list[float] | list[dict[str, float]]


class PredictRequest(BaseModel):
    """`logits` or `probabilities`, with or without `features`; or `features` alone."""

    model_config = ConfigDict(extra="forbid")

    logits: Scores | None = Field(
        None,
        description="[rows, classes] or [batch, tokens, classes]; one number a row, if binary; or "
        "an object a row, with the log probabilities of the likeliest classes.",
    )
    probabilities: Scores | None = None
    features: Matrix | None = Field(None, description="What enters the model's head.")
    outputs: Scores | None = Field(None, description="Of the kind that the version was fitted on.")
    amounts: list[float] | None = Field(None, description="What is at stake in each row.")
    segments: dict[str, list[str | float | bool | None]] | None = Field(
        None, description="Each segment column by name, with one value a row."
    )
    ids: list[str | int] | None = Field(None, description="One a row, to match late labels by.")
    prior: Literal["balanced"] | list[float] | dict[str, float] | None = Field(
        None, description="The class prior to answer for, instead of the version's own."
    )
    labels: Any = Field(None, description="Passed over, so that a dataset can be sent as it is.")
    weights: Any = Field(None, description="Passed over.")
    groups: Any = Field(None, description="Passed over.")


def _schema(result: type, description: str, **nested: Any) -> Any:
    """The JSON form of one of the library's results, for the OpenAPI document."""
    fields: dict[str, Any] = {
        name: (nested.get(name, kind), Field(None if optional else ..., description=meaning))
        for name, (kind, meaning) in predictions.json_fields(result).items()
        for optional in [type(None) in get_args(kind)]
    }
    return create_model(result.__name__, __doc__=description, **fields)


Predictions = _schema(
    predictions.Predictions,
    "Every list has one entry a row. Fields that were not asked for are left out. For "
    "[batch, tokens, classes], each entry is itself a list with one entry a token.",
    top_k=_schema(predictions.Ranking, predictions.Ranking.__doc__ or "") | None,
)

_QUERY: dict[str, tuple[dict[str, Any], str]] = {
    "version": ({"type": "integer", "minimum": 0}, "By default, the live one."),
    "top_k": ({"type": "integer", "minimum": 1}, "Rank this many decisions."),
    "include": (
        {"type": "array", "items": {"type": "string"}},
        f"With commas or repeated: {', '.join(INCLUDES)}.",
    ),
    "prior": ({"type": "string"}, "`balanced`, or a share for each class, with commas."),
    "input": (
        {"type": "string", "enum": list(KINDS)},
        "What an npy body holds. By default, what the version was fitted on.",
    ),
}


@router.post(
    "/v1/models/{model}/predict",
    summary="Predict",
    response_model=Predictions,
    responses={
        200: {
            "description": "JSON, or npz for `Accept: application/x-npz`.",
            "content": {"application/x-npz": BINARY},
        }
    },
    openapi_extra=needs("predict")
    | {
        "parameters": [
            {"name": name, "in": "query", "required": False, "schema": schema, "description": text}
            for name, (schema, text) in _QUERY.items()
        ],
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
        },
    },
)
async def predict(request: Request, model: ModelName) -> Prediction:
    """Adjust a classifier's outputs. For more than a few rows, npy is several times faster."""
    return Prediction(model, NativeCodec(request))


class NativeCodec:
    def __init__(self, request: Request) -> None:
        self.headers = request.scope["header_map"]
        self._query = _query(request.scope["query_string"])
        self._media_type = _media_type(self.headers.get(b"content-type", b""))
        self.version, self.loop_bytes = self._query.version, _LOOP_BYTES[self._media_type]

    def read(self, body: bytes, loaded: Loaded, admit: native.Admit) -> tuple[native.Rows, Plan]:
        query, adjuster = self._query, loaded.adjuster
        if self._media_type == JSON:
            rows = native.from_json(body, adjuster, admit)
        elif self._media_type == NPY:
            rows = native.from_npy(body, query.input or adjuster.input)
        else:
            rows = native.from_npz(body, adjuster, admit)
        if rows.prior is not None and query.prior is not None:
            cause = "There is a `prior` in both the query and the body."
            raise InputError("bad_prior", cause, "Give one of them.")
        prior = query.prior if rows.prior is None else rows.prior
        return rows, planned(loaded, query.top_k, query.include, prior)

    def write(self, loaded: Loaded, batch: Batch, answers: PredictionArrays) -> Reply:
        if NPZ in self.headers.get(b"accept", b""):
            return native.to_npz(loaded.number, answers, batch.shape), ((b"content-type", NPZ),)
        return native.to_json(loaded.number, answers, batch.shape), ((b"content-type", JSON),)


class _Query(NamedTuple):
    version: int | None
    top_k: int | None
    include: tuple[str, ...]
    prior: NamedPrior | None
    input: Kind | None


@lru_cache(maxsize=128)
def _query(query_string: bytes) -> _Query:
    """A parameter that is left empty counts as left out."""
    pairs = parse_qsl(query_string.decode("latin-1"))
    given: dict[str, Any] = dict(pairs)
    if given.get("input", "logits") not in KINDS:
        cause = f"`input` is {given['input'][:40]!r}."
        raise InputError("invalid_request", cause, f"Use one of {', '.join(KINDS)}.")
    return _Query(
        whole_number("version", given.get("version")),
        whole_number("top_k", given.get("top_k")),
        tuple(value for name, value in pairs if name == "include"),
        native.text_prior(given["prior"]) if "prior" in given else None,
        given.get("input"),
    )


@lru_cache(maxsize=32)
def _media_type(content_type: bytes) -> bytes:
    media_type = content_type.partition(b";")[0].strip().lower()
    if media_type in _ALSO_JSON:
        return JSON
    if media_type in _LOOP_BYTES:
        return media_type
    raise UnsupportedFormatError(
        code="unsupported_format",
        cause=f"A prediction's body cannot be of type {media_type[:60].decode('latin-1')!r}.",
        remedy="Send application/json, application/x-npy or application/x-npz, as in: "
        "curl -H 'Content-Type: application/x-npy' --data-binary @logits.npy",
    )


def whole_number(name: str, text: str | None) -> int | None:
    if text is None:
        return None
    if text.isascii() and text.isdigit() and len(text) <= 18:
        return int(text)
    raise InputError("invalid_request", f"`{name}` is {text[:40]!r}.", "Give a whole number.")


@asynccontextmanager
async def lifespan(store: Store) -> AsyncIterator[dict[str, PredictHandler]]:
    tune_for_arrays()
    # A busy thread keeps the interpreter for 5 ms by default: the time of fifty small predictions.
    sys.setswitchinterval(0.0002)
    versions = VersionCache(store, store.settings.version_cache_bytes)
    with versions.following(), closing(PredictHandler(versions)) as handler:
        yield {"predictions": handler}
