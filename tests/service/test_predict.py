import asyncio
import gzip
import io
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from fastapi import FastAPI, Request
from starlette.testclient import TestClient

from calibrant import limits
from calibrant.api.predictions import DirectRoutes, PredictHandler
from calibrant.api.routes import inference, predict
from calibrant.api.routes.predict import Predictions
from calibrant.core.adjuster.steps import Affine
from calibrant.core.predict import Predictor
from calibrant.formats.export import parts
from calibrant.services import exports
from calibrant.services.keys import ROOT
from calibrant.services.version_cache import VersionCache
from tests.support.adjusters import (
    ADJUSTERS,
    CLASSES,
    ON_PROBABILITIES,
    PLAIN,
    TAGGER,
    TREE,
    WITH_COLUMNS,
    D,
    K,
    column_arrays,
    install,
    rows_for,
)
from tests.support.server import eventually

EVERYTHING = ADJUSTERS["everything"]
NPY, NPZ = ({"Content-Type": f"application/x-{name}"} for name in ("npy", "npz"))
ROW = [[0.0] * K]


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


@pytest.fixture(scope="module")
def url(api):
    install(api, "predicting", PLAIN)
    install(api, "predicting", EVERYTHING)
    return "/v1/models/predicting/predict"


def test_a_new_model_answers_as_the_raw_one(api, pets):
    reply = api.post(f"/v1/models/{pets}/predict", json={"logits": [[0, 0, 0], [0, 99, 0]]})
    assert reply.json() == {
        "version": 0,
        "labels": ["cat", "dog"],
        "indices": [0, 1],
        "confidences": [pytest.approx(1 / 3), 1.0],
    }


@pytest.mark.parametrize("count", [1, 30_000])
def test_every_encoding_gives_the_same_answers(api, url, count):
    outputs = rows_for(EVERYTHING, count)
    expected = Predictor.asking(EVERYTHING)(outputs).arrays
    text = json.dumps({"logits": outputs.logits.tolist()}).encode()
    for headers, content in [
        ({}, text),
        ({"Content-Encoding": "gzip"}, gzip.compress(text, 1)),
        (NPY, saved(np.save, outputs.logits)),
        (NPY, saved(np.save, np.asfortranarray(outputs.logits, ">f8"))),
        (NPZ, saved(np.savez_compressed, logits=outputs.logits, ids=np.arange(count), labels=[0])),
    ]:
        reply = api.post(url, headers=headers, content=content).json()
        assert reply["version"] == 2
        for name, array in expected.items():
            np.testing.assert_allclose(reply[name], array, atol=1e-6)


def test_everything_that_can_be_included(api, url):
    outputs = rows_for(EVERYTHING, 2_000)
    query = "?top_k=2&include=sets,ancestors&include=logits,probabilities,expected_cost,ood_scores"
    request = {"url": url + query, "content": saved(np.save, outputs.logits)}
    text = api.post(**request, headers=NPY).text
    reply = Predictions.model_validate_json(text, strict=True)
    binary = np.load(
        io.BytesIO(api.post(**request, headers=NPY | {"Accept": NPZ["Content-Type"]}).content)
    )

    assert "review" in reply.labels
    assert reply.labels == [EVERYTHING.decisions[index] for index in reply.indices]
    assert reply.top_k.labels == binary["top_k_labels"].tolist()
    assert reply.sets == [binary["classes"][flags].tolist() for flags in binary["sets"]]
    assert set(CLASSES[:2]) < set(reply.ancestors) <= set(TREE.names)
    for name in ("labels", "indices", "abstain", "ancestors"):
        assert getattr(reply, name) == binary[name].tolist()
    masked = np.isinf(outputs.logits)
    np.testing.assert_array_equal(np.isnan(np.array(reply.logits, float)), masked)
    assert not np.array(reply.probabilities)[masked].any()
    assert "Infinity" not in text


