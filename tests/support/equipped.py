"""A made-up model with everything that any method needs. Needs numpy alone."""

from dataclasses import replace

import numpy as np

from benchmarks.support.data import long_tailed
from calibrant.core.adjuster.costs import DenseCosts
from calibrant.core.adjuster.hierarchy import build_tree
from calibrant.core.adjuster.inputs import Head, InputTransform
from calibrant.core.methods.base import lacking
from calibrant.core.outputs import Outputs
from calibrant.core.request import FitRequest
from calibrant.core.selection import METHODS

NEED_LABELS = [name for name, method in METHODS.items() if "prior" not in method.needs]


def equipped(method, rows=300):
    """Facts and rows for `method`. The head is the identity."""
    classes = 2 if "binary" in METHODS[method].needs else 6
    spec, data = long_tailed(rows, classes)
    edges = [(f"group-{at % 2}", name) for at, name in enumerate(spec.classes)]
    costs = np.random.default_rng(0).uniform(1, 5, (classes, classes)) * (1 - np.eye(classes))
    spec = replace(
        spec,
        hierarchy=build_tree(edges, spec.classes)[0],
        costs=DenseCosts((), costs),
        head=Head(np.eye(classes, dtype=np.float32), np.zeros(classes, np.float32)),
    )
    assert not lacking(METHODS[method], spec, has_features=True)
    logits = data.outputs.logits
    outputs = Outputs(logits, features=logits)
    return spec, replace(data, outputs=outputs, intake=InputTransform(head=spec.head))


def quick(method, **more):
    """A request for `method`, with only a few steps of any gradient descent."""
    params = {"steps": 4} if "steps" in METHODS[method].params else {}
    if method not in NEED_LABELS:
        more = {"prior": "balanced"}
    return FitRequest(method, params=params, **more)
