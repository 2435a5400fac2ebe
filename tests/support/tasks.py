"""Made-up outputs of a multi-label model, a model biased by segment, and one biased by label."""

import numpy as np
from scipy.special import expit, softmax

PRIOR = [0.5, 0.3, 0.2]


def tagged(rows, seed, tags=12):
    """A class-weighted head: too eager, by an amount that differs from tag to tag."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    rates, slopes = np.linspace(-1, -7, tags), fixed.uniform(1, 2, tags)
    truth = 2.5 * random.normal(size=(rows, tags)) + rates
    labels = random.random(truth.shape) < expit(truth)
    return (slopes * truth + fixed.normal(2, 0.5, tags)).astype(np.float32), labels, expit(truth)


def shops(rows, classes, bias, seed):
    """A model that is calibrated but for a bias in each country. The device does not matter."""
    shifts = np.random.default_rng(0).normal(0, bias, (12, classes))
    random = np.random.default_rng(seed)
    truth, country = random.normal(0, 1.5, (rows, classes)), random.integers(12, size=rows)
    segments = {"country": country, "device": random.choice(["phone", "desk"], rows)}
    labels = (truth + random.gumbel(size=truth.shape)).argmax(axis=1)
    return truth + shifts[country], labels, segments, softmax(truth, axis=1)


def biased(rows=2000):
    random = np.random.default_rng(0)
    labels = random.choice(3, rows, p=PRIOR)
    return 3 * (random.normal(size=(rows, 3)) + 2 * np.eye(3)[labels]) + [-9, 0, 9], labels
