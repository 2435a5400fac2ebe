"""Outputs whose true probabilities are known, and a quick way to fit and score one method."""

import numpy as np

from calibrant.core.labelled import Labelled
from calibrant.core.methods import METHODS
from calibrant.core.outputs import Outputs
from calibrant.core.problem import Facts, Problem
from calibrant.core.scoring import Scores


def truth(rows, classes, seed=0, spread=2.5):
    """Calibrated logits, and labels drawn from their softmax."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, spread, (rows, classes)).astype(np.float32)
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


def rows_of(logits, labels, features=None):
    return Labelled(Outputs(np.float32(logits), features=features), labels, logits.shape[1])


def plain_facts(classes, **more):
    return Facts(tuple(map(str, range(classes))), **more)


def fit_method(method, data, facts=None, objective="log_loss", **problem):
    facts = facts or plain_facts(data.classes)
    return METHODS[method].fit(data, Problem(facts, objective, **problem))


def scores_of(fitted, data, facts=None):
    adjuster = fitted.adjuster(facts or plain_facts(data.classes), data.intake)
    return Scores.of([(adjuster, data)], {"probabilities": lambda scored, _: scored.probabilities})


def loss_of(fitted, data):
    return scores_of(fitted, data).log_loss.mean()
