"""Call a server with KServe's own client, in KServe's environment, and print what it got."""

import asyncio
import json
import sys

import numpy as np
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig
from kserve.protocol.infer_type import RequestedOutput


async def main(url, model, logits):
    client, logits = InferenceRESTClient(RESTConfig(protocol="v2")), json.loads(logits)
    ready = [
        await client.is_server_live(url),
        await client.is_server_ready(url),
        await client.is_model_ready(url, model),
    ]
    answers = []
    for datatype, binary in [("FP32", False), ("FP64", False), ("FP32", True), ("FP16", True)]:
        tensor = InferInput("logits", list(np.shape(logits)), datatype)
        tensor.set_data_from_numpy(np.array(logits, f"float{datatype[2:]}"), binary_data=binary)
        wanted = [RequestedOutput(name, {"binary_data": binary}) for name in ("labels", "indices")]
        request = InferRequest(model, [tensor], request_id="7", request_outputs=wanted)
        reply = await client.infer(url, request, model)
        labels, indices = (output.as_numpy() for output in reply.outputs)
        labels = [text.decode() if isinstance(text, bytes) else text for text in labels]
        answers.append({"id": reply.id, "labels": labels, "indices": indices.tolist()})
    print(json.dumps({"ready": ready, "answers": answers}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