@pytest.mark.parametrize("kind", ["probabilities", "features"])
def test_other_kinds_of_input(api, url, kind):
    outputs = rows_for(PLAIN, 20, kind)
    expected = Predictor.asking(PLAIN)(outputs).arrays["indices"].tolist()
    as_json = api.post(f"{url}?version=1", json={kind: outputs.arrays[kind].tolist()})
    content = saved(np.save, outputs.arrays[kind])
    as_npy = api.post(f"{url}?version=1&input={kind}", headers=NPY, content=content)
    assert as_json.json()["indices"] == as_npy.json()["indices"] == expected


def npz_reply(api, url, **arrays):
    headers = NPZ | {"Accept": NPZ["Content-Type"]}
    reply = api.post(url, headers=headers, content=saved(np.savez, **arrays))
    return np.load(io.BytesIO(reply.raise_for_status().content))


def test_unnamed_outputs_are_what_the_version_was_fitted_on(api, model_name):
    install(api, model_name, ON_PROBABILITIES)
    url, outputs = f"/v1/models/{model_name}/predict", rows_for(ON_PROBABILITIES, 20)
    given = outputs.probabilities
    for reply in (
        api.post(url, headers=NPY, content=saved(np.save, given)).json(),
        api.post(url, json={"outputs": given.tolist()}).json(),
        npz_reply(api, url, outputs=given),
    ):
        expected = ON_PROBABILITIES.score(outputs).confidence
        np.testing.assert_allclose(reply["confidences"], expected, atol=1e-6)
    assert (
        api.post(url, json={"logits": given.tolist()}).json()["code"] == "probabilities_as_logits"
    )


@pytest.mark.parametrize(("name", "named"), [("amounts", "`amounts`"), ("segments", "'country'")])
def test_row_columns_are_read_and_missed_by_name(api, model_name, name, named):
    install(api, model_name, adjuster := WITH_COLUMNS[name])
    url, outputs = f"/v1/models/{model_name}/predict", rows_for(adjuster, 40)
    columns, body = column_arrays(adjuster, 40), {"logits": outputs.logits.clip(-1e9).tolist()}
    refusal = api.post(url, json=body).json()
    assert refusal["code"] == f"missing_{name}" and named in refusal["cause"]
    listed = {key.removeprefix("segment_"): column.tolist() for key, column in columns.items()}
    if name == "segments":  # A number is the same segment as its text, and null is a missing one.
        listed = {name: {k: [{"7": 7, "": None}.get(v, v) for v in c] for k, c in listed.items()}}
    scored = adjuster.score(outputs)
    as_json = api.post(url, json=body | listed | {"weights": None, "groups": [0]}).json()
    for reply in (as_json, npz_reply(api, url, logits=outputs.logits, **columns)):
        np.testing.assert_array_equal(reply["indices"], scored.decided)
        np.testing.assert_allclose(reply["confidences"], scored.confidence, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 4), (2, 9_000)])
def test_tokens_come_back_in_their_shape(api, url, shape):
    logits = rows_for(EVERYTHING, np.prod(shape)).logits.clip(-1e9)
    url, tokens = f"{url}?top_k=2&include=sets,probabilities", logits.reshape(*shape, K)
    flat = api.post(url, headers=NPY, content=saved(np.save, logits)).json()
    ids = np.arange(len(logits)).reshape(shape).tolist()
    reply = api.post(url, json={"logits": tokens.tolist(), "ids": ids, "amounts": [1] * shape[0]})
    found = reply.raise_for_status().json()
    for ours, theirs in [(found, flat), (found.pop("top_k"), flat.pop("top_k"))]:
        for name in theirs.keys() - {"version"}:
            assert [len(sentence) for sentence in ours[name]] == [shape[1]] * shape[0]
            assert [token for sentence in ours[name] for token in sentence] == theirs[name]
    binary = npz_reply(api, url, logits=tokens)
    assert binary["labels"].tolist() == found["labels"]
    assert binary["sets"].shape == tokens.shape


def test_one_token_a_row_is_just_rows(api, url):
    assert np.shape(api.post(url, json={"logits": [ROW, ROW]}).json()["labels"]) == (2,)


