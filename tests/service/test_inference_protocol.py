import json
import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton

from benchmarks.servers import REQUIREMENTS
from benchmarks.support.peers import CACHE, peer_python
from calibrant.api.routes.inference import InferenceResponse
from calibrant.core.outputs import Outputs
from calibrant.core.predict import Predictor
from tests.support.adjusters import (
    ADJUSTERS,
    ON_PROBABILITIES,
    PLAIN,
    TAGGER,
    WITH_COLUMNS,
    K,
    column_arrays,
    install,
    rows_for,
)
from tests.support.needs import need

EVERYTHING = ADJUSTERS["everything"]
LOGITS = (rows_for(PLAIN, 30).logits * 8).round() / 8  # Exact in every datatype.
VERSIONS = {
    "everything": EVERYTHING,
    "retrained": ADJUSTERS["retrained"],
    "tags": TAGGER,
    "probabilities": ON_PROBABILITIES,
    **{name: WITH_COLUMNS[name] for name in ("amounts", "segments")},
}
TENSOR = {"name": "logits", "datatype": "FP32", "shape": [1, K], "data": [0] * K}


def expected(adjuster=EVERYTHING, logits=LOGITS, **asked):
    return Predictor.asking(adjuster, **asked)(Outputs(logits)).arrays


def tensor(array, datatype, binary=True, name="logits"):
    made = triton.InferInput(name, list(array.shape), datatype)
    return made.set_data_from_numpy(array, binary_data=binary)


@pytest.fixture(scope="module")
def model(api):
    install(api, "inferring", PLAIN)
    install(api, "inferring", EVERYTHING)
    return "inferring"


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def test_health_and_metadata(client, model):
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready(model) and client.is_model_ready(model, "1")
    assert not client.is_model_ready("nobody") and not client.is_model_ready(model, "9")
    assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
    metadata = client.get_model_metadata(model)
    assert metadata["versions"] == ["0", "1", "2"]
    assert metadata["inputs"] == [{"name": "logits", "datatype": "FP32", "shape": [-1, K]}]


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("name", VERSIONS)
def test_the_listed_inputs_give_exactly_the_listed_outputs(api, client, model_name, name, binary):
    install(api, model_name, adjuster := VERSIONS[name])
    metadata, outputs = client.get_model_metadata(model_name), rows_for(adjuster, 5)
    given = outputs.arrays | column_arrays(adjuster, 5)
    given = {key: a.astype(object) if a.dtype.kind == "U" else a for key, a in given.items()}
    inputs = [
        tensor(given[t["name"]], t["datatype"], binary, t["name"]) for t in metadata["inputs"]
    ]
    result = client.infer(model_name, inputs)
    found = [(t["name"], t["datatype"], t["shape"][1:]) for t in result.get_response()["outputs"]]
    assert found == [(t["name"], t["datatype"], t["shape"][1:]) for t in metadata["outputs"]]
    confidences = result.as_numpy("probabilities" if adjuster is TAGGER else "confidences")
    np.testing.assert_allclose(confidences, adjuster.score(outputs).confidence, atol=1e-6)
    for at in range(len(inputs) if len(inputs) > 1 else 0):
        with pytest.raises(triton.InferenceServerException):
            client.infer(model_name, inputs[:at] + inputs[at + 1 :])


@pytest.mark.parametrize("binary", [True, False])
def test_optional_outputs_are_given_by_name(client, model, binary):
    arrays = expected(include=["probabilities", "logits", "sets", "expected_cost"])
    wanted = [triton.InferRequestedOutput(name, binary) for name in arrays]
    result = client.infer(model, [tensor(LOGITS, "FP32")], outputs=wanted)
    for name, array in arrays.items():
        np.testing.assert_allclose(result.as_numpy(name).clip(-1e9), array.clip(-1e9), atol=1e-6)


def test_tokens_come_back_in_their_shape(client, model):
    result = client.infer(model, [tensor(LOGITS.reshape(5, 6, K), "FP32")])
    np.testing.assert_array_equal(result.as_numpy("indices"), expected()["indices"].reshape(5, 6))
    assert result.as_numpy("labels").shape == (5, 6)


