"""ALA, MLA and 1vs1 against naive transcriptions of their formulas."""

from dataclasses import replace

import numpy as np
import pytest

from calibrant.core.adjuster import one_vs_one
from calibrant.core.arrays import softmax
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.fit import fit
from calibrant.core.methods.longtail.angles import boundary_angles
from calibrant.core.outputs import Outputs
from calibrant.core.request import FitRequest
from tests.support.data import long_tailed, real


def naive_ala(z, counts, gamma):
    return (z - gamma * np.log(counts)).argmax(axis=1)


def naive_mla(z, counts, gamma):
    return (z * counts ** -float(gamma)).argmax(axis=1)


def naive_1vs1(z, counts, gamma, norms=1.0):
    rho, a = np.arccos(-1 / (len(counts) - 1)), counts ** float(gamma) * norms
    theta = rho * a[None, :] / (a[:, None] + a[None, :])
    kappa = np.sin(theta) + np.cos(rho) * np.sin(theta.T)
    winners = []
    for row in z.astype(np.float64):
        wins = (row[:, None] * kappa > row[None, :] * kappa.T).sum(axis=1)
        winners.append(np.where(wins == wins.max(), row, -np.inf).argmax())
    return np.array(winners)


NAIVE = {"ala": naive_ala, "mla": naive_mla, "1vs1": naive_1vs1}


def decide(outcome, data):
    return outcome.adjuster.score(data.outputs.map(np.float32)).decided


def balanced_accuracy(decided, labels):
    return np.mean([np.mean(decided[labels == k] == k) for k in np.unique(labels)])


def with_logits(data, logits):
    return replace(data, outputs=Outputs(logits.astype(np.float32)))


@pytest.mark.parametrize("method", NAIVE)
@pytest.mark.parametrize("classes", [3, 10, 60])
@pytest.mark.parametrize("gamma", [-0.3, 0, 0.15, 0.5, 1.7])
def test_pinned_gamma_follows_the_formula(method, classes, gamma):
    spec, data = long_tailed(300, classes)
    outcome = fit(data, spec, FitRequest(method, params={"gamma": gamma, "center": False}))
    expected = NAIVE[method](data.outputs.logits, spec.counts, gamma)
    assert outcome.fitted.params["gamma"] == gamma
    assert np.array_equal(decide(outcome, data), expected)


@pytest.mark.parametrize("table_classes", [0, 100])
@pytest.mark.parametrize("seed", range(12))
def test_1vs1_settles_cycles_ties_and_negative_rows(seed, table_classes, monkeypatch):
    monkeypatch.setattr(one_vs_one, "_TABLE_CLASSES", table_classes)
    rng = np.random.default_rng(seed)
    classes, gamma = rng.integers(3, 30), rng.uniform(0, 1.2)
    counts = rng.choice([3, 17, 90, 2000, 5000], classes)
    logits = rng.normal(rng.choice([-3, 0, 3]), 2, (200, classes)).round(seed % 3)
    logits[0], logits[1] = 0, 1
    step = one_vs_one.OneVsOne((gamma * np.log(counts)).astype(np.float32), center=False)
    decided = step.apply(logits.astype(np.float32)).argmax(axis=1)
    assert np.array_equal(decided, naive_1vs1(logits, counts, gamma))


@pytest.mark.parametrize("row", [np.ones(3000), -np.ones(3000), np.geomspace(2, 1, 3000)])
def test_a_flat_or_circular_row_takes_1vs1_a_bounded_number_of_passes(row, monkeypatch):
    strengths = np.log(np.geomspace(2, 1, 3000).round(1)).astype(np.float32)
    passes, kappa = [], one_vs_one._kappa
    monkeypatch.setattr(one_vs_one, "_kappa", lambda *a: passes.append(1) or kappa(*a))
    decided = one_vs_one.OneVsOne(strengths, center=False).apply(np.float32([row])).argmax(axis=1)
    assert len(passes) <= (2 if np.ptp(row) == 0 else one_vs_one.most_counted(row.size))
    if np.ptp(row) == 0:
        assert decided == (row * -strengths).argmax()


def test_1vs1_takes_norms_from_a_training_set():
    spec, data = long_tailed(400, 8)
    _, train = long_tailed(400, 8, seed=1, features=6)
    params = {"gamma": 0.2, "center": False, "train": "train"}
    outcome = fit(data, spec, FitRequest("1vs1", params=params), train=train)
    means = [train.outputs.features[train.labels == k].mean(axis=0) for k in range(8)]
    expected = naive_1vs1(data.outputs.logits, spec.counts, 0.2, np.linalg.norm(means, axis=1))
    assert outcome.fitted.params["norms"]
    assert np.array_equal(decide(outcome, data), expected)


@pytest.mark.parametrize(("method", "slack"), [("ala", 1e-9), ("mla", 1e-9), ("1vs1", 0.01)])
@pytest.mark.parametrize("classes", [7, 40])
def test_the_curve_is_the_objective_at_each_gamma(method, slack, classes):
    spec, data = long_tailed(500, classes)
    logits = data.outputs.logits - data.outputs.logits.mean(axis=1, keepdims=True)
    curve = fit(data, spec, FitRequest(method, params={"center": True})).record()["curve"]
    for gamma, value in list(zip(curve["gamma"], curve["value"], strict=True))[3::17]:
        decided = NAIVE[method](logits.astype(np.float64), spec.counts, gamma)
        assert value == pytest.approx(balanced_accuracy(decided, data.labels), abs=slack)


