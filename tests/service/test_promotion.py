"""A promotion keeps what callers rely on: each case through a real server and worker."""

import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, softmax

from calibrant.core.fit import fit
from calibrant.core.request import FitRequest
from calibrant.core.selection.promotion import PromotionConditions
from calibrant.services import datasets, fits, models, versions
from calibrant.services.paging import Paging
from calibrant.settings import Settings
from calibrant.storage.migrate import open_store
from tests.support.data import long_tailed


class Deployment:
    """A model on the shared server."""

    def __init__(self, server, name, classes, **more):
        self.server, self.api, self.name = server, server.api, name
        self.url = f"/v1/models/{name}"
        self.api.put(self.url, json={"classes": classes, **more}).raise_for_status()

    def upload(self, name, **arrays):
        body = {key: np.asarray(value).tolist() for key, value in arrays.items()}
        self.api.put(f"{self.url}/datasets/{name}?replace=true", json=body).raise_for_status()

    def fit(self, dataset, **body):
        """The job's result and the new version's record, as one mapping."""
        body = {"dataset": dataset, "promote": True, **body}
        job = self.server.wait(self.api.post(f"{self.url}/fits", json=body))
        assert job["status"] == "succeeded", job
        return self.get(f"versions/{job['result']['version']}") | job["result"]

    def get(self, path):
        return self.api.get(f"{self.url}/{path}").raise_for_status().json()

    def predict(self, query="", **arrays):
        body = {key: value.tolist() for key, value in arrays.items()}
        return self.api.post(f"{self.url}/predict{query}", json=body).raise_for_status().json()


