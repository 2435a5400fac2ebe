"""Estimates for stored datasets and across models, through a real server."""

import uuid
from dataclasses import replace

import numpy as np
import pytest

from calibrant.core.arrays import softmax
from calibrant.core.outputs import Outputs
from calibrant.services import keys
from tests.support.server import eventually
from tests.support.shifts import CLASSES, SKEWED, accuracy, fit, register, rows, upload

LINE = "/v1/ood-estimates/line"
EDGES = [("animal", "furry"), ("animal", "other"), ("furry", "cat"), ("furry", "dog")]
EDGES += [("other", name) for name in CLASSES[2:]]
HIERARCHY = [{"parent": parent, "child": child} for parent, child in EDGES]


@pytest.fixture(scope="module")
def fitted(server):
    model = f"shift-{uuid.uuid4().hex[:8]}"
    fit(server, register(server.api, model), coverage=0.9)
    return model


def estimate(api, model, dataset, **query):
    reply = api.get(f"/v1/models/{model}/datasets/{dataset}/ood-estimate", params=query)
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_a_corrupted_dataset_is_estimated_against_the_versions_own(api, fitted):
    blurred = rows(seed=1, signal=0.6, bias=np.array([2, 0, 0, -1, 0]))
    upload(api, fitted, "blurred", blurred, labelled=False)
    found = estimate(api, fitted, "blurred")
    assert (found["version"], found["reference"], found["rows"]) == (1, "val", 2000)
    assert found["accuracy"]["estimate"] < found["reference_accuracy"] - 0.08
    assert found["accuracy"]["low"] < found["accuracy"]["estimate"] < found["accuracy"]["high"]
    assert set(found["by_method"]) == {"average_confidence", "doc", "atc", "cot", "cott"}
    assert found["drift"]["kind"] == "other"
    assert found["cost"] is found["lca"] is None


def test_labels_of_the_target_have_no_say_even_under_another_name(api, model_name):
    register(api, model_name)
    data = rows(seed=2, signal=0.6)
    upload(api, model_name, "bare", data, labelled=False)
    before = estimate(api, model_name, "bare", reference="val")
    upload(api, model_name, "true", data)
    upload(api, model_name, "wrong", replace(data, labels=data.labels[::-1].copy()))
    upload(
        api, model_name, "part", replace(data, outputs=data.outputs[:300], labels=data.labels[:300])
    )
    for name in ("bare", "true", "wrong"):
        assert estimate(api, model_name, name, reference="val") == before | {"dataset": name}


def test_other_labelled_shifts_are_learned_from_but_not_a_training_set_or_nonsense(api, model_name):
    register(api, model_name)
    target = rows(seed=3, signal=0.5)
    upload(api, model_name, "target", target, labelled=False)
    upload(api, model_name, "earlier", rows(seed=4, signal=0.55))
    upload(api, model_name, "train", rows(seed=5, signal=2))
    upload(api, model_name, "shuffled", replace(rows(seed=6, signal=0.5), labels=target.labels))
    corrected, plain = (
        estimate(api, model_name, "target", reference="val", learn=learn) for learn in (True, False)
    )
    assert (corrected["learned_from"], plain["learned_from"]) == (["earlier"], [])
    errors = [abs(each["accuracy"]["estimate"] - accuracy(target)) for each in (corrected, plain)]
    assert errors[0] < errors[1]


def test_one_call_adapts_a_version_to_a_new_class_mix(server, api, fitted):
    path, skewed = f"/v1/models/{fitted}", rows(4000, seed=6, mix=SKEWED)
    upload(api, fitted, "skewed", skewed, labelled=False)
    found = estimate(api, fitted, "skewed")
    assert found["drift"]["kind"] == "class_mix"
    assert found["class_prior"] == pytest.approx(SKEWED, abs=0.03)

    job = server.wait(api.post(f"{path}/datasets/skewed/ood-estimate/adapt"))
    version = api.get(f"{path}/versions/{job['result']['version']}").json()
    assert version["prior_shares"] == pytest.approx(found["class_prior"])
    assert (version["coverage"], version["live"]) == (0.9, False)
    body, query = {"logits": skewed.outputs.logits.tolist()}, {"version": version["version"]}
    decided = api.post(f"{path}/predict", json=body, params=query).json()["indices"]
    assert np.mean(decided == skewed.labels) > accuracy(skewed) + 0.03


