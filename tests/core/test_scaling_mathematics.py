"""The likelihood, posterior and optimiser of per-class scaling, against plain transcriptions."""

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.optimize import approx_fprime, minimize
from scipy.special import log_softmax

from calibrant.core.data.priors import left_out, observed_prior
from calibrant.core.methods.scaling import likelihood
from calibrant.core.methods.scaling.evidence import ClassWeights, Group, Posterior
from calibrant.core.methods.scaling.lbfgs import minimise
from calibrant.core.methods.scaling.likelihood import Curvature, Likelihood
from calibrant.core.methods.scaling.linear import Directions
from tests.support.calibration import rows_of, truth


def features(batch):
    return batch.features


def naive_loss(weights, logits, labels, inputs, mask=False):
    weights = weights.reshape(-1, logits.shape[1])
    scores = weights[0] + weights[1] * logits + inputs @ weights[2:]
    losses = -log_softmax(np.where(mask, -np.inf, scores), axis=1)[np.arange(len(labels)), labels]
    return losses[np.isfinite(losses)].sum()


def test_the_loss_and_gradient_are_those_of_a_masked_softmax():
    rng, (logits, labels) = np.random.default_rng(0), truth(80, 5)
    inputs, weights = rng.normal(size=(80, 2)), rng.normal(0.5, 0.3, (4, 5))
    mask = rng.random((80, 5)) < [0, 0.3, 0.3, 0, 0]
    data = rows_of(np.where(mask, -np.inf, logits), labels, inputs)

    loss, gradient, _ = Likelihood(data, features).measure(weights, curved=False)

    arguments = logits, labels, inputs, mask
    assert loss == pytest.approx(naive_loss(weights, *arguments), rel=1e-5)
    expected = approx_fprime(weights.ravel(), naive_loss, 1e-7, *arguments)
    assert gradient.ravel() == pytest.approx(expected, abs=1e-3)


def test_rows_that_are_not_kept_in_memory_count_all_the_same(monkeypatch):
    data, weights = rows_of(*truth(3000, 200)), np.full((2, 200), 0.8)
    kept = Likelihood(data, None).measure(weights, curved=True)
    monkeypatch.setattr(likelihood, "_MOST_KEPT", 1)
    streamed = Likelihood(data, None).measure(weights, curved=True)
    assert streamed[0] == pytest.approx(kept[0])
    assert streamed[1] == pytest.approx(kept[1], abs=1e-3)
    assert streamed[2].spreads == pytest.approx(kept[2].spreads, rel=1e-3, abs=1e-3)


def test_the_posterior_is_the_inverse_of_the_dense_hessian():
    rng, width, classes, count = np.random.default_rng(0), 4, 5, 3
    mass, means = rng.uniform(0, 9, classes), rng.normal(size=(width, classes))
    spreads, covariates = rng.uniform(0, 9, (width, classes)), rng.normal(size=(count, classes))
    own, trend = rng.uniform(0.1, 3, width), rng.uniform(0.1, 3, 2 * count)

    by_weight = np.einsum("ik,jk,k,kl->ikjl", means, means, mass, np.eye(classes))
    by_weight = by_weight.reshape(width * classes, -1) + np.diag(spreads.ravel())
    follows = np.pad(block_diag(covariates.T, covariates.T), [(0, (width - 2) * classes), (0, 0)])
    design = np.hstack([np.eye(width * classes), follows])
    prior = np.diag([*np.repeat(own, classes), *trend])
    inverse = np.linalg.inv(design.T @ by_weight @ design + prior)

    posterior = Posterior(Curvature(mass, means, spreads), covariates, own, trend)
    vector = rng.normal(size=len(inverse))
    assert posterior.solve(vector) == pytest.approx(inverse @ vector)
    of_own, of_trend = np.split(np.diag(inverse), [width * classes])
    assert posterior.variances()[:2] == pytest.approx(of_own.reshape(width, -1).sum(axis=1)[:2])
    assert posterior.variances()[width:] == pytest.approx(of_trend)


