"""Fitting, promoting and reporting through a real server and worker."""

import numpy as np
import pytest

from tests.support.data import long_tailed
from tests.support.needs import shared


@pytest.fixture
def url(api, model_name):
    """A model with counts and the datasets `val`, `test` and `unlabelled`."""
    spec, _ = long_tailed(1, 5)
    url = f"/v1/models/{model_name}"
    api.put(url, json={"classes": spec.classes, "counts": spec.counts.tolist()})
    for seed, name in enumerate(["val", "test", "unlabelled"]):
        data = long_tailed(600, 5, seed=seed)[1]
        body = {"logits": data.outputs.logits.tolist()}
        if name != "unlabelled":
            body["labels"] = data.labels.tolist()
        api.put(f"{url}/datasets/{name}", json=body).raise_for_status()
    return url


def fit(server, url, **body):
    job = server.wait(server.api.post(f"{url}/fits", json={"dataset": "val", **body}))
    assert job["status"] == "succeeded", job
    return job["result"]


def test_the_whole_job_on_real_outputs(server, api, model_name):
    url, folder = f"/v1/models/{model_name}", shared("fashion-lt")
    for route, name in [
        ("", "classes.csv"),
        ("/datasets/val", "val.npz"),
        ("/datasets/t", "test.npz"),
    ]:
        api.put(
            url + route, files={"file": (name, (folder / name).read_bytes())}
        ).raise_for_status()

    assert fit(server, url, method="mla", promote=True)["promoted"]
    before = api.get(f"{url}/datasets/t/report?version=0").json()
    after = api.get(f"{url}/datasets/t/report").json()
    assert before["balanced_accuracy"] == pytest.approx(0.8551, abs=1e-4)
    assert after["balanced_accuracy"] > 0.879
    assert after["groups"]["tail"]["accuracy"] > before["groups"]["tail"]["accuracy"]
    assert after["ece"] < before["ece"] / 2

    test = np.load(folder / "test.npz")
    reply = api.post(f"{url}/predict", json={"logits": test["logits"].tolist()}).json()
    assert reply["version"] == after["version"] == 1
    assert np.mean(reply["indices"] == test["labels"]) == pytest.approx(after["accuracy"])


def test_a_version_says_what_it_is(server, api, url):
    result = fit(server, url, method="1vs1", coverage=0.9)
    version = api.get(f"{url}/versions/{result['version']}").json()
    assert (result["promoted"], result["live"], version["live"]) == (False, 0, False)
    assert (version["method"], version["objective"]) == ("1vs1", "balanced_accuracy")
    assert (version["prior"], version["dataset"]) == ("balanced", "val")
    assert version["device"] in ("cpu", "cuda:0")
    assert "sets" in version["includes"]
    assert len(version["curve"]["gamma"]) == len(version["curve"]["value"]) > 100
    assert version["metrics"]["change"]["balanced_accuracy"]["low"] > 0
    assert api.get(f"{url}/boundary-angles?mla=0.2").json()["gammas"] == {
        "ala": 1,
        "mla": 0.2,
        "1vs1": pytest.approx(version["params"]["gamma"]),
    }

    gammas = api.get(f"{url}/boundary-angles").json()["gammas"]
    assert gammas["mla"] == gammas["1vs1"]

    own, other = (api.get(f"{url}/datasets/{d}/report?version=1").json() for d in ("val", "test"))
    assert (own["in_sample"], other["in_sample"]) == (True, False)
    assert "fitted on this dataset" in own["warnings"][0]
    comparison = api.get(f"{url}/datasets/test/compare?version=1").json()
    assert comparison["after"]["accuracy"] == other["accuracy"]


def test_promotion_is_guarded_and_can_be_undone(server, api, url):
    assert fit(server, url, method="ala", promote=True)["promoted"]
    assert fit(server, url, method="ala", promote=True)["promoted"], "its equal is no worse"
    for dataset in ("val", "test"):
        worse = fit(server, url, dataset=dataset, method="ala", params={"gamma": 0}, promote=True)
        assert (worse["promoted"], worse["live"]) == (False, 2)
        assert "against" in worse["reason"]

    assert api.put(f"{url}/live", json={"version": 3}).json() == {"version": 3, "previous": 2}
    assert api.delete(f"{url}/versions/3").status_code == 409
    assert api.put(f"{url}/live", json={"version": 9}).status_code == 404
    assert api.put(f"{url}/live", json={"version": 0}).json() == {"version": 0, "previous": 3}
    assert api.delete(f"{url}/versions/3").status_code == 204
    assert api.get(f"{url}/live").json() == {"version": 0, "previous": None}
    assert [v["version"] for v in api.get(f"{url}/versions").json()["items"]] == [4, 2, 1]


