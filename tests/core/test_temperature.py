from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from calibrant.core.methods.temperature import fit_temperature
from calibrant.core.outputs import Outputs
from tests.support.data import long_tailed


def reference(logits, labels, weights=None):
    def loss(log_temperature):
        logs = log_softmax(logits.astype(np.float64) / np.exp(log_temperature), axis=1)
        return -np.average(logs[np.arange(len(labels)), labels], weights=weights)

    return np.exp(minimize_scalar(loss, bounds=(-12, 12), options={"xatol": 1e-7}).x)


@pytest.mark.parametrize(("rows", "classes"), [(60, 2), (500, 10), (9000, 30)])
@pytest.mark.parametrize("sharpness", [0.001, 0.4, 1, 7, 1000])
def test_it_minimises_log_loss(rows, classes, sharpness):
    _, data = long_tailed(rows, classes, sharpness=sharpness)
    expected = reference(data.outputs.logits, data.labels)
    assert fit_temperature(data) == pytest.approx(expected, rel=1e-3)


def test_one_hot_logits_get_their_error_rate_as_confidence():
    _, data = long_tailed(500, 4)
    logits = np.where(np.eye(4)[data.outputs.logits.argmax(axis=1)], 1e4, -1e4)
    found = fit_temperature(replace(data, outputs=Outputs(logits)))
    assert found == pytest.approx(reference(logits, data.labels), rel=1e-3)


def test_weights_count():
    _, data = long_tailed(800, 5)
    weights = np.random.default_rng(0).dirichlet(np.full(5, 0.5))[data.labels]
    expected = reference(data.outputs.logits, data.labels, weights)
    assert fit_temperature(data, weights) == pytest.approx(expected, rel=1e-3)


def test_masked_classes_take_no_part():
    _, data = long_tailed(800, 6)
    logits = data.outputs.logits.copy()
    logits[::2, 3] = -np.inf
    possible = np.isfinite(logits[np.arange(800), data.labels])
    expected = reference(logits[possible], data.labels[possible])
    found = fit_temperature(replace(data, outputs=Outputs(logits)))
    assert found == pytest.approx(expected, rel=1e-3)


def test_labels_that_oppose_the_logits_give_a_finite_temperature():
    _, data = long_tailed(200, 4)
    opposed = replace(data, labels=data.outputs.logits.argmin(axis=1))
    assert 1e3 < fit_temperature(opposed) <= 1e6
