"""Class mixes, prediction sets, abstention, warnings and the promotion guard."""

from dataclasses import replace

import numpy as np
import pytest

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.data.priors import observed_prior
from calibrant.core.fit import fit
from calibrant.core.metrics.report import report
from calibrant.core.outputs import Outputs
from calibrant.core.request import FitRequest
from calibrant.core.selection import promotion
from calibrant.core.selection.diagnostics import AT_CHANCE
from calibrant.core.selection.folds import held_out_rows
from calibrant.core.uncertainty.sets import covering
from tests.support.data import long_tailed
from tests.support.equipped import equipped


def thinned(data, keep):
    """The rows of class k, each kept with probability keep[k]."""
    draws = np.random.default_rng(0).random(len(data))
    return data.take(np.flatnonzero(draws < np.asarray(keep)[data.labels]))


@pytest.mark.parametrize("rows", [9, 19, 100, 333])
def test_the_threshold_is_the_conformal_quantile(rows):
    values = np.random.default_rng(rows).random(rows)
    rank = -(-(rows + 1) * 9 // 10)
    assert covering(values, np.full(rows, 1 / rows), 0.9) == np.sort(values)[::-1][rank - 1]


def test_too_few_rows_give_full_sets_and_a_warning():
    spec, data = long_tailed(8, 3)
    outcome = fit(data, spec, FitRequest("temperature", coverage=0.95))
    assert report(outcome.adjuster, data, spec).sets.mean_size == 3
    assert any("too few" in warning for warning in outcome.warnings)


def test_sets_cover_on_average_and_abstention_meets_its_target():
    spec, test = long_tailed(5000, 10, seed=99)
    request = FitRequest("ala", coverage=0.9, target_accuracy=0.95)
    fits = (fit(long_tailed(500, 10, seed=seed)[1], spec, request) for seed in range(20))
    reports = [report(outcome.adjuster, test, spec) for outcome in fits]
    assert np.mean([r.sets.coverage for r in reports]) == pytest.approx(0.9, abs=0.012)
    assert np.mean([r.abstention.accuracy.estimate for r in reports]) == pytest.approx(
        0.95, abs=0.012
    )
    assert 0.1 < reports[0].abstention.flagged < 0.9


def test_class_sets_cover_the_classes_that_marginal_sets_neglect():
    spec, data = long_tailed(6000, 6)
    _, test = long_tailed(12_000, 6, seed=1)

    def worst_coverage(by):
        adjuster = fit(data, spec, FitRequest("temperature", coverage=0.9, coverage_by=by)).adjuster
        members = adjuster.extras["sets"].answer(adjuster.score(test.outputs))
        return min(members[test.labels == k, k].mean() for k in range(6))

    assert worst_coverage("marginal") < 0.8 < 0.87 < worst_coverage("class")


def test_rare_classes_share_a_threshold():
    spec, data = long_tailed(3000, 6)
    data = thinned(data, [1, 1, 1, 0.04, 0.04, 0])
    outcome = fit(data, spec, FitRequest("temperature", coverage=0.9, coverage_by="class"))
    thresholds = outcome.adjuster.extras["sets"].thresholds
    assert thresholds[3] == thresholds[4] == thresholds[5] > 0
    assert len(set(thresholds)) == 4


def test_a_named_mix_gives_bayes_rule():
    spec, data = long_tailed(8000, 4, sharpness=1)
    true = data.outputs.logits - np.log(spec.counts)
    data, mix = replace(data, outputs=Outputs(true)), np.array([0.7, 0.2, 0.06, 0.04])
    outcome = fit(data, spec, FitRequest("temperature", prior=list(mix * 50)))
    expected = np.exp(true) * mix / (np.exp(true) @ mix)[:, None]
    found = outcome.adjuster.score(data.outputs.map(np.float32)).probabilities
    assert found == pytest.approx(expected, abs=0.03)
    assert outcome.record()["prior"] == "explicit"


def test_the_observed_mix_ignores_noise_and_keeps_real_skew():
    rng = np.random.default_rng(0)
    assert np.ptp(observed_prior(rng.multinomial(200, np.full(150, 1 / 150)))) < 0.004
    assert observed_prior(np.array([900, 90, 10])) == pytest.approx([0.9, 0.09, 0.01], abs=2e-3)


def test_folds_are_stratified_and_stop_when_there_are_enough_rows():
    labels = np.repeat([0, 1, 2], [50, 10, 5])
    assert [np.bincount(labels[r]).tolist() for r in held_out_rows(labels)] == [[10, 2, 1]] * 5
    assert [len(rows) for rows in held_out_rows(np.arange(60_000) % 7)] == [12_000]


def test_labels_in_another_class_order_are_not_promoted():
    spec, data = long_tailed(600, 8)
    outcome = fit(replace(data, labels=(data.labels + 1) % 8), spec, FitRequest("temperature"))
    assert AT_CHANCE in outcome.warnings
    assert not promotion.judge(outcome, Adjuster(spec.classes)).promoted


def test_a_model_that_never_predicts_its_rare_class_is_not_at_chance():
    spec, data = long_tailed(600, 2)
    neglectful = replace(data, outputs=Outputs(data.outputs.logits + np.float32([50, 0])))
    assert AT_CHANCE not in fit(neglectful, spec, FitRequest("temperature")).warnings


def test_the_guard_compares_on_the_new_objective():
    spec, data = long_tailed(1500, 8)
    good = fit(data, spec, FitRequest("ala"))
    bad = fit(data, spec, FitRequest("ala", params={"gamma": -1}))
    own_rows = promotion.held_out_rows_of(good.adjuster, good.scores)
    assert promotion.judge(good, Adjuster(spec.classes)).promoted
    assert promotion.judge(good, own_rows).promoted
    assert not promotion.judge(bad, Adjuster(spec.classes)).promoted
    assert not promotion.judge(bad, own_rows).promoted
    assert good.metrics.change["balanced_accuracy"].low > 0
    assert bad.metrics.change["balanced_accuracy"].high < 0


@pytest.mark.parametrize("method", ["temperature", "spline+vector"])
def test_a_calibrator_that_is_fitted_for_cost_decides_by_least_cost(method):
    spec, data = equipped("min-cost")
    outcome = fit(data, spec, FitRequest(method, "cost"))
    scored = outcome.adjuster.score(data.outputs)
    cheapest = (scored.probabilities @ spec.costs.matrix).argmin(axis=1)
    assert np.array_equal(scored.decided, cheapest)
    assert not np.array_equal(cheapest, scored.likeliest)
    assert all(fold.fitted.rule is spec.costs for fold in outcome.fitted.folds)
