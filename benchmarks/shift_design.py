"""Fit the constants of `core/shift/base_estimates.py` and cross-validate them.

It uses the `design` role. Each fold leaves out a fifth of the data sets, with all of their
models. Run `benchmarks.shift` first, which trains the zoo.
"""

from dataclasses import asdict, replace
from itertools import chain, product

import numpy as np
import pandas as pd

from benchmarks.shift import shared_models
from benchmarks.support.timing import print_table
from benchmarks.zoo.cases import models
from calibrant.core.shift import normal_cdf
from calibrant.core.shift.base_estimates import COMPONENTS, NAMES, Constants, Evidence, Mixture
from calibrant.core.shift.estimate import Analysis

FOLDS = 5
GROUP_WEIGHTS = {
    "none": 2,
    "label shift": 1.5,
    "natural": 3,
    "missing inputs": 0.3,
    "zoo": 2.3,
    "shared": 0.3,
}
"""Natural shifts matter most. The shared sets have only seven corruptions."""
COVERAGE = 0.93
"""Above the interval's level, because a new model's cases tend to be missed together."""
ERROR_WEIGHT = 8
"""What a point of error counts for, beside a point of the interval score."""


def analysed():
    """One row for each case: its base estimates, its evidence and the truth."""
    for model in chain(models("design"), shared_models()):
        reference, _ = model.prepared()
        for case in model.cases:
            found = Analysis.of(reference, model.labelled(case.target).outputs)
            sampling = found.accuracies.sampling_variances(found.mixture)
            yield {
                "group": "zoo" if model.source == "zoo" else case.kind,
                "source": model.source,
                "data_set": model.data_set,
                "model": model.name,
                "truth": case.target.accuracy,
                **dict(zip(COMPONENTS, sampling, strict=True)),
                **dict(zip(NAMES, found.accuracies.probits, strict=True)),
                **asdict(found.evidence),
            }


def estimator(cases):
    """From constants to every case's estimate and interval."""
    evidence = Evidence(**{name: cases[name].to_numpy() for name in Evidence.__annotations__})
    probits, sampling = cases[list(NAMES)].to_numpy().T, cases[list(COMPONENTS)].to_numpy().T
    return lambda constants: normal_cdf(
        Mixture.of(evidence, probits, constants).quantiles(probits, sampling)
    )


def fitted(cases):
    """Least absolute error plus interval score. Each group of cases has its own weight."""
    weights = 1 / cases.groupby("group").truth.transform("size").to_numpy()
    weights *= cases.group.map(GROUP_WEIGHTS).to_numpy()
    estimated, truth = estimator(cases), cases.truth.to_numpy()

    def loss(constants):
        centre, low, high = estimated(constants)
        missed = np.maximum(np.maximum(low - truth, truth - high), 0)
        score = high - low + 2 * missed / (1 - COVERAGE)
        return weights @ (ERROR_WEIGHT * abs(centre - truth) + score)

    # A coordinate search, because a median that jumps between components defeats gradients.
    best = Constants()
    for step, name in product((1.4, 1.4, 1.2, 1.2, 1.1, 1.05), asdict(best)):
        values = getattr(best, name) * np.array([1, step, 1 / step])
        best = min((replace(best, **{name: value}) for value in values), key=loss)
    return best


def scored(cases, constants):
    centre, low, high = estimator(cases)(constants)
    error, covered = abs(centre - cases.truth), cases.truth.between(low, high)
    far_outside = ~cases.truth.between(low - 0.05, high + 0.05)
    return cases.assign(error=error, covered=covered, width=high - low, far_outside=far_outside)


def main():
    cases = pd.DataFrame(analysed())
    shipped, refitted = asdict(Constants()), asdict(fitted(cases))
    print_table(
        ["constant", "shipped", "refitted"],
        ([n, shipped[n], f"{refitted[n]:.2f}"] for n in shipped),
    )
    folds = cases.groupby(cases.groupby(["source", "data_set"]).ngroup() % FOLDS)
    validated = pd.concat(scored(part, fitted(cases.drop(part.index))) for _, part in folds)
    for title, result in {
        "shipped": scored(cases, Constants()),
        "cross-validated": validated,
    }.items():
        groups = result.groupby(["group", "source"])
        means = 100 * groups[["error", "covered", "width", "far_outside"]].mean()
        print_table(
            [title, "source", "cases", *means],
            ([*k, groups.size()[k], *(f"{x:.1f}" for x in row)] for k, row in means.iterrows()),
        )
        by_model = result[result.group == "zoo"].groupby("model").covered.mean()
        print(f"The zoo's worst model, {by_model.idxmin()}, is covered {by_model.min():.0%}.\n")


if __name__ == "__main__":
    main()
