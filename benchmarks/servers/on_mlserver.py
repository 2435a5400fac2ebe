"""MLServer in its fastest form: inference in the server's process, and no logs or metrics."""

import asyncio

import uvloop
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse
from work import PORT, adjust


class Adjusted(MLModel):
    async def predict(self, payload):
        indices, confidences = adjust(NumpyCodec.decode_input(payload.inputs[0]))
        outputs = [
            NumpyCodec.encode_output("indices", indices),
            NumpyCodec.encode_output("confidences", confidences),
        ]
        return InferenceResponse(model_name=self.name, outputs=outputs)


async def main():
    settings = Settings(
        host="127.0.0.1",  # For gRPC too, which cannot be turned off.
        http_port=PORT,
        grpc_port=0,
        metrics_endpoint=None,
        parallel_workers=0,
        debug=False,
    )
    await MLServer(settings).start([ModelSettings(name="bench", implementation=Adjusted)])


if __name__ == "__main__":
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
    asyncio.run(main())
