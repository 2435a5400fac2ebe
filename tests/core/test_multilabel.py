"""Multi-label models through `calibrant.fit`, against scikit-learn."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

import calibrant
from calibrant.core.methods import pooled
from calibrant.core.outputs import Outputs
from calibrant.errors import InputError
from tests.support.needs import shared
from tests.support.tasks import tagged


def fit(logits, labels, **options):
    return calibrant.fit(logits=logits, labels=labels, task="multilabel", **options)


def predicted(version, logits):
    scored = version.adjuster.score(Outputs(logits))
    return scored.probabilities.astype(float), scored.decided


@pytest.mark.parametrize("rows", [60, 2000])
def test_it_comes_close_to_the_true_probabilities_even_for_a_tag_without_positives(rows):
    logits, labels, _ = tagged(rows, seed=1)
    labels[:, -1] = False
    version = fit(logits, labels, objective="log_loss")
    assert "'11'" in version.warnings[0]

    logits, labels, truth = tagged(5000, seed=2)
    probabilities, _ = predicted(version, logits)
    best, ours, raw = (
        metrics.log_loss(labels.ravel(), each.ravel())
        for each in (truth, probabilities, expit(logits.astype(float)))
    )
    assert ours - best < 0.25 * (raw - best)
    assert np.isfinite(metrics.log_loss(labels[:, -1], probabilities[:, -1]))


def test_a_case_control_sample_fits_as_all_the_entries_do(monkeypatch):
    logits, labels, _ = tagged(6000, seed=1)
    whole = fit(logits, labels).metrics.log_loss
    monkeypatch.setattr(pooled, "_MOST_ENTRIES", 0)
    assert fit(logits, labels).metrics.log_loss == pytest.approx(whole, rel=0.01)


def test_the_report_agrees_with_scikit_learn():
    version = fit(*tagged(500, seed=1)[:2], objective="f1")
    logits, labels, _ = tagged(3000, seed=2)
    weights = np.random.default_rng(0).integers(1, 4, len(labels))
    report = version.report(logits=logits, labels=labels, weights=weights)
    probabilities, decided = predicted(version, logits)
    each = {"sample_weight": weights.repeat(labels.shape[1])}
    expected = {
        "accuracy": metrics.accuracy_score(labels, decided, sample_weight=weights),
        "log_loss": metrics.log_loss(labels.ravel(), probabilities.ravel(), **each),
        "brier": metrics.brier_score_loss(labels.ravel(), probabilities.ravel(), **each),
        "roc_auc": metrics.roc_auc_score(labels, probabilities, sample_weight=weights),
    }
    for average in ("micro", "macro"):
        found = metrics.precision_recall_fscore_support(
            labels, decided, average=average, sample_weight=weights
        )
        names = (f"{average}_{name}" for name in ("precision", "recall", "f1"))
        expected |= dict(zip(names, found, strict=False))
    assert {name: report[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert [entry.rows for entry in report.per_class] == labels.sum(axis=0).tolist()


def test_a_recall_target_holds_for_most_tags_that_claim_it():
    logits, labels, _ = tagged(30_000, seed=0)
    met = []
    for seed in range(1, 9):
        version = fit(*tagged(600, seed)[:2], target={"recall": 0.7})
        unproven = version.metadata["details"].get("tags_without_guarantee", [])
        recalls = metrics.recall_score(labels, predicted(version, logits)[1], average=None)
        met += [recall >= 0.7 for tag, recall in enumerate(recalls) if str(tag) not in unproven]
    assert len(met) > 60
    assert np.mean(met) >= 0.85


def test_f1_thresholds_come_close_to_the_best_ones_in_hindsight():
    version = fit(*tagged(2000, seed=1)[:2], objective="f1")
    logits, labels, _ = tagged(20_000, seed=2)
    probabilities, decided = predicted(version, logits)
    best = []
    for flags, scores in zip(labels.T, probabilities.T, strict=True):
        precision, recall, _ = metrics.precision_recall_curve(flags, scores)
        best.append(np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9)))
    assert metrics.f1_score(labels, decided, average="macro") > np.mean(best) - 0.02
    assert metrics.f1_score(labels, probabilities >= 0.5, average="macro") < np.mean(best) - 0.03


def test_a_tag_with_too_few_positives_gets_the_threshold_that_expects_the_target():
    version = fit(*tagged(300, seed=1)[:2], target={"recall": 0.8})
    assert "11" in version.metadata["details"]["tags_without_guarantee"]
    logits, labels, _ = tagged(20_000, seed=2)
    flagged = predicted(version, logits)[1][:, 11]
    assert flagged.mean() < 0.3 < flagged[labels[:, 11]].mean()


def test_calibration_that_would_silence_a_rare_tag_keeps_the_decisions():
    random = np.random.default_rng(0)
    labels = random.random((3000, 4)) < 0.02
    logits = (random.normal(size=labels.shape) + labels - 0.5).astype(np.float32)
    version = fit(logits, labels)
    probabilities, decided = predicted(version, logits)
    assert np.array_equal(decided, logits >= 0)
    assert probabilities.mean() == pytest.approx(0.02, abs=0.005)
    assert not predicted(fit(logits, labels, objective="log_loss"), logits)[1].any()


def test_rows_sent_five_times_fit_as_when_sent_once():
    logits, labels, _ = tagged(200, seed=1)
    once, repeated = fit(logits, labels), fit(np.tile(logits, (5, 1)), np.tile(labels, (5, 1)))
    assert repeated.metrics.log_loss == pytest.approx(once.metrics.log_loss, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"method": "temperature"}, "temperature"),
        ({"objective": "balanced_accuracy"}, "balanced_accuracy"),
        ({"coverage": 0.9}, "coverage"),
        ({"prior": "balanced"}, "prior"),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(options, name):
    with pytest.raises(InputError, match=f"`{name}` needs one class a row"):
        fit(*tagged(50, seed=1)[:2], **options)


def test_it_beats_platt_scaling_of_each_tag_on_nlu_banking():
    val, test = (np.load(shared("nlupp-banking", f"{name}.npz")) for name in ("val", "test"))
    report = fit(val["logits"], val["labels"], objective="f1").report(**test)
    assert report.log_loss <= 0.045
    assert report.micro_f1 >= 0.82
