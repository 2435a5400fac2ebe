"""Hierarchies and costs through a real server and worker."""

import numpy as np
import pytest

TREE = {"animal": {"mammal": ["cat", "dog"], "bird": []}}
COSTS = "true,bird,cat,dog,review\ncat,1,0,1,0.3\ndog,1,1,0,0.3\nbird,0,20,20,0.3"
MEANS = np.array([[2, 1], [2, -1], [-1, 0]])


@pytest.fixture
def url(api, pets):
    """A model with 300 labelled rows, in which cats and dogs look alike."""
    labels = np.arange(300) % 3
    features = MEANS[labels] + np.random.default_rng(0).standard_normal((300, 2))
    logits = features @ MEANS.T - (MEANS**2).sum(axis=1) / 2
    body = {"logits": logits.tolist(), "features": features.tolist(), "labels": labels.tolist()}
    api.put(f"/v1/models/{pets}/datasets/val", json=body).raise_for_status()
    return f"/v1/models/{pets}"


def fit(server, url, **request):
    job = server.wait(server.api.post(f"{url}/fits", json={"dataset": "val", **request}))
    assert job["status"] == "succeeded", job
    return job["result"]


@pytest.mark.parametrize(
    ("kind", "body", "bad", "code"),
    [
        ("hierarchy", TREE, {"animal": ["cat", "dog"]}, "missing_class"),
        ("costs", {"bird": {"cat": 9}}, {"bird": {"cat": -9}}, "bad_cost"),
    ],
)
def test_store_read_and_delete(api, pets, kind, body, bad, code):
    url = f"/v1/models/{pets}/{kind}"
    assert api.get(url).status_code == 404
    stored = api.put(url, json=body).json()
    refused = api.put(url, json=bad)
    assert (refused.status_code, refused.json()["code"]) == (422, code)
    assert api.get(url).json() == stored == api.put(url, json=stored).json()
    assert [api.delete(url).status_code for _ in range(2)] == [204, 404]


def test_min_cost_sends_unsure_rows_to_review_whatever_the_costs_become(server, api, url):
    assert api.post(f"{url}/fits", json={"dataset": "val", "method": "min-cost"}).status_code == 422
    assert api.put(f"{url}/costs", files={"file": ("costs.csv", COSTS)}).json()["actions"] == [
        "review"
    ]
    assert fit(server, url, method="min-cost", promote=True)["promoted"]

    def answers():
        rows = {"logits": [[9, 0, -9], [1, 1, 0]]}
        return api.post(f"{url}/predict?include=expected_cost", json=rows).json()

    before, report = answers(), api.get(f"{url}/datasets/val/report?critical=20").json()
    assert (before["labels"], before["indices"]) == (["cat", "review"], [0, 3])
    assert before["expected_cost"] == pytest.approx([0, 0.3], abs=0.01)
    assert report["costs"]["interval"]["high"] < report["costs"]["raw"]
    assert report["costs"]["critical"]["after"] < report["costs"]["critical"]["before"]

    api.put(f"{url}/costs", json={"default": 1}).raise_for_status()
    assert answers() == before
    assert api.get(f"{url}/datasets/val/report").json()["costs"]["actions"]["review"] > 0


def test_a_latent_hierarchy_replaces_one_only_when_asked_and_serves_like_it(server, api, url):
    tree = {"mammals": ["cat", "dog"], "birds": ["bird"]}
    api.put(f"{url}/hierarchy", json=tree).raise_for_status()
    stored = api.get(f"{url}/hierarchy").json()
    refused = api.post(f"{url}/hierarchy/latent", json={"dataset": "val"})
    assert (refused.status_code, api.get(f"{url}/hierarchy").json()) == (409, stored)

    job = server.wait(api.post(f"{url}/hierarchy/latent", json={"dataset": "val", "replace": True}))
    assert job["result"]["vectors"] == "features"
    [[cat, dog, bird]] = api.get(f"{url}/hierarchy").json()["clusters"]
    assert cat == dog != bird

    version = fit(server, url, method="min-lca")["version"]
    rows = {"logits": [[0, 0, 9], [5, 5, -5]]}
    answers = api.post(f"{url}/predict?version={version}&include=ancestors", json=rows).json()
    assert answers["ancestors"] == ["bird", "cat and 1 more"]
    lca = api.get(f"{url}/datasets/val/report?by=information&top_k=2").json()["lca"]
    assert (lca["by"], lca["top_k"]["k"]) == ("information", 2)
    assert 1 < lca["mistakes"] < np.log2(3)


def test_a_retrained_head_predicts_from_features(server, api, url):
    api.put(f"{url}/hierarchy", json=TREE).raise_for_status()
    params = {"steps": 4, "form": "ce", "lambda": 1, "power": 1}
    result = fit(server, url, method="lca-head", params=params, promote=True)
    assert not result["promoted"]
    assert "did not help" in result["warnings"][0]
    predict = f"{url}/predict?version={result['version']}"
    assert api.post(predict, json={"features": [[2, 2], [-3, 0]]}).json()["labels"] == [
        "cat",
        "bird",
    ]
    assert api.post(predict, json={"logits": [[1, 0, 0]]}).json()["code"] == "missing_features"


@pytest.mark.parametrize(("train", "code"), [("val", "bad_param"), ("wide", "wrong_width")])
def test_a_training_set_that_cannot_serve_is_refused_before_the_job(api, url, train, code):
    api.put(f"{url}/hierarchy", json=TREE).raise_for_status()
    wide = {"logits": [[1, 0, -1]], "features": [[1, 2, 3]], "labels": [0]}
    api.put(f"{url}/datasets/wide", json=wide).raise_for_status()
    request = {"dataset": "val", "method": "lca-head", "params": {"train": train}}
    assert api.post(f"{url}/fits", json=request).json()["code"] == code