def test_adapt_goes_live_only_under_label_shift_and_is_judged_under_the_new_mix(
    server, api, model_name
):
    path = register(api, model_name)
    fit(server, path)

    def adapted(data):
        upload(api, model_name, name := f"d{len(data)}", data, labelled=False)
        body = {"promote": True, "method": "temperature"}
        return server.wait(api.post(f"{path}/datasets/{name}/ood-estimate/adapt", json=body))[
            "result"
        ]

    refused = adapted(rows(1500, seed=2, signal=0.6, bias=np.array([4, 0, 0, 0, 0])))
    assert (refused["promoted"], refused["live"]) == (False, 1)
    assert "does not explain" in refused["reason"]
    skewed = rows(3000, seed=6, mix=SKEWED)
    promoted = adapted(skewed)
    assert (promoted["promoted"], promoted["live"]) == (True, 3), promoted
    decided = api.post(f"{path}/predict", json={"logits": skewed.outputs.logits.tolist()}).json()
    reached = np.mean(decided["indices"] == skewed.labels)
    assert reached > accuracy(skewed) + 0.03
    assert api.get(f"{path}/versions/3").json()["metrics"]["accuracy"] == pytest.approx(
        reached, abs=0.025
    )


def test_a_stuck_model_has_no_estimate(api, fitted):
    data = rows(300)
    stuck = replace(data, outputs=Outputs(np.tile(data.outputs.logits[:1], (300, 1))))
    upload(api, fitted, "stuck", stuck, labelled=False)
    found = estimate(api, fitted, "stuck")
    assert found["accuracy"] is None
    assert "100% of the rows have the same output" in found["withheld"]


def test_no_other_dataset_stands_in_for_a_reference_that_is_gone(server, api, model_name):
    fit(server, path := register(api, model_name))
    upload(api, model_name, "train", rows(300, seed=1, signal=2))
    api.delete(f"{path}/datasets/val").raise_for_status()
    route = f"{path}/datasets/train/ood-estimate"
    for reply in (api.get(route), api.post(f"{route}/adapt")):
        assert (reply.status_code, reply.json()["code"]) == (422, "missing_reference")
        assert "'val', which is gone" in reply.text


def test_a_mix_that_could_be_a_collapsed_model_is_warned_of(api, fitted):
    upload(api, fitted, "cats", rows(300, seed=10, mix=[1, 0, 0, 0, 0]), labelled=False)
    assert "collapsed" in estimate(api, fitted, "cats")["warnings"][0]


def test_rounded_probabilities_are_not_mistaken_for_drift(api, fitted):
    data = rows(seed=7)
    rounded = Outputs(probabilities=softmax(data.outputs.logits).round(3))
    upload(api, fitted, "rounded", replace(data, outputs=rounded), labelled=False)
    found = estimate(api, fitted, "rounded")
    assert not found["drift"]["drifted"]
    assert found["accuracy"]["estimate"] == pytest.approx(accuracy(data), abs=0.02)


def test_cost_and_distance_are_estimated_once_the_model_has_them(api, model_name):
    path = register(api, model_name)
    api.put(f"{path}/hierarchy", json=HIERARCHY).raise_for_status()
    costs = (np.arange(25).reshape(5, 5) * (1 - np.eye(5))).tolist()
    api.put(f"{path}/costs", json={"matrix": costs}).raise_for_status()
    upload(api, model_name, "skewed", rows(6000, seed=8, mix=SKEWED))
    found = estimate(api, model_name, "skewed", reference="val")
    report = api.get(f"{path}/datasets/skewed/report").json()
    assert found["cost"] == pytest.approx(report["cost"], rel=0.15)
    assert found["lca"]["all"] == pytest.approx(report["lca"]["all"], rel=0.15)
    assert found["lca"]["mistakes"] == pytest.approx(report["lca"]["mistakes"], rel=0.05)
    assert found["balanced_accuracy"] == pytest.approx(report["balanced_accuracy"], abs=0.03)