def test_a_row_may_list_its_likeliest_classes(api, url):
    rows = [{"dog": -0.2, "cat": -3.1}, {"g": -0.1}]
    reply = api.post(f"{url}?version=0&include=probabilities", json={"logits": rows}).json()
    assert reply["labels"] == ["dog", "g"]
    assert np.min(reply["probabilities"]) > 0


def test_a_multilabel_reply_lists_each_rows_tags(api, model_name):
    install(api, model_name, TAGGER)
    url, outputs = f"/v1/models/{model_name}/predict", rows_for(TAGGER, 2_000)
    scored = TAGGER.score(outputs)
    reply = api.post(url, headers=NPY, content=saved(np.save, outputs.logits)).json()
    assert set(reply) == {"version", "labels", "indices", "confidences"}
    assert reply["indices"] == [np.flatnonzero(flags).tolist() for flags in scored.decided]
    assert reply["labels"] == [[CLASSES[index] for index in row] for row in reply["indices"]]
    confidences = np.concatenate(reply["confidences"])
    np.testing.assert_allclose(confidences, scored.probabilities[scored.decided], atol=1e-6)
    binary = npz_reply(api, url, logits=outputs.logits)
    assert set(binary) == {"version", "labels", "probabilities", "classes"}
    np.testing.assert_array_equal(binary["labels"], scored.decided)


def test_fastapi_and_the_direct_routes_give_the_same_replies(store):
    exports.import_version(store, "m", parts.dump(PLAIN))
    (routed := FastAPI()).include_router(predict.router)
    routed.include_router(inference.router)
    tensor = {"name": "logits", "datatype": "FP32", "shape": [1, K], "data": ROW}

    def replies(app):
        async def serving(scope, receive, send):
            scope["header_map"] = dict(scope["headers"])
            await app(scope | {"caller": ROOT, "state": {"predictions": handler}}, receive, send)

        client = TestClient(serving)
        return [
            client.post("/v1/models/m/predict?version=1&top_k=2", json={"logits": ROW}).json(),
            client.post("/v2/models/m/versions/1/infer", json={"inputs": [tensor]}).json(),
        ]

    with closing(PredictHandler(VersionCache(store, 1 << 30))) as handler:
        direct = replies(DirectRoutes(None, [predict.router, inference.router]))
        assert direct == replies(routed) and direct[0]["version"] == 1


def test_every_way_to_give_a_prior(api, url):
    def confidence(query="", **body):
        reply = api.post(f"{url}?version=1{query}", json={"logits": ROW, **body})
        return reply.json()["confidences"][0]

    balanced = confidence("&prior=balanced")
    assert balanced != confidence()
    assert confidence("&prior=" + ",".join("3" * K)) == pytest.approx(balanced)
    assert confidence(prior=[0.5] * K) == pytest.approx(balanced)
    assert confidence(prior=dict.fromkeys(CLASSES, 1)) == pytest.approx(balanced)


