"""Partial pooling against dense linear algebra, and segments through `calibrant.fit`."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import multivariate_normal
from sklearn.metrics import log_loss

import calibrant
from calibrant.core.methods.scaling.pooling import RandomEffect, fit_effects
from calibrant.errors import InputError
from tests.support.tasks import shops


def test_the_fit_is_the_posterior_mode_under_the_variances_that_it_chose():
    random = np.random.default_rng(0)
    groups, x = random.integers(-1, 8, 4000), random.normal(size=4000)
    truth = random.normal(0, 0.7, (9, 2))[groups] * (groups >= 0)[:, None]
    outcomes = random.random(4000) < expit(x + truth[:, 0] + truth[:, 1] * x)
    effect = RandomEffect(groups, np.stack([np.ones(4000), x]), np.ones((8, 0)))
    for _ in range(3):
        fit_effects([effect], x, outcomes, np.ones(4000), expit)

    def loss(flat):
        table = np.vstack([flat.reshape(8, 2), [0, 0]])
        scores = x + table[groups, 0] + table[groups, 1] * x
        penalty = (table**2 / effect.variances).sum() / 2
        return (np.logaddexp(0, scores) - outcomes * scores).sum() + penalty

    mode = minimize(loss, np.zeros(16)).x.reshape(8, 2)
    np.testing.assert_allclose(effect.coefficients, mode, atol=2e-3)


def test_the_evidence_is_the_gaussian_marginal_likelihood_ratio():
    random = np.random.default_rng(1)
    groups, features = random.integers(6, size=200), random.normal(size=(2, 200))
    covariates = random.normal(size=(6, 2))
    y = (random.normal(size=(6, 2))[groups] * features.T).sum(axis=1) + random.normal(size=200)
    effect = RandomEffect(groups, features, covariates)
    for _ in range(50):
        effect.newton_step(y, np.ones(200))

    trend = 9 * covariates[groups] @ covariates[groups].T * (features.T @ features)
    own = (groups[:, None] == groups) * (features.T * effect.variances @ features)
    with_it, without = (
        multivariate_normal(cov=np.eye(200) + extra).logpdf(y) for extra in (trend + own, 0)
    )
    assert effect.evidence == pytest.approx(with_it - without, abs=1e-3)


def probabilities(version, logits, segments=None):
    return version.predict(logits, segments=segments, include="probabilities").probabilities


@pytest.mark.parametrize("classes", [2, 4])
def test_auto_removes_a_bias_that_depends_on_the_segment(classes):
    logits, labels, segments, _ = shops(3000, classes, 1.0, seed=1)
    version = calibrant.fit(logits=logits, labels=labels, segments=segments)
    whole = calibrant.fit(
        logits=logits, labels=labels, segments=segments, params={"segments": False}
    )
    assert (version.adjuster.needs, whole.adjuster.needs) == (("segments.country",), ())

    logits, labels, segments, truth = shops(20_000, classes, 1.0, seed=2)
    best, pooled, plain = (
        log_loss(labels, each)
        for each in (truth, probabilities(version, logits, segments), probabilities(whole, logits))
    )
    assert pooled - best < 0.2 * (plain - best)
    assert version.metrics.log_loss == pytest.approx(pooled, abs=0.04)

    unknown = {"country": ["Atlantis", None]}
    np.testing.assert_allclose(
        probabilities(version, logits[:2], unknown), probabilities(whole, logits[:2]), atol=1e-6
    )
    with pytest.raises(InputError, match="'country'"):
        version.predict(logits[:2])


@pytest.mark.parametrize(("classes", "rows"), [(2, 60), (2, 1000), (4, 300)])
def test_segments_that_cannot_help_are_not_used(classes, rows):
    for seed in range(3):
        logits, labels, segments, _ = shops(rows, classes, 0.0, seed)
        assert calibrant.fit(logits=logits, labels=labels, segments=segments).adjuster.needs == ()


def test_a_bias_in_pairs_of_values_is_found_too():
    random = np.random.default_rng(0)
    country, month = random.integers(5, size=(2, 12_000))
    bias = random.normal(size=5)[country] + random.normal(size=5)[month]
    logits = random.normal(size=12_000)
    truth = logits + bias + random.normal(size=(5, 5))[country, month]
    labels = truth > random.logistic(size=12_000)
    segments = {"country": country, "month": month}
    version = calibrant.fit(logits=logits, labels=labels * 1, segments=segments)
    assert version.metrics.log_loss < 1.02 * log_loss(labels, expit(truth))
