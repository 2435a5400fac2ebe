import csv

import httpx
import numpy as np
import pandas as pd
import pytest

from calibrant import Client, load
from calibrant.client import predictions
from calibrant.errors import InputError

EVERYTHING = ["probabilities", "logits", "sets", "ancestors", "expected_cost", "ood_scores"]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(predictions, "BATCH_VALUES", 1000)


def test_batches_join_up_to_the_json_reply(fashion, api, val, small_batches):
    logits = val["logits"][:150]
    found = fashion.predict(logits, top_k=2, include=EVERYTHING).to_dict()
    query, body = {"top_k": 2, "include": EVERYTHING}, {"logits": logits.tolist()}
    expected = api.post(f"{fashion.path}/predict", params=query, json=body).json()
    assert found.keys() == expected.keys()
    assert found.pop("top_k")["labels"] == expected["top_k"]["labels"]
    for name, value in found.items():
        if isinstance(value, np.ndarray):
            np.testing.assert_allclose(value, expected[name], atol=1e-4)
        else:
            assert value == expected[name]


def test_one_version_answers_every_batch(fashion, server, val, small_batches):
    asked = []

    class Watching(httpx.HTTPTransport):
        def handle_request(self, request):
            asked.append(request.url.params.get("version"))
            return super().handle_request(request)

    with Client(server.url, transport=Watching()) as client:
        assert len(client.model(fashion.name).predict(val["logits"][:300])) == 300
    assert asked == [None, "1", "1"]


def test_a_bad_row_is_located_across_batches(fashion, val, small_batches):
    logits = val["logits"][:300].copy()
    logits[205, 3] = np.nan
    with pytest.raises(InputError, match=r"starts at row 200: Row 5 "):
        fashion.predict(logits)
    with pytest.raises(InputError, match="differ in length"):
        fashion.predict(val["logits"][:300], ids=range(400))


def test_a_prior_by_name_is_the_prior_in_order(fashion, val):
    shares = dict(zip(fashion.info().classes, range(1, 11), strict=True))
    logits = val["logits"][:50]
    named = fashion.predict(logits, prior=dict(sorted(shares.items()))).confidences
    assert np.allclose(named, fashion.predict(logits, prior=list(shares.values())).confidences)
    assert not np.allclose(named, fashion.predict(logits, prior="balanced").confidences)


def test_a_prior_for_numbered_classes_is_matched_by_name(client, model_name):
    model, labels = client.create_model(model_name, [0, 1]), np.arange(40) % 2
    model.upload("d", logits=labels - np.linspace(-0.5, 1.5, 40), labels=labels)
    version = model.fit("d", "temperature").version
    prior = pd.Series([0] + [1] * 99).value_counts(normalize=True)
    assert model.predict([[0.1, 0.0]], version=version, prior=prior).labels == ["1"]


def test_every_way_of_predicting_agrees(fashion, val, tmp_path):
    found = fashion.predict(val["logits"], include="probabilities")
    exported = load(fashion.export(tmp_path / "live.safetensors"))
    assert exported.predict(val["logits"]).labels == found.labels

    scored = fashion.score("val", tmp_path / "scored.csv", include="probabilities")
    for path in (scored, found.save(tmp_path / "saved.csv")):
        rows = list(csv.DictReader(path.read_text().splitlines()))
        assert [row["label"] for row in rows] == found.labels
        assert [float(row["prob_coat"]) for row in rows] == pytest.approx(
            found.probabilities[:, 4], abs=1e-5
        )
    assert np.load(found.save(tmp_path / "saved.npz"))["labels"].tolist() == found.labels
