"""`include=ancestors` and `include=expected_cost`."""

from dataclasses import replace

import numpy as np
import pytest

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.hierarchy import build_tree
from calibrant.core.fit import fit
from calibrant.core.outputs import Outputs
from calibrant.core.predict import Predictor
from calibrant.core.request import FitRequest
from calibrant.core.uncertainty.sets import Ancestors
from tests.support.data import long_tailed
from tests.support.penalties import random_dense, random_latent, random_sparse, random_tree, table


def test_a_prediction_backs_off_only_as_far_as_it_must():
    classes = ("beagle", "poodle", "cat", "bus")
    edges = [("dog", "beagle"), ("dog", "poodle"), ("animal", "dog"), ("animal", "cat")]
    ancestors = Ancestors(build_tree([*edges, (None, "bus")], classes)[0], 0.9)
    rows = np.array([[95, 2, 2, 1], [50, 45, 4, 1], [40, 20, 38, 2], [30, 20, 20, 30]]) / 100
    nodes = ancestors.answer(Adjuster(classes).score(Outputs(probabilities=rows)))
    assert [ancestors.names[node] for node in nodes] == ["beagle", "dog", "animal", "(any class)"]


@pytest.mark.parametrize(("make", "target"), [(random_tree, None), (random_latent, 0.9)])
def test_ancestors_meet_the_target_on_new_rows(make, target):
    (spec, data), (_, test) = long_tailed(3000, 20), long_tailed(6000, 20, seed=1)
    hierarchy = make(np.random.default_rng(0), 20)
    request = FitRequest("ala", target_accuracy=target)
    adjuster = fit(data, replace(spec, hierarchy=hierarchy), request).adjuster
    nodes = Predictor.asking(adjuster, include=["ancestors"])(test.outputs).arrays["ancestors"]
    accuracy = (hierarchy.levels[:, test.labels] == nodes).any(axis=0).mean()
    assert accuracy == pytest.approx(target or 0.95, abs=0.02)
    assert np.mean(nodes >= hierarchy.groups) > 0.2


@pytest.mark.parametrize("make", [random_dense, random_sparse])
def test_expected_cost_is_that_of_the_decision(make):
    spec, data = long_tailed(200, 8)
    costs = make(np.random.default_rng(0), 8)
    adjuster = fit(data, replace(spec, costs=costs), FitRequest("temperature")).adjuster
    for rule in (None, costs):
        asked = Predictor.asking(
            replace(adjuster, rule=rule), None, ["expected_cost,probabilities"]
        )
        arrays = asked(data.outputs).arrays
        risks = arrays["probabilities"] @ table(costs, 8)
        chosen = risks[np.arange(200), arrays["indices"]]
        np.testing.assert_allclose(arrays["expected_cost"], chosen, atol=1e-5)
