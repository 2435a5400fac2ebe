"""What `auto` chooses, and the evidence that it keeps."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, softmax

from calibrant.core.adjuster.costs import DenseCosts
from calibrant.core.adjuster.inputs import Head, InputTransform
from calibrant.core.adjuster.steps import Affine, Average
from calibrant.core.data.priors import balanced
from calibrant.core.fit import fit
from calibrant.core.methods import CALIBRATORS
from calibrant.core.methods.base import Fitted, Method, Problem
from calibrant.core.outputs import Outputs
from calibrant.core.request import FitRequest
from calibrant.core.selection import METHODS
from calibrant.core.selection.chains import chained
from calibrant.errors import InputError
from tests.support.calibration import (
    binary_rows,
    fit_method,
    loss_of,
    plain_spec,
    rows_of,
    scores_of,
    truth,
)
from tests.support.data import long_tailed, real


def board(fitted):
    return {entry["name"]: entry for entry in fitted.details["leaderboard"]}


@pytest.mark.parametrize("objective", ["log_loss", "accuracy"])
def test_a_calibrated_model_is_left_alone(objective):
    fitted = fit_method("auto", rows_of(*truth(1500, 5)), objective=objective)
    assert (fitted.params, fitted.steps) == ({"chosen": "raw"}, ())
    assert "logits are unchanged" in fitted.warnings[0]


def test_a_temperature_is_preferred_where_it_is_enough():
    logits, labels = truth(1500, 5)
    params = fit_method("auto", rows_of(3 * logits, labels)).params
    assert params == {"chosen": "temperature", "temperature": pytest.approx(3, rel=0.1)}


def test_one_row_of_huge_loss_does_not_hide_behind_its_own_standard_error():
    logits, labels = truth(50, 4, spread=6)
    labels = np.where(np.arange(50) < 2, np.argsort(logits)[:, -2], logits.argmax(axis=1))
    assert fit_method("auto", rows_of(30 * logits, labels)).params["chosen"] != "raw"


def test_a_method_that_is_added_to_the_registry_is_tried_named_and_chained(monkeypatch):
    shifts = np.array([3, 0, 0, -3, 1])
    toy = Method("toy", "Knows.", "log_loss", lambda *_: Fitted((Affine.of(shift=-shifts),)))
    monkeypatch.setitem(CALIBRATORS, "toy", toy)
    logits, labels = truth(300, 5)
    data = rows_of(logits + shifts, labels)
    params = fit_method("auto", data).params
    assert params["chosen"] == "toy" or max(params["weights"], key=params["weights"].get) == "toy"
    assert set(fit(data, plain_spec(5), FitRequest("toy+spline")).fitted.params) == {
        "toy",
        "spline",
    }


def test_an_average_is_the_weighted_mean_of_its_members_probabilities():
    logits = truth(300, 4)[0]
    members = ((), (Affine.of(0.5), Affine.of(shift=np.arange(4))))
    step = Average(members, np.float32([0.2, 0.76]), np.float32([0.01]))
    expected = 0.2 * softmax(logits, 1) + 0.76 * softmax(logits / 2 + np.arange(4), 1) + 0.01
    assert softmax(step.apply(logits), 1) == pytest.approx(expected, abs=1e-6)


def draws(distort, rows=50, count=12):
    """For fits on fresh rows: the fit, its claimed log loss, its true one, and the raw model's."""

    def sample(size, seed):
        rng = np.random.default_rng(seed)
        odds = rng.normal(-1, 2, size)
        return binary_rows(distort(odds), rng.random(size) < expit(odds))

    test = sample(3000, 99)
    fits = [fit_method("auto", sample(rows, seed)) for seed in range(count)]
    claimed = [board(each)[each.params["chosen"]]["log_loss"] for each in fits]
    return (
        fits,
        np.array(claimed),
        np.array([loss_of(f, test) for f in fits]),
        loss_of(Fitted(), test),
    )


def test_few_rows_seldom_harm_a_calibrated_model():
    _, _, losses, raw = draws(lambda odds: odds)
    assert losses.mean() < 1.015 * raw
    assert np.count_nonzero(losses > 1.05 * raw) <= 1


