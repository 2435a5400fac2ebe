"""Loaded by schemathesis: aims most requests at things that exist, to get further than a 404."""

import random

import schemathesis

STORED = {"model": "pets", "dataset": "val", "reference": "val", "version": 1, "baseline": 0}
dice = random.Random(0)


@schemathesis.hook
def before_call(context, case, kwargs):
    if case.method == "DELETE":
        if case.path_parameters.get("model") == "pets":
            case.path_parameters["model"] = "spare"
        return
    for values in (case.path_parameters, case.query, case.body):
        if isinstance(values, dict):
            values.update({k: v for k, v in STORED.items() if k in values and dice.random() < 0.85})
    if case.method == "PUT" and case.path.endswith("{dataset}"):
        case.path_parameters["dataset"] = f"new-{dice.randrange(1000)}"