def test_a_reference_must_exist_and_have_labels(api, model_name):
    path = f"{register(api, model_name)}/datasets/new/ood-estimate"
    upload(api, model_name, "new", rows(50, seed=9), labelled=False)
    for query, status, code in [
        ({}, 422, "missing_reference"),
        ({"reference": "new"}, 422, "missing_labels"),
        ({"reference": "gone"}, 404, "dataset_not_found"),
        ({"reference": "val", "version": 3}, 404, "version_not_found"),
    ]:
        reply = api.get(path, params=query)
        assert (reply.status_code, reply.json()["code"]) == (status, code)


def test_ood_scores_are_served_from_logits_and_from_features(server, api, model_name):
    path = register(api, model_name)
    upload(api, model_name, "rich", rows(features=True))
    fit(server, path, dataset="rich")
    usual, odd = rows(300, seed=1, features=True), rows(300, seed=2, signal=0, features=True)

    def scores(**arrays):
        body = {name: array.tolist() for name, array in arrays.items()}
        return api.post(f"{path}/predict?include=ood_scores", json=body)

    for kinds in (["logits"], ["logits", "features"]):
        means = [
            np.mean(scores(**{k: data.outputs.arrays[k] for k in kinds}).json()["ood_scores"])
            for data in (usual, odd)
        ]
        assert means[0] == pytest.approx(0.5, abs=0.06)
        assert means[1] > 0.7
    narrow = scores(logits=usual.outputs.logits, features=usual.outputs.features[:, :2])
    assert (narrow.status_code, narrow.json()["code"]) == (422, "wrong_width")


def figures(count=6):
    return [
        {"name": f"m{n}", "id_accuracy": 0.7 + n % 3 / 30, "id_lca": 7 - n / 5}
        | {"ood_accuracy": 0.2 + n / 20 + n % 2 / 100}
        for n in range(count)
    ]


def test_a_line_estimates_unknown_models_and_flags_those_beyond_it(api):
    new = [{"name": "inside", "id_lca": 6.5, "ood_accuracy": None}, {"name": "far", "id_lca": 4}]
    found = api.post(LINE, json={"models": figures() + new}).json()
    assert set(found["lines"]) == {"accuracy", "lca", "combined"}
    inside, far = found["estimates"]
    assert (inside["line"], inside["extrapolated"], far["extrapolated"]) == ("lca", False, True)
    assert inside["low"] < 0.33 < inside["high"]
    assert far["high"] - far["low"] > inside["high"] - inside["low"]
    assert found["ranking"][0] == "far"


def test_without_shifted_labels_there_is_only_a_ranking(api):
    models = [model | {"ood_accuracy": None} for model in figures(4)]
    found = api.post(LINE, json={"models": models}).json()
    assert (found["ranking"], found["ranked_by"]) == (["m3", "m2", "m1", "m0"], "id_lca")
    assert found["ranking_only"] and not found["estimates"]
    assert "only a ranking" in found["warnings"][0]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"models": []}, "too_few_models"),
        ({"models": [*figures(2), {"name": "new", "id_lca": 6}]}, "too_few_models"),
        ({"models": [m | {"id_lca": 1, "id_accuracy": 1} for m in figures()]}, "too_few_models"),
        ({"models": figures() + figures(1)}, "duplicate_model"),
        ({"models": [{"name": name} for name in "abc"]}, "nothing_to_rank_by"),
        ({"models": figures(), "id_dataset": "val"}, "missing_dataset"),
        (
            {"models": figures(), "agreements": [{"a": "m0", "b": "x", "id": 1, "ood": 1}]},
            "unknown_model",
        ),
    ],
)
def test_a_line_that_cannot_be_drawn_is_refused(api, body, code):
    reply = api.post(LINE, json=body)
    assert (reply.status_code, reply.json()["code"]) == (422, code)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"id_accuracy": 76.1}, "not a percentage"),
        ({"ood_accuracy": "31%"}, "not a percentage"),
        ({"id_acuracy": 0.7}, "Did you mean 'id_accuracy'?"),
    ],
)
def test_a_percentage_or_a_misnamed_column_is_named_by_row(api, change, words):
    models = figures()
    models[2] |= change
    reply = api.post(LINE, json={"models": models})
    assert (reply.status_code, reply.json()["code"]) == (422, "bad_figure")
    assert "Row 3 of `models` ('m2')" in reply.text and words in reply.text