def test_few_rows_mend_a_poor_model_by_an_average_whose_figures_are_honest():
    fits, claimed, losses, raw = draws(lambda odds: 2.5 * odds + 1)
    averages = [each for each in fits if each.params["chosen"] == "average"]
    assert len(averages) > len(fits) / 2
    assert all(sum(each.params["weights"].values()) == pytest.approx(1) for each in averages)
    assert losses.mean() < 0.87 * raw
    assert claimed.mean() == pytest.approx(losses.mean(), rel=0.1)


def test_each_folds_average_is_weighted_by_the_other_folds():
    logits, labels = truth(100, 2)
    fitted = fit_method("auto", rows_of(1.7 * logits, labels))
    assert len({str(fold.fitted.params["weights"]) for fold in fitted.folds}) == 5


def test_certainty_is_not_trusted_even_where_it_was_always_right():
    labels = np.arange(50) % 2
    data = binary_rows(60 * (labels - 0.5), labels)
    probabilities = scores_of(fit_method("auto", data), data).more["probabilities"]
    assert 5e-4 < probabilities.min() < 0.01


@pytest.mark.parametrize(("method", "metric"), [("min-cost", "log_loss"), ("auto", "cost")])
def test_the_leaderboard_names_its_figure(method, metric):
    spec = plain_spec(2, costs=DenseCosts((), np.array([[0, 1.0], [50, 0]])))
    entries = board(fit_method(method, rows_of(*truth(200, 2)), spec, "cost")).values()
    assert {entry["metric"] for entry in entries} == {metric}
    is_log_loss = [
        each["figure"]["estimate"] == pytest.approx(each["log_loss"]) for each in entries
    ]
    assert set(is_log_loss) == {metric == "log_loss"}


def test_masked_classes_stay_masked_while_candidates_are_fitted():
    logits, labels = truth(200, 2)
    logits = 3 * logits
    logits[np.arange(40), 1 - labels[:40]] = -np.inf
    data = rows_of(logits, labels)
    assert loss_of(fit_method("auto", data), data) < 0.8 * loss_of(Fitted(), data)


def test_the_leaderboard_is_the_evidence_for_the_metrics():
    spec, data = long_tailed(800, 8)
    outcome = fit(data, spec, FitRequest())
    entries = board(outcome.fitted)
    chosen = entries[outcome.fitted.params["chosen"]]

    assert {"raw", "temperature", "ala", "mla", "1vs1", "count-aware+matrix"} <= set(entries)
    assert [entry for entry in entries.values() if entry["chosen"]] == [chosen]
    assert chosen["figure"]["estimate"] == pytest.approx(outcome.metrics.log_loss)
    assert entries["raw"]["figure"]["estimate"] == pytest.approx(outcome.metrics.raw.log_loss)
    assert chosen["change"]["estimate"] == pytest.approx(
        outcome.metrics.change["log_loss"].estimate
    )
    assert entries["temperature"]["dropped"]
    assert entries["temperature"]["rows"] < chosen["rows"] == 800
    dropped = [entry["dropped"] for entry in entries.values()]
    assert dropped == sorted(dropped)


def test_labels_that_are_noise_give_no_out_of_fold_gain_in_accuracy():
    logits, _ = truth(400, 20)
    labels = np.random.default_rng(1).integers(20, size=400)
    metrics = fit(rows_of(logits, labels), plain_spec(20), FitRequest()).metrics
    assert metrics.change["accuracy"].low <= 0
    assert metrics.log_loss == pytest.approx(np.log(20), abs=0.03)


def test_balanced_accuracy_is_won_from_long_tailed_rows():
    (spec, val), (_, test) = long_tailed(4000, 8), long_tailed(3000, 8, seed=1)
    kept = np.random.default_rng(0).random(len(val)) < (spec.counts / 1280)[val.labels]
    skewed = val.take(np.flatnonzero(kept))
    fitted = fit_method("auto", skewed, spec, "balanced_accuracy", prior=balanced(8))
    bayes = (test.outputs.logits / 1.5 - np.log(spec.counts)).argmax(axis=1) == test.labels
    assert scores_of(fitted, test).correct.mean() > bayes.mean() - 0.02


def test_rows_of_one_class_do_not_rule_out_the_others():
    data = rows_of(*truth(1000, 5))
    spec = plain_spec(5, counts=np.arange(1, 6))
    fitted = fit_method("auto", data.take(np.flatnonzero(data.labels == 0)), spec)
    assert loss_of(fitted, data) < loss_of(Fitted(), data) + 0.05


