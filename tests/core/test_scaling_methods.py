"""Each method mends the distortion it is for, judged on rows that it never saw."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, log_softmax, logit, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

from calibrant.core.adjuster.hierarchy import build_tree
from calibrant.core.adjuster.inputs import Head, InputTransform
from calibrant.core.data.priors import balanced
from calibrant.core.fit import fit
from calibrant.core.methods.base import Fitted
from calibrant.core.outputs import Outputs
from calibrant.core.request import FitRequest
from tests.support.calibration import fit_method, loss_of, plain_spec, rows_of, scores_of, truth
from tests.support.data import long_tailed
from tests.support.equipped import equipped

BY_CLASS = ["vector", "count-aware", "matrix"]


def distorted(distort, classes=6, rows=2000):
    """Validation and test rows with distorted logits, and the test loss of the true ones."""
    val, test = truth(rows, classes), truth(4000, classes, seed=1)
    best = loss_of(Fitted(), rows_of(*test))
    return rows_of(distort(val[0]), val[1]), rows_of(distort(test[0]), test[1]), best


def regret(method, distort, spec=None, **sizes):
    val, test, best = distorted(distort, **sizes)
    return loss_of(fit_method(method, val, spec), test) - best


SHIFTS = np.array([2, 1, 0, 0, -1, -2])
FORMS = {
    "overconfident": lambda z: 8 * z,
    "underconfident": lambda z: z / 30,
    "thousands": lambda z: 1e3 * z,
    "far from zero": lambda z: z + 1e4,
    "log probabilities": lambda z: log_softmax(z, axis=1),
    "floored": lambda z: np.log(np.maximum(softmax(z, axis=1), 1e-6)),
    "nearly always one class": lambda z: z + 20 * SHIFTS,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("method", BY_CLASS)
def test_class_biases_are_mended_whatever_form_the_logits_take(method, form):
    spec = plain_spec(6, counts=np.array([600, 50, 400, 30, 200, 10]))
    assert regret(method, lambda z: FORMS[form](z + SHIFTS), spec) < 0.02


@pytest.mark.parametrize("method", ["vector", "matrix", "spline"])
def test_calibrated_logits_come_to_little_harm(method):
    assert regret(method, lambda z: z, classes=50, rows=300) < 0.03


def test_a_model_that_is_seldom_wrong_is_brought_to_scale_all_the_same():
    logits, labels = truth(4000, 200, spread=300)
    fitted = fit_method("vector", rows_of(logits / 1000, labels))
    best = loss_of(Fitted(), rows_of(logits, labels))
    assert loss_of(fitted, rows_of(logits / 1000, labels)) < best + 0.01


def test_a_spline_finds_the_floor_that_label_noise_puts_under_probabilities():
    logits, labels = truth(6000, 10, spread=6)
    data = rows_of(logits, np.where(np.arange(6000) % 10, labels, labels[::-1]))
    val, test = data.take(np.arange(2000)), data.take(np.arange(2000, 6000))
    best = loss_of(
        Fitted(),
        rows_of(np.log(0.9 * softmax(logits, axis=1) + 0.01), data.labels).take(test.index),
    )
    assert loss_of(fit_method("spline", val), test) < best + 0.03
    assert loss_of(fit_method("temperature", val), test) > best + 0.1


def test_only_a_matrix_unmixes_classes():
    mixing = np.eye(6) + 0.6 * np.roll(np.eye(6), 1, axis=1)
    assert (
        regret("matrix", lambda z: z @ mixing) < 0.03 < 0.1 < regret("vector", lambda z: z @ mixing)
    )


def test_many_classes_get_a_matrix_of_low_rank():
    spec, data = long_tailed(300, 3000)
    fitted = fit_method("matrix", data, spec)
    assert fitted.steps[1].up.shape == (10, 3000)
    test = long_tailed(300, 3000, seed=1)[1]
    assert loss_of(fitted, test) < loss_of(fit_method("temperature", data), test) - 0.2


def test_counts_calibrate_classes_that_have_a_row_or_none():
    (spec, val), (_, test) = long_tailed(150, 150), long_tailed(3000, 150, seed=1)
    bayes = rows_of(test.outputs.logits / 1.5 - np.log(spec.counts), test.labels)
    assert loss_of(fit_method("count-aware", val, spec), test) < loss_of(Fitted(), bayes) + 0.05


def test_classes_on_a_branch_share_strength():
    names = plain_spec(120).classes
    tree = build_tree([(f"branch-{at % 4}", name) for at, name in enumerate(names)], names)[0]

    logits, _ = truth(4000, 120)
    true = logits + np.tile([0.7, 0.7, -0.7, -0.7], 30)
    data = rows_of(logits, (true + np.random.default_rng(1).gumbel(size=true.shape)).argmax(axis=1))
    val, test = data.take(np.arange(400)), data.take(np.arange(400, 4000))
    shared = fit_method("vector", val, plain_spec(120, hierarchy=tree))
    assert loss_of(shared, test) < loss_of(fit_method("vector", val), test) - 0.01


@pytest.mark.parametrize("prior", [None, balanced(10)])
@pytest.mark.parametrize("method", [*BY_CLASS, "spline"])
def test_a_class_left_out_of_the_rows_is_neither_buried_nor_boosted(method, prior):
    (spec, val), (_, test) = long_tailed(1000, 10), long_tailed(2000, 10, seed=1)
    middling = np.argsort(spec.counts)[5]
    shares = [
        scores_of(fit_method(method, rows, spec, prior=prior), test)
        .more["probabilities"]
        .mean(axis=0)
        for rows in (val, val.take(np.flatnonzero(val.labels != middling)))
    ]
    assert shares[1][middling] == pytest.approx(shares[0][middling], rel=0.3)


@pytest.mark.parametrize("method", BY_CLASS)
def test_skewed_rows_calibrate_for_the_prior_that_is_named(method):
    (spec, val), (_, test) = long_tailed(6000, 8), long_tailed(3000, 8, seed=1)
    kept = np.random.default_rng(0).random(len(val)) < np.geomspace(1, 0.05, 8)[val.labels]
    skewed = fit_method(method, val.take(np.flatnonzero(kept)), spec, prior=balanced(8))
    assert loss_of(skewed, test) < loss_of(fit_method(method, val, spec), test) + 0.02


@pytest.mark.parametrize("method", [*BY_CLASS, "spline"])
def test_masked_classes_take_no_part(method):
    logits, _ = truth(3000, 6)
    rng = np.random.default_rng(1)
    logits[:, 1:][rng.random((3000, 5)) < 0.4] = -np.inf
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    wrong = np.where(np.arange(3000) < 20, 3, labels)
    fitted = fit_method(method, rows_of(3 * logits, wrong), plain_spec(6, counts=np.arange(1, 7)))
    best = loss_of(Fitted(), rows_of(logits, labels))
    assert loss_of(fitted, rows_of(3 * logits, labels)) < best + 0.01


def test_pinned_penalties_and_rank_are_kept():
    val, test, _ = distorted(lambda z: z * np.array([3, 1, 1, 1, 1, 0.5]))
    params = {"shift_penalty": 7.0, "scale_penalty": 1e9, "mixing_penalty": 1e9, "rank": 2}
    pinned = fit_method("matrix", val, params=params)
    assert pinned.params == params
    assert loss_of(pinned, test) > loss_of(fit_method("matrix", val), test)


def test_a_spline_straightens_bent_logits_and_changes_no_decision():
    def bend(logits):
        return -((logits.max(axis=1, keepdims=True) - logits) ** 2.5)

    val, test, best = distorted(bend)
    spline = scores_of(fit_method("spline", val), test)
    assert (
        spline.log_loss.mean() < best + 0.02 < loss_of(fit_method("temperature", val), test) - 0.05
    )
    assert np.array_equal(spline.decided, test.outputs.logits.argmax(axis=1))


@pytest.mark.parametrize("has_head", [True, False])
def test_a_new_head_finds_what_the_old_one_missed(has_head):
    rng = np.random.default_rng(0)
    features = rng.normal(1, 1, (5000, 8)).astype(np.float32)
    weight = rng.normal(size=(4, 8)).astype(np.float32)
    labels = (features @ weight.T + rng.gumbel(size=(5000, 4))).argmax(axis=1)
    old = Head(2 * weight * (np.arange(8) < 5), np.zeros(4, np.float32))
    data = rows_of(old.apply(features), labels, features)
    if has_head:
        data = replace(data, outputs=Outputs(features=features), intake=InputTransform(head=old))
    spec = plain_spec(4, head=old if has_head else None)

    fitted = fit_method("features", data.take(np.arange(2000)), spec)

    best = loss_of(Fitted(), rows_of(features[2000:] @ weight.T, labels[2000:]))
    assert loss_of(fitted, data.take(np.arange(2000, 5000))) < best + 0.02


def binary(rows=4000):
    """Probabilities of the second class that beta calibration mends, with their labels."""
    rng = np.random.default_rng(0)
    said = expit(rng.normal(0, 2, rows))
    labels = (rng.random(rows) < expit(2 * np.log(said) - 0.5 * np.log1p(-said) + 1)).astype(int)
    return said, labels, rows_of(np.log([1 - said, said]).T, labels)


def test_beta_is_a_logistic_regression_on_the_two_log_probabilities():
    said, labels, data = binary(20_000)
    inputs = np.stack([np.log(said), -np.log1p(-said)], axis=1)
    reference = LogisticRegression(C=np.inf).fit(inputs, labels)
    fitted = fit_method("beta", data)
    expected = [*reference.coef_[0], *reference.intercept_]
    assert list(fitted.params.values()) == pytest.approx(expected, abs=0.1)
    ours = scores_of(fitted, data).more["probabilities"]
    assert ours == pytest.approx(reference.predict_proba(inputs), abs=0.01)


def test_isotonic_follows_scikit_learn_but_is_never_certain():
    said, labels, data = binary()
    ours = scores_of(fit_method("isotonic", data), data).more["probabilities"][:, 1]
    steps = IsotonicRegression().fit_transform(logit(said), labels)
    assert np.abs(ours - steps).mean() < 0.015
    assert np.diff(ours[np.argsort(said)]).min() > -1e-6
    assert (
        np.diff(
            fit_method("isotonic", data)
            .steps[0]
            .apply(np.outer([-40, -30, 30, 40], [0, 1.0]))[:, 1]
        ).min()
        > 0
    )
    assert steps.min() == 0 < ours.min() < ours.max() < 1


def test_a_named_prior_gives_bayes_rule():
    spec, data = long_tailed(8000, 4, sharpness=1)
    true = data.outputs.logits - np.log(spec.counts)
    data, prior = replace(data, outputs=Outputs(true)), np.array([0.7, 0.2, 0.06, 0.04])
    outcome = fit(data, spec, FitRequest("temperature", prior=list(prior * 50)))
    expected = np.exp(true) * prior / (np.exp(true) @ prior)[:, None]
    found = outcome.adjuster.score(data.outputs.map(np.float32)).probabilities
    assert found == pytest.approx(expected, abs=0.03)
    assert outcome.record()["prior"] == "explicit"


@pytest.mark.parametrize("method", ["temperature", "spline+vector"])
def test_a_calibrator_that_is_fitted_for_cost_decides_by_least_cost(method):
    spec, data = equipped("min-cost")
    outcome = fit(data, spec, FitRequest(method, "cost"))
    scored = outcome.adjuster.score(data.outputs)
    cheapest = (scored.probabilities @ spec.costs.matrix).argmin(axis=1)
    assert np.array_equal(scored.decided, cheapest)
    assert not np.array_equal(cheapest, scored.likeliest)
    assert all(fold.fitted.rule is spec.costs for fold in outcome.fitted.folds)
