"""Class mixes, prediction sets, abstention, warnings and the promotion guard."""

from dataclasses import replace

import numpy as np
import pytest

from calibrant.core.data.priors import observed_prior
from calibrant.core.fit import fit
from calibrant.core.outputs import Outputs
from calibrant.core.request import FitRequest
from calibrant.core.selection.diagnostics import AT_CHANCE
from calibrant.core.selection.folds import held_out_rows
from tests.support.data import long_tailed
from tests.support.equipped import equipped


def test_a_named_prior_gives_bayes_rule():
    spec, data = long_tailed(8000, 4, sharpness=1)
    true = data.outputs.logits - np.log(spec.counts)
    data, mix = replace(data, outputs=Outputs(true)), np.array([0.7, 0.2, 0.06, 0.04])
    outcome = fit(data, spec, FitRequest("temperature", prior=list(mix * 50)))
    expected = np.exp(true) * mix / (np.exp(true) @ mix)[:, None]
    found = outcome.adjuster.score(data.outputs.map(np.float32)).probabilities
    assert found == pytest.approx(expected, abs=0.03)
    assert outcome.record()["prior"] == "explicit"


def test_the_observed_prior_ignores_noise_and_keeps_real_skew():
    rng = np.random.default_rng(0)
    assert np.ptp(observed_prior(rng.multinomial(200, np.full(150, 1 / 150)))) < 0.004
    assert observed_prior(np.array([900, 90, 10])) == pytest.approx([0.9, 0.09, 0.01], abs=2e-3)


def test_folds_are_stratified_and_stop_when_there_are_enough_rows():
    labels = np.repeat([0, 1, 2], [50, 10, 5])
    assert [np.bincount(labels[r]).tolist() for r in held_out_rows(labels)] == [[10, 2, 1]] * 5
    assert [len(rows) for rows in held_out_rows(np.arange(60_000) % 7)] == [12_000]


def test_a_model_that_never_predicts_its_rare_class_is_not_at_chance():
    spec, data = long_tailed(600, 2)
    neglectful = replace(data, outputs=Outputs(data.outputs.logits + np.float32([50, 0])))
    assert AT_CHANCE not in fit(neglectful, spec, FitRequest("temperature")).warnings


@pytest.mark.parametrize("method", ["temperature", "spline+vector"])
def test_a_calibrator_that_is_fitted_for_cost_decides_by_least_cost(method):
    spec, data = equipped("min-cost")
    outcome = fit(data, spec, FitRequest(method, "cost"))
    scored = outcome.adjuster.score(data.outputs)
    cheapest = (scored.probabilities @ spec.costs.matrix).argmin(axis=1)
    assert np.array_equal(scored.decided, cheapest)
    assert not np.array_equal(cheapest, scored.likeliest)
    assert all(fold.fitted.rule is spec.costs for fold in outcome.fitted.folds)
