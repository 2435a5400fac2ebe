"""Logits as the body and headers of a prediction request, in each encoding."""

import json

from benchmarks.support.service import npy

JSON = {"Content-Type": "application/json"}


def as_json(logits):
    return json.dumps({"logits": logits.tolist()}).encode(), JSON


def as_npy(logits):
    return npy(logits), {"Content-Type": "application/x-npy"}


def as_v2_json(logits):
    tensor = {"name": "logits", "datatype": "FP32", "shape": logits.shape}
    return json.dumps({"inputs": [tensor | {"data": logits.ravel().tolist()}]}).encode(), JSON


def as_v2_binary(logits):
    tensor = {"name": "logits", "datatype": "FP32", "shape": logits.shape}
    tensor["parameters"] = {"binary_data_size": logits.nbytes}
    header = json.dumps({"inputs": [tensor]}).encode()
    headers = {"Content-Type": "application/octet-stream"}
    return header + logits.tobytes(), headers | {
        "Inference-Header-Content-Length": str(len(header))
    }
