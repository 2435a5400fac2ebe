"""KServe's REST server, without gRPC or logs."""

import logging

import uvloop
from kserve import InferOutput, InferResponse, Model, ModelServer
from kserve.model_server import FASTAPI_APP_IMPORT_STRING
from kserve.protocol.rest.server import RESTServer
from work import PORT, adjust


class Adjusted(Model):
    async def predict(self, payload, headers=None):
        indices, confidences = adjust(payload.inputs[0].as_numpy())
        outputs = [
            InferOutput("indices", list(indices.shape), "INT64", indices),
            InferOutput("confidences", list(indices.shape), "FP32", confidences),
        ]
        return InferResponse(payload.id or "", self.name, outputs)


if __name__ == "__main__":
    model = Adjusted("bench")
    model.ready = True
    server = ModelServer(enable_grpc=False, enable_latency_logging=False)
    server.register_model(model)
    logging.disable(logging.INFO)
    # `ModelServer.start` always binds every interface, so its REST server is started here instead.
    rest = RESTServer(
        FASTAPI_APP_IMPORT_STRING, server.dataplane, server.model_repository_extension, PORT
    )
    rest.config.host, rest.config.access_log = "127.0.0.1", False
    uvloop.run(rest.start())
