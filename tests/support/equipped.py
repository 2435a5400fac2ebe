"""A made-up model with everything that any method needs. Needs numpy alone."""

from dataclasses import replace

import numpy as np

from benchmarks.support.data import long_tailed
from calibrant.core.checks import lacking
from calibrant.core.methods import METHODS
from calibrant.core.outputs import Outputs
from calibrant.core.parts.costs import DenseCosts
from calibrant.core.parts.head import Head
from calibrant.core.parts.intake import Intake
from calibrant.core.request import FitRequest
from calibrant.core.taxonomy import build_tree


def equipped(method, rows=300):
    """Facts and rows for `method`. The head is the identity."""
    classes = 2 if "binary" in METHODS[method].needs else 6
    facts, data = long_tailed(rows, classes)
    edges = [(f"group-{at % 2}", name) for at, name in enumerate(facts.classes)]
    costs = np.random.default_rng(0).uniform(1, 5, (classes, classes)) * (1 - np.eye(classes))
    facts = replace(
        facts,
        hierarchy=build_tree(edges, facts.classes)[0],
        costs=DenseCosts((), costs),
        head=Head(np.eye(classes, dtype=np.float32), np.zeros(classes, np.float32)),
    )
    assert not lacking(METHODS[method], facts, has_features=True)
    logits = data.outputs.logits
    outputs = Outputs(logits, features=logits)
    return facts, replace(data, outputs=outputs, intake=Intake(head=facts.head))


def quick(method, **more):
    """A request for `method`, with only a few steps of any gradient descent."""
    params = {"steps": 4} if "steps" in METHODS[method].params else {}
    return FitRequest(method, params=params, **more)