def class_weights(data, inputs, pinned):
    measured = Likelihood(data, inputs)
    start = np.zeros((measured.width, data.classes))
    start[1] = 1
    own = [Group("shift", 0.3), Group("scale", 0.05), *[Group("mixing", 1)] * (measured.width - 2)]
    shared = [Group("shared", 1, tuned=False)] * 2
    return ClassWeights(measured, start, np.ones((1, data.classes)), own + shared, pinned)


def test_descent_reaches_the_penalised_optimum_that_scipy_does():
    logits, labels = truth(600, 4)
    inputs = np.random.default_rng(1).normal(size=(600, 2))
    logits = logits * [2, 1, 1, 0.5] + [0, 1, -2, 0] + inputs @ [[1, 0, 0, 0], [0, 0, -1, 0]]
    pinned = {"shift": 2.0, "scale": 5.0, "mixing": 3.0}
    ours = class_weights(rows_of(logits, labels, inputs), features, pinned)

    def objective(point):
        penalty = np.array([*[2] * 4, *[5] * 4, *[3] * 8, 1, 1]) @ point**2 / 2
        return naive_loss(ours.weights(point), logits, labels, inputs) + penalty

    assert objective(minimise(ours)) == pytest.approx(
        minimize(objective, np.zeros(18)).fun, abs=0.3
    )


@pytest.mark.parametrize("scatter", [0.3, 1.5])
def test_the_evidence_finds_how_far_the_shifts_scatter(scatter):
    logits, labels = truth(4000, 60)
    logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
    shifts = np.random.default_rng(1).normal(0, scatter, 60)
    fitted = class_weights(rows_of(logits + shifts, labels), None, {"scale": 1e6})
    minimise(fitted)
    assert fitted.penalties["shift"] ** -0.5 == pytest.approx(shifts.std(), rel=0.25)


def test_directions_are_the_leading_principal_ones():
    rows = np.random.default_rng(0).normal(3, [9, 0.1, 5, 0.1, *[0.1] * 36], (500, 40))
    projected = Directions.of(rows.astype(np.float32), 2, np.full(500, 1 / 500)).project(rows)
    leading = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)[0][:, :2]
    assert np.abs(np.corrcoef(projected.T, leading.T)[[0, 1], [2, 3]]) == pytest.approx(1, abs=1e-4)
    assert (projected**2).sum(axis=1).mean() == pytest.approx(1, rel=1e-3)


def test_the_noise_in_an_even_sample_is_not_taken_for_a_prior():
    sizes = np.random.default_rng(0).multinomial(200, np.full(150, 1 / 150))
    assert not left_out(sizes).any()
    assert observed_prior(sizes) == pytest.approx(1 / 150)


def test_a_small_sample_of_the_training_prior_borrows_it_from_the_counts():
    counts = np.geomspace(1000, 10, 50)
    sizes = np.random.default_rng(0).multinomial(200, counts / counts.sum())
    assert observed_prior(sizes, counts) == pytest.approx(counts / counts.sum(), rel=0.4)


def test_a_class_that_nobody_collected_keeps_an_ordinary_share():
    sizes = np.array([900, 300, 0, 600])
    assert left_out(sizes).tolist() == [False, False, True, False]
    assert observed_prior(sizes) == pytest.approx([0.375, 0.125, 0.25, 0.25], abs=0.005)


def test_the_observed_prior_ignores_noise_and_keeps_real_skew():
    rng = np.random.default_rng(0)
    assert np.ptp(observed_prior(rng.multinomial(200, np.full(150, 1 / 150)))) < 0.004
    assert observed_prior(np.array([900, 90, 10])) == pytest.approx([0.9, 0.09, 0.01], abs=2e-3)


def test_a_class_that_is_too_rare_to_expect_was_not_left_out():
    counts = np.array([650, 300, 1, 50])
    assert not left_out(np.array([640, 310, 0, 50]), counts).any()
    assert left_out(np.array([333, 333, 0, 333]), counts).tolist() == [False, False, True, False]