def test_a_version_outlives_its_counts_and_dataset(server, api, url):
    fit(server, url, method="mla", promote=True)
    body = {"logits": [[3, 2.9, 2.8, 2.7, 2.6]]}
    before = api.post(f"{url}/predict", json=body).json()
    api.put(f"{url}/counts", json={"counts": [1, 2, 3, 4, 5]}).raise_for_status()
    api.delete(f"{url}/datasets/val").raise_for_status()
    assert api.post(f"{url}/predict", json=body).json() == before


def test_hopeless_fits_are_refused_before_a_job_is_queued(api, url, model_name):
    def refusal(**body):
        reply = api.post(f"{url}/fits", json={"dataset": "val", **body})
        assert 400 <= reply.status_code < 500
        return reply.json()["code"]

    assert refusal(dataset="nope") == "dataset_not_found"
    assert refusal(dataset="unlabelled") == "missing_labels"
    assert refusal(method="MLA") == refusal(method="mla+") == "unknown_method"
    assert refusal(method="mla+auto") == "bad_chain"
    assert refusal(method="mla", params={"gama": 1}) == "unknown_param"
    assert refusal(method="mla", params={"gamma": "1"}) == "bad_param"
    assert refusal(method="1vs1", params={"norms": True}) == "missing_features"
    assert refusal(method="1vs1", params={"train": "test"}) == "missing_features"
    assert refusal(objective="cost") == "missing_costs"
    assert refusal(prior=[1, 2]) == "bad_prior"
    assert refusal(prior="validation", objective="balanced_accuracy") == "conflicting_prior"
    assert refusal(coverage=90) == refusal(promot=True) == "invalid_request"
    api.delete(f"{url}/counts")
    assert refusal(method="ala") == "missing_counts"
    assert api.get("/v1/jobs", params={"model": model_name}).json()["items"] == []


def test_1vs1_is_refused_for_two_classes(api, model_name):
    url = f"/v1/models/{model_name}"
    api.put(url, json={"classes": ["no", "yes"], "counts": [9, 1]})
    api.put(f"{url}/datasets/val", json={"logits": [[-2], [3]], "labels": ["no", "yes"]})
    reply = api.post(f"{url}/fits", json={"dataset": "val", "method": "1vs1"})
    assert (reply.status_code, reply.json()["code"]) == (422, "too_few_classes")


def test_a_report_on_the_training_set_is_in_sample(server, api, url):
    train = long_tailed(100, 5, seed=7, features=3)[1]
    body = {name: array.tolist() for name, array in train.outputs.arrays.items()}
    api.put(f"{url}/datasets/train", json={**body, "labels": train.labels.tolist()})
    fit(server, url, method="1vs1", params={"train": "train"})
    assert api.get(f"{url}/versions/1").json()["params"]["norms"]
    assert api.get(f"{url}/datasets/train/report?version=1").json()["in_sample"]


def test_the_openapi_examples_work_in_order(server, api, model_name):
    paths = api.get("/openapi.json").json()["paths"]
    for method, route in [
        ("put", ""),
        ("put", "/datasets/{dataset}"),
        ("post", "/fits"),
        ("patch", "/versions/{version}"),
        ("put", "/live"),
        ("post", "/predict"),
    ]:
        operation = paths[path := "/v1/models/{model}" + route][method]
        named = {
            each["name"]: each["schema"]["examples"][0]
            for each in operation["parameters"]
            if each["in"] == "path"
        }
        content = operation["requestBody"]["content"]["application/json"]
        body = content.get("example") or content["schema"]["examples"][0]
        reply = api.request(method, path.format(**named | {"model": model_name}), json=body)
        assert reply.is_success, reply.text
        if route == "/fits":
            assert server.wait(reply)["status"] == "succeeded"
    assert reply.json()["version"] == 1
