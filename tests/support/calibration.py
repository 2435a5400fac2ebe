"""Outputs whose true probabilities are known, and a quick way to fit and score one method."""

from dataclasses import replace

import numpy as np

from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.methods.base import Problem
from calibrant.core.metrics.scores import Scores
from calibrant.core.outputs import Outputs, RowColumns
from calibrant.core.selection import METHODS


def truth(rows, classes, seed=0, spread=2.5):
    """Calibrated logits, and labels drawn from their softmax."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, spread, (rows, classes)).astype(np.float32)
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def rows_of(logits, labels, features=None):
    return LabelledData(Outputs(np.float32(logits), features=features), labels, logits.shape[1])


def binary_rows(log_odds, labels):
    return rows_of(np.outer(log_odds, [0, 1]), np.asarray(labels, int))


def repeated(data, counts):
    """Each row so many times, as a dataset of its own."""
    rows = np.repeat(np.arange(len(data)), counts)
    return replace(data, outputs=data.outputs[rows], labels=data.labels[rows])


def with_columns(data, **columns):
    return replace(data, outputs=replace(data.outputs, columns=RowColumns(**columns)))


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
