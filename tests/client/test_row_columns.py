"""Row columns, tokens, tags and listed labels: the client and the library give the same answers."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import calibrant
from calibrant.client import predictions
from calibrant.demo.files import DATA
from calibrant.errors import InputError, NotFoundError

PETS = ["cat", "dog", "bird"]
COSTS = {"matrix": [[0, 5], [0, 5]], "per_amount": [[0, 0], [1, 0]]}


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(predictions, "BATCH_VALUES", 2000)


@pytest.fixture(scope="module")
def payments():
    arrays = np.load(DATA / "fraud-val.npz")
    names = {"probability": "probabilities", "truth": "labels", "value": "amounts"}
    return pd.DataFrame(
        {k: arrays[v] for k, v in names.items()} | {"via": arrays["segment_channel"]}
    )


def test_columns_by_name_and_by_value_are_stored_alike(client, model_name, payments, tmp_path):
    model = client.create_model(model_name, ["ok", "fraud"])
    table = payments[:300].assign(n=2.0, card=np.arange(300) // 3, **{"../a b": None})
    table.loc[:99, "../a b"] = "x"
    names = {"labels": "truth", "weights": "n", "groups": "card", "amounts": "value"}
    segments = ["via", "../a b"]
    values = {role: table[name] for role, name in names.items()}
    by_name = model.upload("a", table, **names, segments=segments)
    by_value = model.upload(
        "b", probabilities=table.probability, **values, segments=table[segments]
    )
    assert by_name.checksum == by_value.checksum and "segments.via" in str(by_value)
    stored = load_file(model.download_dataset("b", tmp_path / "b.safetensors"))
    assert stored["segment_../a b"].tolist() == [0] * 100 + [-1] * 200


def test_a_version_gets_the_columns_that_it_needs(client, model_name, payments, tmp_path):
    model, options = client.create_model(model_name, ["ok", "fraud"]), {"segments": ["via"]}
    options |= {"labels": "truth", "amounts": "value"}
    assert "times the amount" in str(model.costs.put(COSTS))
    model.upload("val", payments, **options)
    fitted = model.fit("val", "min-cost")
    assert set(fitted.needs) == {"amounts", "segments.via"}
    assert "log loss" in next(line for line in str(fitted).splitlines() if "95% interval" in line)
    model.promote(fitted.version)

    some = payments[:600].astype({"via": "string"})
    some.loc[5, "via"] = pd.NA
    some.to_csv(tmp_path / "new.csv", index=False)
    here = calibrant.fit(
        payments, **options, classes=["ok", "fraud"], method="min-cost", costs=COSTS
    )
    expected = here.predict(some, amounts="value")
    for found in (
        model.predict(some, amounts="value"),
        model.predict(tmp_path / "new.csv", amounts="value"),
        model.predict(some.probability, amounts=some.value, segments={"via": some.via}),
    ):
        assert found.labels == expected.labels
        assert found.confidences == pytest.approx(expected.confidences, abs=1e-3)
    with pytest.raises(InputError, match="via"):
        model.predict(some.probability, amounts=some.value)


def test_unnamed_outputs_are_of_the_versions_kind(model, tmp_path):
    rng = np.random.default_rng(0)
    p = rng.dirichlet([0.5] * 3, 200)
    model.upload("d", probabilities=p, labels=(np.log(p) + rng.gumbel(size=p.shape)).argmax(axis=1))
    model.promote(model.fit("d", "temperature").version)
    np.save(tmp_path / "p.npy", p)
    expected = model.predict(probabilities=p).confidences
    for unnamed in (p, tmp_path / "p.npy", pd.DataFrame(p, columns=PETS)):
        assert np.array_equal(model.predict(unnamed).confidences, expected)
    with pytest.raises(InputError, match="probabilities"):
        model.predict(logits=p)


def test_tokens_come_back_in_their_shape(model, tmp_path):
    z = np.random.default_rng(0).normal(size=(90, 5, 3))
    labels = np.where(np.arange(5) < 4, z.argmax(axis=2), -100)
    assert model.upload("d", logits=z, labels=labels).rows == 360
    np.savez(tmp_path / "z.npz", logits=z)
    for given in (z, tmp_path / "z.npz"):
        found = model.predict(given, include="probabilities")
        assert found.labels == np.array(PETS)[z.argmax(axis=2)].tolist()
        assert np.load(found.save(tmp_path / "out.npz"))["probabilities"].shape == z.shape
    assert len(pd.read_csv(found.save(tmp_path / "out.csv"))) == 450


def test_rows_may_list_only_their_top_labels(model):
    rows = [{"Dog": -0.1, "the": -3.0}, {"cat": -0.7, "bird": np.float32(-0.9)}, {"cat": -1.0}] * 20
    stored = model.upload("d", logits=rows, labels=["dog", "bird", "?"] * 20, out_of_scope="?")
    assert (stored.labelled_rows, stored.out_of_scope_rows) == (40, 20)
    found = model.predict(rows, include="probabilities")
    assert found.labels == ["dog", "cat", "cat"] * 20 and found.probabilities.min() > 0


def test_a_multilabel_model_gives_lists_of_tags(client, model_name, tmp_path):
    model = client.create_model(model_name, PETS, task="multilabel")
    z = np.random.default_rng(0).normal(size=(400, 3))
    tags = [np.array(PETS)[row > 0].tolist() for row in z]
    by_flags = model.upload("a", logits=z, labels=pd.DataFrame(z > 0, columns=PETS)[PETS[::-1]])
    assert model.upload("b", logits=z, labels=tags).checksum == by_flags.checksum
    found = model.predict(z)
    assert found.labels == tags and found.indices == [np.flatnonzero(r > 0).tolist() for r in z]
    assert len(pd.read_csv(found.save(tmp_path / "tags.csv"))) == 400
    assert "micro F1" in str(model.report("a"))


def test_a_dry_run_shows_each_columns_role_and_stores_nothing(client, model_name, payments):
    model = client.create_model(model_name, ["ok", "fraud"])
    reading = model.upload("d", payments[:50], labels="truth", dry_run=True)
    roles = {column.name: column.role for column in reading.columns}
    assert (roles["truth"], roles["via"]) == ("labels", None) and "not read" in str(reading)
    assert model.costs.check(COSTS).kind == "costs"
    for stored in (lambda: model.dataset("d"), model.costs.get):
        with pytest.raises(NotFoundError):
            stored()