def test_unnamed_tensors_and_an_upstreams_reply(api, model_name):
    install(api, model_name, ON_PROBABILITIES)
    outputs = rows_for(ON_PROBABILITIES, 3)
    scores = {**TENSOR, "name": "output-0", "shape": [3, K], "data": outputs.probabilities.tolist()}
    logs = {**scores, "name": "logits", "data": np.log(outputs.probabilities).tolist()}
    labels = {"name": "label", "datatype": "INT64", "shape": [3], "data": [0, 1, 1]}
    upstream = {"model_name": "net", "model_version": None, "id": "r", "parameters": None}
    for body in (
        {"inputs": [scores]},
        {"inputs": [logs]},
        upstream | {"outputs": [scores]},
        upstream | {"outputs": [labels, scores]},
        upstream | {"outputs": [{**logs, "name": "embedding"}, scores]},
        upstream | {"outputs": [{**logs, "name": "log_probs"}, {**scores, "name": "probs"}]},
        upstream | {"outputs": [{**labels, "shape": [], "data": [7]}, scores]},
        upstream | {"outputs": [{**labels, "shape": [3, 0], "data": []}, scores]},
        upstream | {"outputs": [{**logs, "name": "loss", "shape": [], "data": [0.5]}, scores]},
        upstream | {"outputs": [{**logs, "name": "hidden"}, {**scores, "name": "predict_proba"}]},
        upstream | {"outputs": [logs, {**scores, "name": "probabilities"}]},
    ):
        reply = api.post(f"/v2/models/{model_name}/infer", json=body).raise_for_status().json()
        confidences = ON_PROBABILITIES.score(outputs).confidence
        np.testing.assert_allclose(reply["outputs"][2]["data"], confidences, atol=1e-6)
        assert reply.get("id") == body.get("id")


def test_an_upstreams_predicted_labels_are_not_taken_for_binary_scores(api, model_name):
    install(api, model_name, ADJUSTERS["binary"])
    labels = {"name": "predict", "datatype": "INT64", "shape": [3, 1], "data": [0, 1, 1]}
    reply = api.post(f"/v2/models/{model_name}/infer", json={"outputs": [labels]})
    assert reply.json()["code"] == "unknown_input"


def test_long_json_lists_of_ids_keep_their_digits(api, model_name):
    install(api, model_name, ADJUSTERS["binary"])
    ids = {"name": "ids", "datatype": "INT64", "shape": [40_000]}
    scores = {**TENSOR, "shape": [40_000], "data": [2] * 40_000}
    body = {"inputs": [scores, ids | {"data": list(range(2**60, 2**60 + 40_000))}]}
    assert api.post(f"/v2/models/{model_name}/infer", json=body).status_code == 200


@pytest.mark.parametrize(
    ("datatype", "dtype", "binary"),
    [
        ("FP16", np.float16, True),
        ("BF16", ml_dtypes.bfloat16, True),
        ("FP32", np.float32, True),
        ("FP64", np.float64, True),
        ("FP32", np.float32, False),
        ("FP64", np.float64, False),
    ],
)
def test_tritonclient(client, model, datatype, dtype, binary):
    result = client.infer(model, [tensor(LOGITS.astype(dtype), datatype, binary)], request_id="r")
    indices = expected()["indices"]
    np.testing.assert_array_equal(result.as_numpy("indices"), indices)
    np.testing.assert_allclose(result.as_numpy("confidences"), expected()["confidences"], atol=1e-6)
    labels = [label.decode() for label in result.as_numpy("labels")]
    assert labels == [EVERYTHING.decisions[index] for index in indices]
    assert (result.get_response()["id"], result.get_response()["model_version"]) == ("r", "2")


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_a_version_with_parameters_and_ids(client, model, compression):
    ids = tensor(np.array([f"row {n}" for n in range(len(LOGITS))], object), "BYTES", name="ids")
    result = client.infer(
        model,
        [ids, tensor(LOGITS, "FP32")],
        model_version="1",
        parameters={"top_k": 3, "prior": "balanced", "include": "probabilities"},
        request_compression_algorithm=compression,
    )
    for name, array in expected(
        PLAIN, top_k=3, prior="balanced", include=["probabilities"]
    ).items():
        np.testing.assert_allclose(result.as_numpy(name), array, atol=1e-6)


