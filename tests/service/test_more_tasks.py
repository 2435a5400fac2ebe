"""Multi-label models, segments and fits without labels, from upload to export on a real server."""

import numpy as np
import pytest

import calibrant
from calibrant import Client
from calibrant.errors import InputError
from tests.support.tasks import biased, shops, tagged


@pytest.fixture
def client(server):
    with Client(server.url) as opened:
        yield opened


def test_a_multilabel_model_is_fitted_guarded_served_and_exported(client, model_name, tmp_path):
    tags = [f"tag-{at}" for at in range(12)]
    model = client.create_model(model_name, tags, task="multilabel")
    for name, rows, seed in (("val", 600, 1), ("few", 30, 2), ("test", 500, 3)):
        logits, labels, _ = tagged(rows, seed)
        model.upload(name, logits=logits, labels=labels)
    version = model.fit("val", objective="f1", promote=True)
    assert version.promoted
    assert version.metrics.change["log_loss"].high < 0
    assert not model.fit("few", promote=True).promoted
    assert model.fit("val", promote=True).objective == "f1"

    report = model.report("test")
    served = model.predict(logits).labels
    flags = np.array([[tag in row for tag in tags] for row in served])
    assert report.micro_recall == pytest.approx(flags[labels].mean())
    assert model.compare("test").change["log_loss"].high < 0

    model.export(path := tmp_path / "tags.safetensors")
    assert list(calibrant.load(path).predict(logits).labels) == list(served)
    with pytest.raises(InputError, match="`coverage` needs one class a row"):
        model.fit("val", coverage=0.9)


def test_a_version_that_reads_segments_waits_for_a_person(client, model_name):
    model = client.create_model(model_name, ["no", "yes"])
    logits, labels, segments, _ = shops(2000, 2, 1.0, seed=1)
    model.upload("val", logits=logits, labels=labels, segments=segments)
    version = model.fit("val", promote=True)
    assert (version.needs, version.promoted) == (["segments.country"], False)

    asked = {"version": version.version, "include": "probabilities"}
    with pytest.raises(InputError, match="'country'"):
        model.predict(logits, **asked)
    local = calibrant.fit(logits=logits, labels=labels, segments=segments)
    np.testing.assert_allclose(
        model.predict(logits, segments=segments, **asked).probabilities,
        local.predict(logits, segments=segments, include="probabilities").probabilities,
        atol=1e-3,
    )


def test_match_prior_fits_unlabelled_rows_and_waits_for_a_person(client, model_name):
    model = client.create_model(model_name, ["a", "b", "c"])
    logits, labels = biased()
    model.upload("pool", logits=logits)
    version = model.fit("pool", "match-prior", prior=[5, 3, 2], promote=True)
    assert (version.metrics, version.promoted) == (None, False)
    assert "nothing was validated" in version.reason
    assert np.mean(model.predict(logits, version=version.version).indices == labels) > 0.8

    model.promote(version.version)
    model.upload("val", logits=logits[:300], labels=labels[:300])
    assert model.fit("val", promote=True).promoted