@pytest.mark.parametrize("objective", ["balanced_accuracy", "log_loss"])
@pytest.mark.parametrize("sharpness", [0.02, 1, 40])
def test_the_range_of_gamma_follows_the_logits(sharpness, objective):
    spec, data = long_tailed(3000, 20, sharpness=sharpness)
    params = fit(data, spec, FitRequest("ala", objective)).fitted.params
    assert params["gamma"] == pytest.approx(sharpness, rel=0.25)
    assert params["temperature"] == pytest.approx(sharpness, rel=0.1)


def test_gamma_goes_negative_for_an_overcorrected_model():
    spec, data = long_tailed(3000, 20, sharpness=1)
    overcorrected = with_logits(data, data.outputs.logits - 2 * np.log(spec.counts))
    gamma = fit(overcorrected, spec, FitRequest("ala")).fitted.params["gamma"]
    assert gamma == pytest.approx(-1, rel=0.25)


@pytest.mark.parametrize("objective", ["balanced_accuracy", "log_loss"])
@pytest.mark.parametrize("absent", [slice(4), slice(-4, None)], ids=["tail", "head"])
def test_absent_classes_are_not_buried(absent, objective):
    spec, data = long_tailed(4000, 10, sharpness=1)
    rest = data.take(np.flatnonzero(~np.isin(data.labels, np.argsort(spec.counts)[absent])))
    params = fit(rest, spec, FitRequest("ala", objective)).fitted.params
    assert params == pytest.approx({"gamma": 1, "temperature": 1}, rel=0.25)


@pytest.mark.parametrize("method", ["mla", "1vs1"])
def test_gamma_does_not_run_on_where_decisions_have_stopped_changing(method):
    spec, data = long_tailed(700, 7, sharpness=6)
    rounded = np.maximum(softmax(data.outputs.logits).round(3), 1e-4)
    outcome = fit(with_logits(data, np.log(rounded)), spec, FitRequest(method))
    assert outcome.metrics.change["balanced_accuracy"].low > 0
    assert outcome.fitted.params["gamma"] < 0.8


def test_poor_confidences_are_pointed_out():
    spec, data = long_tailed(700, 7)
    fair, wild = (fit(data, spec, FitRequest("mla", params={"gamma": g})) for g in (0.2, 3))
    assert not fair.warnings
    assert "poorly calibrated" in wild.warnings[0]


def test_a_long_tailed_set_does_not_hold_gamma_too_low():
    spec, data = long_tailed(20_000, 30, sharpness=1)
    rng, shares = np.random.default_rng(0), spec.counts[data.labels]
    draws = (rng.choice(len(data), 1000, p=shares / shares.sum()) for _ in range(12))
    fits = (fit(data.take(rows), spec, FitRequest("ala")) for rows in draws)
    assert np.mean([each.fitted.params["gamma"] for each in fits]) == pytest.approx(1, abs=0.17)


def test_small_sets_do_better_than_at_their_best_point():
    spec, test = long_tailed(20_000, 10, seed=99)
    gains = []
    for seed in range(30):
        outcome = fit(long_tailed(120, 10, seed=seed)[1], spec, FitRequest("ala"))
        curve = outcome.record()["curve"]
        luckiest = naive_ala(
            test.outputs.logits, spec.counts, curve["gamma"][np.argmax(curve["value"])]
        )
        gains.append(
            np.mean(decide(outcome, test) == test.labels) - np.mean(luckiest == test.labels)
        )
    assert np.mean(gains) > 0


@pytest.mark.parametrize("method", ["mla", "1vs1"])
def test_log_probabilities_are_centred(method):
    spec, data = long_tailed(1000, 12)
    logits = data.outputs.logits
    logs = with_logits(data, logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))
    found = fit(logs, spec, FitRequest(method)).fitted.params
    expected = fit(data, spec, FitRequest(method, params={"center": True})).fitted.params
    assert found == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("method", [*NAIVE, "temperature"])
def test_a_set_without_mistakes_changes_nothing(method):
    spec, labels = ModelSpec(("a", "b", "c"), np.array([100, 10, 1])), np.arange(30) % 3
    outcome = fit(LabelledData(Outputs(4 * np.eye(3)[labels]), labels, 3), spec, FitRequest(method))
    assert outcome.fitted.params.get("gamma", 0) == 0
    assert outcome.fitted.params["temperature"] == 1
    assert any("no mistakes" in warning for warning in outcome.warnings)


@pytest.mark.parametrize(
    ("name", "method", "published"),
    [
        ("fashion-lt", "ala", 0.8782),
        ("fashion-lt", "mla", 0.8826),
        ("fashion-lt", "1vs1", 0.8838),
        ("clinc-lt", "ala", 0.8700),
        ("clinc-lt", "mla", 0.8631),
        ("clinc-lt", "1vs1", 0.8698),
    ],
)
def test_real_models_reach_a_grid_search(name, method, published):
    spec, val, test = real(name, "val", "test")
    decided = decide(fit(val, spec, FitRequest(method)), test)
    assert balanced_accuracy(decided, test.labels) > published - 0.003


def test_each_angle_is_where_the_two_classes_tie():
    counts, gammas = np.array([900, 90, 10, 5]), {"ala": 0.8, "mla": 0.3, "1vs1": 0.4}
    found = boundary_angles(tuple("abcd"), counts, gammas, logit_norm=12)
    assert len(found.pairs) == 6
    for pair in found.pairs:
        ratio = pair.count_ratio

        def logits(angle):
            return 12 * np.cos(np.radians([angle, found.rho - angle]))

        assert np.subtract(*logits(pair.ala)) == pytest.approx(0.8 * np.log(ratio))
        assert np.divide(*logits(pair.mla)) == pytest.approx(ratio**0.3)
        assert (found.rho - pair.one_vs_one) / pair.one_vs_one == pytest.approx(ratio**0.4)