def test_a_large_tensor_at_any_offset(client, model):
    logits = np.tile(LOGITS, (10_000, 1))
    wanted = [triton.InferRequestedOutput("indices")]
    for name in ("a", "ab"):
        result = client.infer(model, [tensor(logits, "FP32")], "1", wanted, request_id=name)
        assert (result.as_numpy("indices").reshape(10_000, -1) == expected(PLAIN)["indices"]).all()


def test_errors_reach_tritonclient_in_words(client, model):
    with pytest.raises(triton.InferenceServerException, match=f"model has {K} classes"):
        client.infer(model, [tensor(LOGITS[:, :3], "FP32")])


def test_kserve_client(server, model):
    built = (CACHE / "peers/kserve/requirements.txt").exists() or os.environ.get("CI") == "true"
    need(built, "KServe's environment, which `python -m benchmarks.serving` builds")
    logits = LOGITS[:5]
    script = Path(__file__).parents[1] / "support" / "kserve_client.py"
    python = peer_python("kserve", *REQUIREMENTS["kserve"])
    command = [python, "-P", script, server.url, model, json.dumps(logits.tolist())]
    printed = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    indices = expected(logits=logits)["indices"].tolist()
    labels = [EVERYTHING.decisions[index] for index in indices]
    assert printed["ready"] == [True] * 3
    assert printed["answers"] == [{"id": "7", "labels": labels, "indices": indices}] * 4


def test_data_may_be_flat_or_nested(api, model):
    logits = np.tile(LOGITS[:5], (2_000, 1))
    for data in (logits.ravel().tolist(), logits.tolist()):
        body = {"inputs": [{**TENSOR, "shape": logits.shape, "data": data}]}
        reply = InferenceResponse(**api.post(f"/v2/models/{model}/infer", json=body).json())
        assert reply.outputs[1].data == expected(logits=logits)["indices"].tolist()


@pytest.mark.parametrize(
    ("body", "raw"),
    [
        ({}, b""),
        ({"inputs": [3]}, b""),
        ({"inputs": [TENSOR, TENSOR]}, b""),
        ({"inputs": [TENSOR, {**TENSOR, "name": "input-0"}]}, b""),
        ({"outputs": [{**TENSOR, "name": "a"}, {**TENSOR, "name": "b"}]}, b""),
        ({"inputs": [{**TENSOR, "datatype": "BYTES"}]}, b""),
        ({"inputs": [{**TENSOR, "shape": [2, K]}]}, b""),
        ({"inputs": [{**TENSOR, "shape": [-1, K]}]}, b""),
        ({"inputs": [{**TENSOR, "data": None}]}, b""),
        ({"inputs": [TENSOR], "id": 3}, b""),
        ({"inputs": [TENSOR], "outputs": [{"name": "output-0"}]}, b""),
        ({"inputs": [TENSOR], "outputs": [{"name": "sets,logits"}]}, b""),
        ({"inputs": [TENSOR], "outputs": [{"name": "top_k_labels"}]}, b""),
        (
            {
                "inputs": [TENSOR],
                "outputs": [{"name": "labels", "parameters": {"classification": 2}}],
            },
            b"",
        ),
        ({"inputs": [TENSOR]}, b"spare"),
        ({"inputs": [{**TENSOR, "parameters": {"binary_data_size": 4 * K}}]}, bytes(4)),
        ({"inputs": [{**TENSOR, "parameters": {"binary_data_size": 5}}]}, bytes(5)),
    ],
)
def test_bad_requests_get_the_protocols_error(api, model, body, raw):
    header = json.dumps(body).encode()
    headers = {"Inference-Header-Content-Length": str(len(header))}
    reply = api.post(f"/v2/models/{model}/infer", content=header + raw, headers=headers)
    assert reply.status_code == 422
    assert reply.json()["error"]