def payments(rows, seed, rate=0.02):
    """A weak model that was trained on as many frauds as sound payments."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(rows) < round(rate * rows)
    logits = 1.2 * (rng.standard_normal(rows) + 1.2 * labels) - 0.72
    return {"probabilities": expit(logits), "labels": labels.astype(int)}


def images(rows, seed, features=0):
    data = long_tailed(rows, 5, seed=seed, features=features)[1]
    return {**data.outputs.arrays, "labels": data.labels}


@pytest.fixture
def fraud(server, model_name):
    return Deployment(server, model_name, ["ok", "fraud"])


@pytest.fixture
def network(server, model_name):
    spec, _ = long_tailed(1, 5)
    model = Deployment(server, model_name, spec.classes, counts=spec.counts.tolist())
    model.upload("val", **images(1500, 0))
    return model


@pytest.mark.parametrize(("rows", "rate"), [(3000, 0.02), (50, 0.04)])
def test_a_default_fit_keeps_the_alerts_of_a_down_sampled_model(fraud, rows, rate):
    fraud.upload("val", **payments(rows, 0, rate))
    traffic = payments(2000, 1, rate)["probabilities"]
    before = fraud.predict(probabilities=traffic)
    version = fraud.fit("val")
    after = fraud.predict("?include=probabilities", probabilities=traffic)

    assert (version["promoted"], version["decision"]["rule"]) == (True, "kept")
    assert after["labels"] == before["labels"]
    assert after["labels"].count("fraud") > 400
    assert np.mean(after["probabilities"], axis=0)[1] < 3 * rate < traffic.mean()


def test_a_refit_keeps_them_too_and_an_objective_gives_them_up(fraud):
    fraud.upload("val", **payments(2000, 0))
    traffic = payments(1000, 1)["probabilities"]
    for _ in range(2):
        assert fraud.fit("val", method="beta")["promoted"]
        assert fraud.predict(probabilities=traffic)["indices"] == (traffic > 0.5).tolist()
    assert fraud.fit("val", method="beta", objective="log_loss")["decision"]["rule"] == "argmax"
    assert fraud.predict(probabilities=traffic)["labels"].count("fraud") < 10


def test_decisions_that_simply_get_better_still_change(network):
    version = network.fit("val", method="vector")
    assert (version["promoted"], version["decision"]["rule"]) == (True, "argmax")
    assert version["metrics"]["change"]["accuracy"]["low"] > 0


def test_a_refit_inherits_the_objective_and_the_decision_rule(network):
    costs = (1 - np.eye(5)) * np.array([[30], [1], [1], [1], [1]])
    network.api.put(f"{network.url}/costs", json={"matrix": costs.tolist()}).raise_for_status()
    network.upload("next", **images(1500, 1))
    first, second = network.fit("val", method="min-cost"), network.fit("next")
    assert (second["promoted"], second["objective"]) == (True, "cost")
    assert second["decision"] == first["decision"]
    assert "objective" in second["inherited"]

    assert network.fit("next", method="ala", promote=False)["objective"] == "balanced_accuracy"
    assert network.fit("next", method="vector", inherit=False)["objective"] == "log_loss"


def test_a_refit_does_not_go_live_without_costs_that_the_live_version_decides_by(network):
    matrix = (1 - np.eye(5)).tolist()
    network.api.put(f"{network.url}/costs", json={"matrix": matrix}).raise_for_status()
    assert network.fit("val", method="vector", objective="cost")["promoted"]
    network.api.delete(f"{network.url}/costs").raise_for_status()
    refit = network.fit("val", method="vector")
    assert not refit["promoted"]
    assert "`objective`" in refit["reason"]


def test_a_refit_inherits_the_prior_the_sets_and_abstention(network):
    promises = {"coverage": 0.8, "coverage_by": "class", "target_accuracy": 0.85, "confidence": 0.8}
    first = network.fit("val", method="vector", prior=[3, 2, 2, 2, 2], **promises)
    network.upload("next", **images(1500, 1))
    second = network.fit("next", method="vector")
    assert first["promoted"] and second["promoted"]
    assert {name: second[name] for name in promises} == promises
    assert second["prior_shares"] == pytest.approx(first["prior_shares"])
    assert {"sets", "abstain"} <= set(network.predict("?include=sets", logits=np.eye(5)))

    assert network.fit("next", method="vector", coverage=0.95)["coverage"] == 0.95
    plain = network.fit("next", method="vector", inherit=False)
    assert (plain["coverage"], plain["target_accuracy"], plain["prior"]) == (
        None,
        None,
        "validation",
    )


def test_a_refit_inherits_the_target_and_one_that_cannot_meet_it_stays_out(fraud):
    target = {"class": "fraud", "recall": 0.8}
    for name, rows, seed in [("val", 3000, 0), ("next", 3000, 1), ("test", 8000, 2)]:
        fraud.upload(name, **payments(rows, seed, 0.1))
    assert fraud.fit("val", method="beta", target=target)["promoted"]
    second = fraud.fit("next", method="beta")
    assert (second["promoted"], second["target"], second["confidence"]) == (True, target, 0.9)
    point = fraud.get("datasets/test/report")["curve"]["version"]
    assert point["threshold"] == second["decision"]["threshold"]
    assert 0.78 < point["recall"]["estimate"] < 0.9

    hopeless = fraud.fit("next", method="beta", target={"class": "fraud", "precision": 0.99})
    assert not hopeless["promoted"]
    assert fraud.fit("next", method="beta", objective="f1")["promoted"]


def test_a_version_that_callers_could_not_call_is_never_promoted_by_a_job(network):
    assert network.fit("val", method="temperature")["promoted"]
    rows = images(1500, 1, features=8)
    weight = np.linalg.lstsq(rows["features"], rows["logits"], rcond=None)[0].T
    head = {"weight": weight.tolist(), "bias": [0] * 5}
    network.api.put(f"{network.url}/head", json=head).raise_for_status()
    network.upload("features", features=rows["features"], labels=rows["labels"])
    network.upload("softmax", probabilities=softmax(rows["logits"], 1), labels=rows["labels"])

    refused = {
        "needs `features`": network.fit("features", method="features"),
        "takes features": network.fit("features", method="vector"),
        "takes probabilities": network.fit("softmax", method="vector"),
    }
    for words, version in refused.items():
        assert version["metrics"]["log_loss"] < network.get("versions/1")["metrics"]["log_loss"]
        assert (version["promoted"], version["live"]) == (False, 1)
        assert words in version["reason"]
    assert network.predict(logits=rows["logits"][:2])["version"] == 1


def test_a_fit_on_few_rows_needs_evidence_and_an_equal_refit_does_not(network):
    assert network.fit("val", method="vector")["promoted"]
    for rows, seed in [(5, 1), (200, 1), (200, 2), (200, 3)]:
        network.upload("few", **images(rows, seed))
        assert not network.fit("few", method="vector")["promoted"]
    for seed in (4, 5, 6):
        network.upload("fresh", **images(1500, seed))
        assert network.fit("fresh", method="vector")["promoted"]

    drifted = images(200, 7)
    network.upload("drifted", logits=drifted["logits"] + [6, 0, 0, 0, 0], labels=drifted["labels"])
    assert network.fit("drifted", method="vector")["promoted"], "a clear gain is evidence"


def test_labels_of_one_class_are_never_promoted(fraud):
    fraud.upload("val", probabilities=payments(300, 0)["probabilities"], labels=[1] * 300)
    version = fraud.fit("val", method="isotonic")
    assert not version["promoted"]
    assert any("one class" in warning for warning in version["warnings"])


def test_rows_that_the_live_version_was_fitted_on_are_known_by_their_content(network):
    old, new = images(1500, 0), images(300, 1)
    order = np.random.default_rng(0).permutation(1800)
    assert network.fit("val", method="matrix")["promoted"]
    network.upload("new", **new)
    network.upload("val", **{key: np.concatenate([old[key], new[key]])[order] for key in old})

    report, fresh = network.get("datasets/val/report"), network.get("datasets/new/report")
    assert (report["in_sample"], report["shared_rows"], report["rows"]) == (True, 1500, 300)
    assert report["log_loss"] == pytest.approx(fresh["log_loss"])
    assert (fresh["in_sample"], fresh["version_dataset_state"]) == (False, "replaced")
    assert network.get("datasets/val/compare")["rows"] == 300
    assert network.api.get(f"{network.url}/datasets/val/report.html").status_code == 200
    assert network.get("datasets/val/report?version=0&unseen_by=1")["rows"] == 300
    assert network.get("datasets/val/report?keep_shared=true")["rows"] == 1800
    assert network.fit("val", method="matrix")["promoted"]

    network.api.delete(f"{network.url}/datasets/val").raise_for_status()
    orphaned = network.get("datasets/new/report")
    assert orphaned["version_dataset_state"] == "missing"
    assert "'val', which is gone" in orphaned["warnings"][-1]


def test_a_change_made_on_a_stale_view_is_refused(network):
    for _ in range(2):
        network.fit("val", method="temperature")
    url = f"{network.url}/live"
    stale = network.api.put(url, json={"version": 0, "expected": 1})
    assert (stale.status_code, stale.json()["code"]) == (409, "live_changed")
    assert network.api.delete(f"{url}?expected=1").status_code == 409
    for _ in range(2):  # A retry succeeds.
        reply = network.api.put(url, json={"version": 1, "expected": 2})
        assert reply.json() == {"version": 1, "previous": 2}


def test_a_rollback_during_a_fit_stands(network):
    assert network.fit("val", method="temperature")["promoted"]
    network.upload("large", **images(20_000, 1))
    # The worker runs one job at a time, so the second is still waiting when the rollback comes.
    for body in ({"dataset": "large"}, {"dataset": "val", "method": "vector", "promote": True}):
        job = network.api.post(f"{network.url}/fits", json=body)
    network.api.put(f"{network.url}/live", json={"version": 0}).raise_for_status()
    result = network.server.wait(job)["result"]
    assert (result["promoted"], result["live"]) == (False, 0)
    assert "their choice stands" in result["reason"]
    assert network.fit("val", method="vector")["promoted"]


def test_a_callers_conditions_are_enforced(network):
    def result(**conditions):
        request = FitRequest("vector")
        store, conditions = network.server.store, PromotionConditions(**conditions)
        job = fits.submit(store, network.name, "val", request, True, conditions=conditions)
        return network.server.wait(job.model_dump())["result"]

    assert result(refusal="it is unfair.")["reason"] == "Not promoted: it is unfair."
    favourite = np.eye(5)[long_tailed(1, 5)[0].counts.argmax()].tolist()
    assert "every plausible class prior" in result(priors=[[0.2] * 5, favourite])["reason"]
    assert result(priors=[[0.2] * 5])["promoted"]


def test_a_version_of_0_1_0_is_described_inherited_from_and_compared(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "releases" / "0.1.0.tar.xz") as packed:
        packed.extractall(tmp_path, filter="data")
    with closing(open_store(Settings(data_dir=tmp_path / "data"))) as store:
        name = models.listing(store, Paging(), None).items[0].name
        listed = {each.method: each for each in versions.listing(store, name, Paging()).items}
        assert listed["min-cost"].decision["rule"] == "min_cost"
        assert (listed["features"].input, listed["features"].needs) == ("features", ["features"])
        assert (listed["mla"].input, listed["mla"].decision["rule"]) == ("logits", "argmax")

        old = versions.load(store, name, listed["temperature"].version)
        data = datasets.open_dataset(store, name, old.metadata.dataset)
        outcome = fit(data, models.load_spec(store, name), FitRequest("temperature"), live=old)
    assert outcome.metadata.coverage == old.metadata.coverage
    reason = outcome.judge(old).reason
    assert reason.startswith("Promoted")
    assert f"against {old.metadata.metrics.log_loss:.4g}" in reason, "its out-of-fold results"


def test_a_fit_without_labels_is_promoted_by_hand_and_replaced_by_one_with_labels(network):
    network.upload("unlabelled", logits=images(300, 1)["logits"])
    version = network.fit("unlabelled", method="match-prior", prior="balanced")
    assert (version["promoted"], version["metrics"]) == (False, None)
    network.api.put(f"{network.url}/live", json={"version": 1}).raise_for_status()
    assert not network.get("datasets/val/report")["in_sample"]
    assert network.fit("val", method="vector")["promoted"]