def test_the_rarest_classes_are_still_lifted_when_the_rows_leave_them_out():
    (spec, val), (_, test) = long_tailed(800, 10), long_tailed(3000, 10, seed=1)
    common = val.take(np.flatnonzero(spec.counts[val.labels] > 10))
    assert np.count_nonzero(common.class_sizes) == 8
    whole = loss_of(fit_method("count-aware", val, spec), test)
    assert loss_of(fit_method("auto", common, spec), test) < whole + 0.1


def test_costs_are_met_with_a_rule_on_calibrated_probabilities():
    costs = 1 - np.eye(4)
    costs[0, 1:] = 20
    logits, labels = truth(1200, 4)
    spec = plain_spec(4, costs=DenseCosts((), costs))
    fitted = fit_method("auto", rows_of(4 * logits, labels), spec, "cost")
    assert fitted.params["chosen"].endswith("+min-cost")
    assert all(
        each.rule is spec.costs for each in [fitted, *(fold.fitted for fold in fitted.folds)]
    )
    assert {"raw", "raw+min-cost", "temperature"} <= set(board(fitted))


def test_many_rows_are_screened_on_a_sample_and_progress_only_rises():
    logits, labels = truth(60_000, 2)
    steps = []
    data = rows_of(logits * 2 + [0, 3], labels)
    fitted = fit_method("auto", data, progress=steps.append)
    entries = board(fitted)
    assert {"beta", "isotonic"} <= set(entries)
    assert entries["spline"]["rows"] < entries["raw"]["rows"] == 12_000
    assert loss_of(fitted, data) < loss_of(Fitted(), rows_of(logits, labels)) + 0.002
    assert steps == sorted(steps)
    assert 0 <= steps[0] < steps[-1] <= 1


class TestFeatures:
    @pytest.fixture
    def data(self):
        """The logits see only half of what the features do."""
        features, labels = truth(500, 3)
        return rows_of(features * [1, 0, 0], labels, features)

    def test_by_default_the_version_still_predicts_from_logits(self, data):
        fitted = fit_method("auto", data)
        assert fitted.head is None
        assert next(iter(board(fitted))) == "features"
        assert "params.features" in fitted.warnings[-1]

    def test_a_new_head_wins_when_allowed(self, data):
        fitted = fit_method("auto", data, params={"features": True})
        assert (fitted.params["chosen"], fitted.warnings) == ("features", ())

    def test_a_new_head_is_not_tried_when_ruled_out(self, data):
        assert "features" not in board(fit_method("auto", data, params={"features": False}))

    def test_features_alone_allow_a_new_head(self, data):
        head = Head(np.diag(np.float32([1, 0, 0])), np.zeros(3, np.float32))
        alone = replace(
            data, outputs=Outputs(features=data.outputs.features), intake=InputTransform(head=head)
        )
        assert fit_method("auto", alone, plain_spec(3, head=head)).head is not None


def test_a_chain_mends_what_neither_link_can_and_shifts_the_prior_once():
    def bent(logits, labels):
        logits = logits + np.array([2, 0, 0, -2])
        return rows_of(-((logits.max(axis=1, keepdims=True) - logits) ** 3), labels)

    val, test, prior = (
        bent(*truth(2000, 4)),
        bent(*truth(3000, 4, seed=1)),
        np.array([7, 1, 1, 1]) / 10,
    )
    chain = chained([METHODS["spline"], METHODS["vector"]])
    fitted = chain.fit(val, Problem(plain_spec(4), "log_loss"))
    assert set(fitted.params) == {"spline", "vector"}
    for link in ("spline", "vector"):
        assert loss_of(fitted, test) < loss_of(fit_method(link, val), test) - 0.05

    plain = scores_of(fitted, test).more["probabilities"] * prior
    shifted = scores_of(chain.fit(val, Problem(plain_spec(4), "log_loss", prior)), test)
    assert shifted.more["probabilities"] == pytest.approx(plain / plain.sum(1)[:, None], abs=0.01)


@pytest.mark.parametrize(
    "names", [("auto", "vector"), ("vector", "vector"), ("features", "spline")]
)
def test_what_cannot_be_chained_is_refused(names):
    with pytest.raises(InputError, match="cannot be chained"):
        chained([METHODS[name] for name in names])


def test_real_long_tailed_outputs():
    spec, val, test = real("fashion-lt", "val", "test")
    assert loss_of(fit_method("auto", val, spec, params={"features": False}), test) < 0.337