def test_stored_models_are_grouped_by_their_class_names(api, model_name):
    own = [f"{model_name}-{name}" for name in CLASSES]
    for suffix, classes in {"a": own, "b": own[::-1], "c": [*own[1:], "other"]}.items():
        register(api, f"{model_name}-{suffix}", classes)
    upload(api, f"{model_name}-a", "extra", rows(20))
    groups = api.get("/v1/ood-estimates/groups").json()["groups"]
    assert [group for group in groups if group["models"][0].startswith(model_name)] == [
        {"classes": 5, "models": [f"{model_name}-a", f"{model_name}-b"], "datasets": ["val"]},
        {"classes": 5, "models": [f"{model_name}-c"], "datasets": ["val"]},
    ]


def test_stored_models_are_measured_whatever_the_order_of_their_classes(api, model_name):
    names, truth = [f"{model_name}-{n}" for n in range(6)], []
    for n, name in enumerate(names):
        order = np.roll(np.arange(5), n)
        classes = [CLASSES[k] for k in order]
        api.put(f"/v1/models/{name}", json={"classes": classes}).raise_for_status()
        api.put(f"/v1/models/{name}/hierarchy", json=HIERARCHY).raise_for_status()
        for dataset, signal in {"clean": 0.7 + n / 10, "shifted": 0.4 + n / 15}.items():
            data = rows(1000, seed=len(dataset), signal=signal)
            moved = Outputs(data.outputs.logits[:, order])
            moved = replace(data, outputs=moved, labels=np.argsort(order)[data.labels])
            upload(api, name, dataset, moved, labelled=dataset == "clean" or n != 3)
        truth.append(accuracy(data))
    body = {"models": [{"name": n} for n in names], "id_dataset": "clean", "ood_dataset": "shifted"}
    found = api.post(LINE, json=body).json()
    assert set(found["lines"]) == {"accuracy", "lca", "combined", "aline_s", "aline_d"}
    assert [model["ood_accuracy"] for model in found["models"]] == pytest.approx(
        [*truth[:3], None, *truth[4:]]
    )
    assert truth[2] < found["estimates"][0]["estimate"] < truth[4]
    report = api.get(f"/v1/models/{names[2]}/datasets/clean/report").json()
    assert found["models"][2]["id_lca"] == pytest.approx(report["lca"]["mistakes"])


def test_a_key_for_some_models_cannot_measure_others(start_server):
    server = start_server(worker=False, api_key="an-admin-key-for-this-test")
    for name in ("mine", "theirs"):
        register(server.api, name)
    limited = server.client(keys.create(server.store, "limited", ["read"], ["mine"]))

    def ask(model):
        entries = [{"name": name, "model": model} for name in "abc"]
        return limited.post(
            LINE, json={"models": entries, "id_dataset": "val", "ood_dataset": "val"}
        )

    eventually(lambda: limited.post(LINE, json={"models": figures()}).is_success)
    assert ask("theirs").status_code == 403
    assert limited.get("/v1/ood-estimates/groups").json()["groups"][0]["models"] == ["mine"]
    assert ask("mine").json()["code"] == "too_few_models"
