"""`include=ood_scores`: its false-alarm rate, and its power on real out-of-scope queries."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.fit import fit
from calibrant.core.outputs import Outputs
from calibrant.core.predict import Predictor
from calibrant.core.request import FitRequest
from calibrant.core.uncertainty.ood import KnnOodScorer, NeighborIndex, without_rows
from calibrant.formats.export import parts
from tests.support.data import long_tailed, real


def scorer(spec, data):
    """Through a saved copy, as the service would."""
    adjuster = fit(data, spec, FitRequest("temperature")).adjuster
    predict = Predictor.asking(parts.parse(parts.dump(adjuster), Adjuster), include=["ood_scores"])
    return lambda outputs: predict(outputs).arrays["ood_scores"]


@pytest.mark.parametrize(("classes", "features"), [(2, 0), (10, 0), (10, 8), (300, 400)])
def test_a_threshold_is_a_false_alarm_rate(classes, features):
    spec, data = long_tailed(2000, classes, features=features)
    scores = scorer(spec, data)(long_tailed(3000, classes, seed=1, features=features)[1].outputs)
    for rate in (0.01, 0.05, 0.5):
        assert np.mean(scores > 1 - rate) == pytest.approx(rate, abs=0.1 * np.sqrt(rate))
    assert scores.min() >= 0 and scores.max() <= 1


def test_near_twins_in_the_reference_do_not_raise_false_alarms():
    spec, data = long_tailed(1000, 30)
    twins = np.repeat(data.outputs.logits, 2, axis=0)
    twins += np.random.default_rng(0).normal(0, 0.1, twins.shape).astype(np.float32)
    score = scorer(spec, replace(data, outputs=Outputs(twins), labels=np.repeat(data.labels, 2)))
    assert np.mean(score(long_tailed(3000, 30, seed=1)[1].outputs) > 0.95) < 0.15


def test_out_of_scope_queries_stand_out():
    spec, validation, usual, odd = real("clinc-lt", "val", "test", "oos")
    score, is_odd = scorer(spec, validation), [0] * len(usual) + [1] * len(odd)
    from_logits = np.concatenate([score(Outputs(data.outputs.logits)) for data in (usual, odd)])
    with_features = np.concatenate([score(data.outputs) for data in (usual, odd)])
    assert roc_auc_score(is_odd, from_logits) >= 0.93
    assert roc_auc_score(is_odd, with_features) >= 0.945


@pytest.mark.parametrize(("rows", "copies"), [(3, 1), (16, 1), (20, 10), (600, 1)])
def test_a_version_holds_no_rows(rows, copies):
    rng = np.random.default_rng(rows)
    vectors = rng.standard_normal((2, rows, 40), np.float32).repeat(copies, axis=1)
    vectors -= vectors.mean(axis=2, keepdims=True)
    kept = KnnOodScorer.of(*vectors)
    for reference, given in zip((kept.by_logits, kept.by_features), vectors, strict=True):
        cosines = given / np.linalg.norm(given, axis=1)[:, None] @ reference.bank.directions.T
        assert cosines.max() < 0.9
        assert len(reference.reference) <= max(len(given) // 4, 1)


def test_only_a_scorer_made_of_rows_is_left_out_of_exports():
    spec, data = long_tailed(200, 5)
    adjuster = fit(data, spec, FitRequest("temperature", coverage=0.9)).adjuster
    assert without_rows(adjuster) is adjuster
    new = adjuster.extras["ood_scores"]
    old = KnnOodScorer(replace(new.by_logits, bank=NeighborIndex.of(data.outputs.logits)), None)
    adjuster = replace(adjuster, extras={**adjuster.extras, "ood_scores": old})
    assert list(without_rows(adjuster).extras) == ["sets"]
