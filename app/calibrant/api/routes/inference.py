"""The Open Inference Protocol (KServe v2) over REST."""

from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field

from calibrant import __version__
from calibrant.api.auth import needs
from calibrant.api.dependencies import ModelName
from calibrant.api.predictions import RAW_BYTES, SMALL_BYTES, PredictHandler, Prediction, Reply
from calibrant.api.routes.predict import BINARY, JSON, whole_number
from calibrant.api.routes.versions import VersionNumber
from calibrant.api.uploads import upload_body
from calibrant.core.predict import PredictionArrays
from calibrant.formats.wire import inference_protocol
from calibrant.formats.wire.native import Admit, Rows
from calibrant.services.predictions import Batch, Plan, planned
from calibrant.services.version_cache import Loaded

router = APIRouter(tags=["open inference protocol"])

HEADER_LENGTH = b"inference-header-content-length"


async def _handler(request: Request) -> PredictHandler:
    handler: PredictHandler = request.state.predictions
    return handler


HandlerDep = Annotated[PredictHandler, Depends(_handler)]


class Live(BaseModel):
    live: bool = True


class Ready(BaseModel):
    ready: bool = True


class ModelReady(Ready):
    name: str


class ServerMetadata(BaseModel):
    name: str = "calibrant"
    version: str = __version__
    extensions: list[str] = ["binary_tensor_data"]


class TensorMetadata(BaseModel):
    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str = "calibrant"
    inputs: list[TensorMetadata] = Field(description="Those that every request needs.")
    outputs: list[TensorMetadata] = Field(description="What a request that names none gets.")


class Tensor(TensorMetadata):
    parameters: dict[str, Any] | None = None
    data: list[Any] | None = Field(None, description="In row order. Absent if sent in binary.")


class RequestedOutput(BaseModel):
    name: str
    parameters: dict[str, Any] | None = None


class InferenceRequest(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] | None = Field(
        None, description="`top_k`, `include`, `prior` and `binary_data_output`."
    )
    inputs: list[Tensor] | None = None
    outputs: list[RequestedOutput] | list[Tensor] | None = Field(
        None, description="The outputs wanted; or, with no `inputs`, an upstream model's tensors."
    )


class InferenceResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    outputs: list[Tensor]


def _infer_options() -> dict[str, Any]:
    logits = {"name": "logits", "datatype": "FP32", "shape": [1, 3], "data": [2.0, 0.5, -1.0]}
    json = upload_body(InferenceRequest, {"inputs": [logits]})["requestBody"]["content"]
    binary = {"application/octet-stream": BINARY}
    content = {"application/json": json["application/json"], **binary}
    return {
        "description": "A binary body has its JSON's length in `Inference-Header-Content-Length`.",
        "response_model": InferenceResponse,
        "responses": {200: {"content": binary}},
        "openapi_extra": needs("predict") | {"requestBody": {"required": True, "content": content}},
    }


@router.get("/v2", summary="Describe the server", openapi_extra=needs("any"))
async def server_metadata() -> ServerMetadata:
    return ServerMetadata()


@router.get("/v2/health/live", summary="Is the server alive?", openapi_extra=needs("open"))
async def server_live() -> Live:
    return Live()


@router.get("/v2/health/ready", summary="Is the server ready?", openapi_extra=needs("open"))
async def server_ready() -> Ready:
    return Ready()


@router.get("/v2/models/{model}", summary="Describe a model", openapi_extra=needs("predict"))
async def model_metadata(model: ModelName, handler: HandlerDep) -> ModelMetadata:
    """The tensors are those of the live version."""
    return await _metadata(handler, model, None)


@router.get(
    "/v2/models/{model}/versions/{version}",
    summary="Describe a version",
    openapi_extra=needs("predict"),
)
async def version_metadata(
    model: ModelName, version: VersionNumber, handler: HandlerDep
) -> ModelMetadata:
    return await _metadata(handler, model, version)


@router.get("/v2/models/{model}/ready", summary="Is a model ready?", openapi_extra=needs("predict"))
async def model_ready(model: ModelName, handler: HandlerDep) -> ModelReady:
    """Asking loads the live version, so that the first prediction is as quick as the rest."""
    await handler.find(model, None)
    return ModelReady(name=model)


@router.get(
    "/v2/models/{model}/versions/{version}/ready",
    summary="Is a version ready?",
    openapi_extra=needs("predict"),
)
async def version_ready(
    model: ModelName, version: VersionNumber, handler: HandlerDep
) -> ModelReady:
    await handler.find(model, version)
    return ModelReady(name=model)


@router.post("/v2/models/{model}/infer", summary="Infer with the live version", **_infer_options())
async def infer(request: Request, model: ModelName) -> Prediction:
    return Prediction(model, InferenceCodec(request, None))


@router.post(
    "/v2/models/{model}/versions/{version}/infer",
    summary="Infer with a version",
    **_infer_options(),
)
async def infer_with_version(
    request: Request, model: ModelName, version: VersionNumber
) -> Prediction:
    return Prediction(model, InferenceCodec(request, whole_number("version", str(version))))


class InferenceCodec:
    _request: inference_protocol.Inference

    def __init__(self, request: Request, version: int | None) -> None:
        self.headers, self.version = request.scope["header_map"], version
        given = self.headers.get(HEADER_LENGTH)
        text = None if given is None else given.decode("latin-1")
        self._header_length = length = whole_number("Inference-Header-Content-Length", text)
        self.loop_bytes = SMALL_BYTES if length is None or length > SMALL_BYTES else RAW_BYTES

    def read(self, body: bytes, loaded: Loaded, admit: Admit) -> tuple[Rows, Plan]:
        asked = inference_protocol.read_request(body, self._header_length, loaded.adjuster, admit)
        self._request = asked
        return asked.rows, planned(loaded, asked.top_k, asked.include, asked.rows.prior)

    def write(self, loaded: Loaded, batch: Batch, answers: PredictionArrays) -> Reply:
        body, length = inference_protocol.write_reply(
            self._request, loaded.model, loaded.number, answers, batch.shape
        )
        if length is None:
            return body, ((b"content-type", JSON),)
        binary = (b"content-type", b"application/octet-stream")
        return body, (binary, (HEADER_LENGTH, b"%d" % length))


async def _metadata(handler: PredictHandler, model: str, version: int | None) -> ModelMetadata:
    loaded = await handler.find(model, version)
    numbers = await to_thread.run_sync(handler.versions.numbers, model)
    inputs, outputs = await to_thread.run_sync(inference_protocol.signature, loaded.adjuster)
    return ModelMetadata.model_validate(
        {"name": model, "versions": map(str, numbers), "inputs": inputs, "outputs": outputs}
    )
