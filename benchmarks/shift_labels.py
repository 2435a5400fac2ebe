"""The error and coverage of a label request, beside a random sample, on natural shifts."""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.shift import holds, print_means, share
from benchmarks.zoo.cases import models
from benchmarks.zoo.tables import ROLES
from calibrant.core.adjuster.costs import DenseCosts
from calibrant.core.fit import fit
from calibrant.core.request import FitRequest
from calibrant.core.shift.label_requests import labelled_metrics, request_labels


def trials(model, count, draws):
    """The version is a temperature. Missing a rarer class costs 5, and any other mistake 1."""
    reference, spec = model.prepared()
    adjuster = fit(model.labelled(model.reference), spec, FitRequest("temperature")).adjuster
    rare = reference.prior <= np.median(reference.prior)
    costs = (1 - np.eye(len(rare))) * (1 + 4 * rare)[:, None]
    spec, rng = replace(spec, costs=DenseCosts((), costs)), np.random.default_rng(0)
    for case in (case for case in model.cases if case.kind == "natural"):
        outputs, labels = model.labelled(case.target).outputs, case.target.labels
        decided = adjuster.score(outputs).decided
        correct = decided == labels
        for seed in range(draws):
            request = request_labels(adjuster, spec, outputs, count, seed)
            found, target = labelled_metrics(request, labels[request.rows], spec), request.target
            yield {
                "source": model.source,
                "error": 100 * abs(found.accuracy.estimate - correct.mean()),
                "random sample": 100
                * abs(rng.permutation(correct)[:count].mean() - correct.mean()),
                "bias": 100 * (found.accuracy.estimate - correct.mean()),
                "width": 100 * (found.accuracy.high - found.accuracy.low),
                "accuracy covered": holds(found.accuracy, correct.mean()),
                "precision covered": holds(found.precision, share(correct[decided == target])),
                "recall covered": holds(found.recall, share(correct[labels == target])),
                "cost covered": holds(found.cost, costs[labels, decided].mean()),
            }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=int, default=100)
    parser.add_argument("--draws", type=int, default=20)
    options = parser.parse_args()
    tabular = (model for role in ROLES for model in models(role, zoo=False))
    results = pd.DataFrame(r for m in tabular for r in trials(m, options.labels, options.draws))
    print_means(results, "source", list(results)[1:])


if __name__ == "__main__":
    main()