@pytest.mark.parametrize(
    ("query", "body", "status", "code"),
    [
        ("", {"logits": [[1, 2]]}, 422, "wrong_width"),
        ("", {"logits": [ROW[0], [1]]}, 422, "wrong_width"),
        ("", {"logits": [[float("nan")] * K]}, 422, "not_finite"),
        ("", {"logits": [[-1e9] * K]}, 422, "masked_row"),
        ("", {"logits": []}, 422, "no_rows"),
        ("", {}, 422, "missing_outputs"),
        ("", {"logits": ROW, "top_k": 2}, 422, "unknown_field"),
        ("", {"logits": ROW, "features": [[0] * (D + 1)]}, 422, "wrong_width"),
        ("", {"logits": ROW, "ids": [1, 2]}, 422, "bad_ids"),
        ("", {"logits": ROW, "ids": ["a\0"]}, 422, "bad_ids"),
        ("", {"logits": ROW, "ids": [{}]}, 422, "bad_ids"),
        ("", {"logits": ROW, "outputs": ROW}, 422, "conflicting_outputs"),
        ("", {"logits": [{"cat": 0}, ROW[0]]}, 422, "wrong_type"),
        ("", {"logits": ROW, "amounts": 3}, 422, "bad_column"),
        ("", {"logits": ROW, "amounts": [-1]}, 422, "bad_column"),
        ("", {"logits": ROW, "amounts": [1, 2]}, 422, "length_mismatch"),
        ("", {"logits": ROW, "segments": ["DE"]}, 422, "bad_column"),
        ("", {"logits": ROW, "segments": {"country": [{}]}}, 422, "bad_column"),
        ("", {"logits": [ROW * 2] * 2, "ids": [[1, 2], [3]]}, 422, "bad_ids"),
        ("", {"logits": ROW, "prior": {"cat": "1"}}, 422, "bad_prior"),
        ("?prior=balanced", {"logits": ROW, "prior": "balanced"}, 422, "bad_prior"),
        ("?prior=nan,1,1,1,1,1,1", {"logits": ROW}, 422, "bad_prior"),
        ("?version=0", {"features": [[0] * D]}, 422, "missing_head"),
        ("?version=9", {"logits": ROW}, 404, "version_not_found"),
        ("?version=-1", {"logits": ROW}, 422, "invalid_request"),
        ("?top_k=0", {"logits": ROW}, 422, "bad_top_k"),
        ("?input=odds", {"logits": ROW}, 422, "invalid_request"),
        ("?version=1&include=sets", {"logits": ROW}, 422, "not_fitted_for"),
    ],
)
def test_bad_requests(api, url, query, body, status, code):
    reply = api.post(url + query, content=json.dumps(body))
    assert (reply.status_code, reply.json()["code"]) == (status, code)


@pytest.mark.parametrize(
    ("headers", "content", "status"),
    [
        ({}, b"", 422),
        ({"Content-Type": "text/csv"}, b"1,2", 415),
        ({"Content-Encoding": "br"}, b"{}", 415),
        ({"Content-Encoding": "gzip"}, gzip.compress(b"{}")[:-3], 422),
        (NPY, saved(np.save, np.zeros((2, K)))[:-1], 422),
        (NPY, saved(np.save, np.array([[None] * K])), 415),
        (NPY, saved(np.save, np.array(1.0)), 422),
        (NPZ, saved(np.savez, logits=ROW)[:-9], 422),
        (NPZ, saved(np.savez, logits=ROW, ids=[0.5]), 422),
        (NPZ, saved(np.savez, logits=ROW, segment_a=np.array([1 << 30], "u4").view("U1")), 422),
        ({}, b'{%b"logits": [[0]]}' % (b'"labels": 0, ' * 100), 422),
    ],
    ids=range(11),
)
def test_bad_bodies(api, url, headers, content, status):
    assert api.post(url, headers=headers, content=content).status_code == status


@pytest.mark.parametrize(
    ("headers", "content", "thread"),
    [
        ({}, json.dumps({"logits": ROW}).encode(), "Main"),
        (NPZ, saved(np.savez, logits=ROW), "Main"),
        ({}, json.dumps({"logits": [{}] * 2_000}).encode(), "medium"),
        (NPZ, saved(np.savez_compressed, logits=np.zeros((20_000, K))), "medium"),
        (NPZ, saved(np.savez_compressed, logits=np.zeros((200_000, K))), "large"),
        (
            {"Content-Encoding": "gzip"},
            gzip.compress(b'{"logits": %a' % ROW + b" " * 2**24 + b"}"),
            "large",
        ),
    ],
    ids=range(6),
)
def test_a_small_body_is_read_in_the_queue_for_its_unpacked_size(store, headers, content, thread):
    exports.import_version(store, "m", parts.dump(PLAIN))
    finished_in = []

    class Watched(predict.NativeCodec):
        def read(self, *arguments):
            found = super().read(*arguments)
            finished_in.append(threading.current_thread().name)
            return found

    given = {name.lower().encode(): value.encode() for name, value in headers.items()}
    codec = Watched(Request({"type": "http", "header_map": given, "query_string": b""}))
    assert len(content) < codec.loop_bytes
    with closing(PredictHandler(VersionCache(store, 1 << 30))) as handler:
        asyncio.run(handler.read([content], len(content), codec, handler.versions.get("m", 1)))
    assert [name.startswith(thread) for name in finished_in] == [True]


