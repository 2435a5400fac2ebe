"""The Open Inference Protocol (KServe v2) over REST. `api.hot` answers its infer routes."""

from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field

from calibrant import __version__
from calibrant.api.auth import needs
from calibrant.api.dependencies import ModelName
from calibrant.api.predict.handler import INFER, INFER_VERSION, PredictHandler
from calibrant.api.routes.predict import BINARY
from calibrant.api.routes.versions import VersionNumber
from calibrant.api.uploads import upload_body
from calibrant.formats.wire import inference_protocol

router = APIRouter(tags=["open inference protocol"])


async def _desk(request: Request) -> PredictHandler:
    desk: PredictHandler = request.state.desk
    return desk


DeskDep = Annotated[PredictHandler, Depends(_desk)]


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
    inputs: list[TensorMetadata] = Field(description="Send one of them.")
    outputs: list[TensorMetadata]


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
    inputs: list[Tensor]
    outputs: list[RequestedOutput] | None = None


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
async def model_metadata(model: ModelName, desk: DeskDep) -> ModelMetadata:
    """The tensors are those of the live version."""
    return await _metadata(desk, model, None)


@router.get(
    "/v2/models/{model}/versions/{version}",
    summary="Describe a version",
    openapi_extra=needs("predict"),
)
async def version_metadata(
    model: ModelName, version: VersionNumber, desk: DeskDep
) -> ModelMetadata:
    return await _metadata(desk, model, version)


@router.get("/v2/models/{model}/ready", summary="Is a model ready?", openapi_extra=needs("predict"))
async def model_ready(model: ModelName, desk: DeskDep) -> ModelReady:
    """Asking loads the live version, so that the first prediction is as quick as the rest."""
    await desk.find(model, None)
    return ModelReady(name=model)


@router.get(
    "/v2/models/{model}/versions/{version}/ready",
    summary="Is a version ready?",
    openapi_extra=needs("predict"),
)
async def version_ready(model: ModelName, version: VersionNumber, desk: DeskDep) -> ModelReady:
    await desk.find(model, version)
    return ModelReady(name=model)


@router.post(INFER, summary="Infer with the live version", **_infer_options())
async def infer(model: ModelName) -> InferenceResponse:
    raise AssertionError("`api.hot` answers before the router is reached")


@router.post(INFER_VERSION, summary="Infer with a version", **_infer_options())
async def infer_with_version(model: ModelName, version: VersionNumber) -> InferenceResponse:
    raise AssertionError("`api.hot` answers before the router is reached")


async def _metadata(desk: PredictHandler, model: str, version: int | None) -> ModelMetadata:
    loaded = await desk.find(model, version)
    numbers = await to_thread.run_sync(desk.versions.numbers, model)
    inputs, outputs = await to_thread.run_sync(inference_protocol.signature, loaded.adjuster)
    return ModelMetadata.model_validate(
        {"name": model, "versions": map(str, numbers), "inputs": inputs, "outputs": outputs}
    )
