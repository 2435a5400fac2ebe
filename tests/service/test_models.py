"""Models, counts and heads, through the API."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from calibrant import limits

CLASSES = ["cat", "dog", "bird"]
HEAD = {"weight": [[1, 0.5], [0, 1], [-1, -1]], "bias": [0, 0.25, 0]}


def test_a_model_keeps_its_class_order(api, model_name):
    sheet = {"file": ("classes.csv", b"name,count\nzebra,5\nant,70\n")}
    put = api.put(f"/v1/models/{model_name}", files=sheet).json()
    assert (put["classes"], put["counts"], put["live_version"]) == (["zebra", "ant"], [5, 70], 0)
    assert api.get(f"/v1/models/{model_name}").json() == put


def test_registering_again_loses_nothing(api, pets):
    api.put(f"/v1/models/{pets}/head", json=HEAD).raise_for_status()
    again = api.put(f"/v1/models/{pets}", json={"classes": CLASSES}).json()
    assert (again["counts"], again["resources"]) == ([900, 90, 10], ["counts", "head"])


@pytest.mark.parametrize("classes", [["dog", "cat", "bird"], ["cat", "dog"]])
def test_classes_that_something_rests_on_cannot_change(api, pets, classes):
    api.put(f"/v1/models/{pets}/head", json=HEAD).raise_for_status()
    before = api.get(f"/v1/models/{pets}").json()
    reply = api.put(f"/v1/models/{pets}", json={"classes": classes, "counts": [1] * len(classes)})
    assert (reply.status_code, reply.json()["code"]) == (409, "classes_in_use")
    assert api.get(f"/v1/models/{pets}").json() == before


def test_new_classes_do_not_inherit_the_old_counts(api, pets):
    replaced = api.put(f"/v1/models/{pets}", json={"classes": ["bird", "dog", "cat"]}).json()
    assert (replaced["classes"], replaced["counts"]) == (["bird", "dog", "cat"], None)


def test_requests_that_race_to_create_a_model_all_succeed(api, model_name):
    def put(_):
        return api.put(f"/v1/models/{model_name}", json={"classes": CLASSES, "counts": [3, 2, 1]})

    with ThreadPoolExecutor(8) as pool:
        assert [reply.json().get("counts") for reply in pool.map(put, range(8))] == [[3, 2, 1]] * 8


def test_counts_are_replaced_and_deleted(api, pets):
    path = f"/v1/models/{pets}/counts"
    api.put(path, json={"counts": {"bird": 1, "cat": 3, "dog": 2}}).raise_for_status()
    assert api.put(path, json={"counts": [1, 0, 1]}).status_code == 422
    assert api.get(path).json() == {"classes": CLASSES, "counts": [3, 2, 1]}
    assert api.delete(path).status_code == 204
    assert api.get(path).json()["code"] == "counts_not_found"


def test_a_head_larger_than_a_chunk_comes_back_whole(api, pets):
    weight = np.random.default_rng(0).normal(size=(3, 40_000)).astype(np.float32)
    path = f"/v1/models/{pets}/head"
    assert api.put(path, json={"weight": weight.tolist()}).json()["features"] == 40_000
    head = api.get(path).json()
    assert np.array_equal(np.float32(head["weight"]), weight)
    assert head["bias"] == [0, 0, 0]


def test_pages_cover_every_model_once(api, model_name):
    names = [f"{model_name}-{i}" for i in range(5)]
    for name in names:
        api.put(f"/v1/models/{name}", json={"classes": CLASSES}).raise_for_status()
    first = api.get("/v1/models", params={"limit": 2, "after": model_name}).json()
    api.delete(f"/v1/models/{names[1]}").raise_for_status()
    second = api.get("/v1/models", params={"limit": 3, "after": first["next"]}).json()
    assert [model["name"] for model in first["items"] + second["items"]] == names


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("GET", "/v1/models/absent", 404, "model_not_found"),
        ("GET", "/v1/models/a%00b", 404, "model_not_found"),
        ("PUT", "/v1/models/.hidden", 422, "bad_name"),
        ("GET", "/v1/models?limit=0", 422, "invalid_request"),
        ("GET", "/v1/jobs/absent", 404, "job_not_found"),
        ("GET", "/v1/nothing", 404, "no_route"),
        ("POST", "/v1/models/absent", 405, "wrong_method"),
    ],
)
def test_errors_are_problems(api, method, path, status, code):
    reply = api.request(method, path, json={"classes": CLASSES})
    problem = reply.json()
    assert (reply.status_code, problem["status"], problem["code"]) == (status, status, code)
    assert reply.headers["content-type"] == "application/problem+json"
    assert problem["request_id"] == reply.headers["x-request-id"]
    assert problem["detail"] == f"{problem['cause']} {problem['remedy']}"
    assert status != 405 or reply.headers["allow"] == "DELETE, GET, PUT"


@pytest.mark.parametrize(
    ("body", "status"),
    [
        pytest.param(b'{"version": 0}', 200, id="as curl -d sends it"),
        pytest.param(b'{"version": 0', 422, id="cut short"),
        pytest.param(b'{"version": NaN}', 422, id="NaN"),
        pytest.param(b'{"version": "\\ud800"}', 422, id="half a surrogate pair"),
        pytest.param(b'{"version": 1' + b"0" * 30 + b"}", 404, id="huge"),
        pytest.param(b"[" * 100_000, 400, id="deep"),
        pytest.param(b" " * (limits.REQUEST_BYTES + 1), 413, id="large"),
    ],
)
def test_a_json_body_is_taken_or_refused_but_never_a_500(api, pets, body, status):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    reply = api.put(f"/v1/models/{pets}/live", content=iter([body]), headers=form)
    assert reply.status_code == status
    assert reply.is_success or reply.json()["remedy"]


def test_a_task_is_kept_on_registering_again_and_fixed_once_it_is_used(api, model_name):
    url, tags = f"/v1/models/{model_name}", {"classes": ["spam", "urgent"]}
    assert api.put(url, json=tags).json()["task"] == "multiclass"
    assert api.put(url, json={**tags, "task": "multilabel"}).json()["task"] == "multilabel"
    assert api.put(url, json=tags).json()["task"] == "multilabel"
    api.put(f"{url}/datasets/val", json={"logits": [[1, 2]], "labels": [[1, 1]]}).raise_for_status()
    assert api.put(f"{url}?task=multiclass", json=tags).json()["code"] == "task_in_use"


def test_a_dry_run_registers_nothing(api, model_name):
    url = f"/v1/models/{model_name}"
    assert "urgent" in api.put(f"{url}?dry_run=true", json={"classes": ["spam", "urgent"]}).text
    assert api.get(url).status_code == 404
