"""Outputs whose true probabilities are known, and a quick way to fit and score one method."""

import numpy as np

from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.methods.base import Problem
from calibrant.core.metrics.scores import Scores
from calibrant.core.outputs import Outputs
from calibrant.core.selection import METHODS


def truth(rows, classes, seed=0, spread=2.5):
    """Calibrated logits, and labels drawn from their softmax."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, spread, (rows, classes)).astype(np.float32)
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def rows_of(logits, labels, features=None):
    return LabelledData(Outputs(np.float32(logits), features=features), labels, logits.shape[1])


def plain_spec(classes, **more):
    return ModelSpec(tuple(map(str, range(classes))), **more)


def fit_method(method, data, spec=None, objective="log_loss", **problem):
    spec = spec or plain_spec(data.classes)
    return METHODS[method].fit(data, Problem(spec, objective, **problem))


def scores_of(fitted, data, spec=None):
    adjuster = fitted.adjuster(spec or plain_spec(data.classes), data.intake)
    return Scores.of([(adjuster, data)], {"probabilities": lambda scored, _: scored.probabilities})


def loss_of(fitted, data):
    return scores_of(fitted, data).log_loss.mean()