def test_a_fault_in_a_large_body_names_its_row(api, url):
    reply = api.post(url, json={"logits": ROW * 20_000 + [[1]] + ROW})
    assert "Row 20000" in reply.json()["detail"]


def test_a_reply_that_would_be_too_large_is_refused(api, url):
    content = saved(np.savez_compressed, logits=np.zeros((500_000, K), np.int8))
    reply = api.post(f"{url}?top_k=8&include=logits", headers=NPZ, content=content)
    assert reply.status_code == 413
    assert "in the reply" in reply.json()["detail"]


def test_small_and_large_replies_on_one_connection_come_whole_and_in_order(server, url):
    sizes, requests = (1, 2_000, 2, 3), []
    for rows in sizes:
        body = json.dumps({"logits": ROW * rows})
        closing = "Connection: close\r\n" * (rows == sizes[-1])
        headers = f"Host: 127.0.0.1\r\nContent-Length: {len(body)}\r\n{closing}"
        requests.append(f"POST {url} HTTP/1.1\r\n{headers}\r\n{body}")
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall("".join(requests).encode())
        replies = connection.makefile("rb").read().split(b"HTTP/1.1 200 OK")[1:]
    bodies = [json.loads(reply.partition(b"\r\n\r\n")[2]) for reply in replies]
    assert tuple(len(body["labels"]) for body in bodies) == sizes


def begin(server, url, declared):
    """Announce a body. Gives the connection and the status: 100 if the body may be sent."""
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
    headers = f"Host: 127.0.0.1\r\nContent-Length: {declared}\r\nExpect: 100-continue"
    connection.sendall(f"POST {url} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    return connection, int(connection.recv(100).split()[1])


def status_for(server, url, declared):
    connection, status = begin(server, url, declared)
    connection.close()
    return status


def test_a_large_body_is_refused_before_it_is_sent(server, url):
    assert status_for(server, url, limits.PREDICT_BYTES + 1) == 413


def test_when_memory_is_taken_large_requests_are_refused_and_small_ones_served(server, api, url):
    most = limits.PREDICT_BYTES
    with begin(server, url, most)[0] as first, begin(server, url, most)[0] as second:
        for connection in (first, second):
            connection.sendall(bytes(most // 2 + limits.MIB))
        eventually(lambda: status_for(server, url, most) == 429)
        assert api.post(url, json={"logits": ROW}).status_code == 200
    eventually(lambda: status_for(server, url, most) == 100)


def test_each_reply_comes_from_the_version_that_it_names(server, api, model_name):
    for favourite in (1, 2):
        install(api, model_name, replace(PLAIN, steps=(Affine.of(0, 9 * np.eye(K)[favourite]),)))
    base = f"/v1/models/{model_name}"

    def predicted(rows):
        reply = api.post(f"{base}/predict", json={"logits": ROW * rows}).json()
        assert set(reply["indices"]) == {reply["version"]}
        return reply["version"]

    with ThreadPoolExecutor(3) as threads:
        load = threads.map(predicted, [1, 5_000] * 20)
        for version in (1, 2) * 5:
            api.put(f"{base}/live", json={"version": version})
            assert predicted(1) == version
        list(load)


def test_what_is_deleted_or_replaced_stops_answering_at_once(api, model_name):
    base = f"/v1/models/{model_name}"

    def predicted(query="", row=ROW):
        return api.post(f"{base}/predict{query}", json={"logits": row}).json()

    install(api, model_name, PLAIN)
    assert predicted()["version"] == 1
    install(api, model_name, PLAIN)
    api.delete(f"{base}/versions/1")
    assert predicted("?version=1")["code"] == "version_not_found"
    assert predicted("?version=0")["labels"] == ["cat"]
    api.delete(base)
    assert predicted()["code"] == "model_not_found"
    api.put(base, json={"classes": ["off", "on"]})
    assert predicted(row=[3.0])["labels"] == ["on"]
