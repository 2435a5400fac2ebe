"""Fit the constants of `core/shift/base_estimates.py` and cross-validate them.

It uses the design and validation models. Each data set is
left out in turn, with all of its models. Run `benchmarks.shift` first, which trains the zoo.
"""

from dataclasses import asdict, replace
from itertools import chain

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from benchmarks.support.timing import print_table
from benchmarks.zoo.cases import models
from calibrant.core.shift import normal_cdf
from calibrant.core.shift.base_estimates import NAMES, Combination, Constants, Evidence
from calibrant.core.shift.estimate import Analysis

WIDTHS = [name for name in asdict(Constants()) if name.startswith("width")]
WEIGHTS = [name for name in asdict(Constants()) if name not in WIDTHS]
COVERAGE = 0.93
"""Above the interval's level, because a new model's cases tend to be missed together."""


def analysed():
    """One row for each case: its base estimates, its evidence and the truth."""
    for model in chain(models("design"), models("validation")):
        reference, _ = model.prepared()
        for case in model.cases:
            found = Analysis.of(reference, model.labelled(case.target).outputs)
            probits, combination = found.accuracies.probits, found.combination
            sampling = found.accuracies.sampling_half_width(combination, combination.mean(probits))
            yield {
                "group": "zoo" if model.source == "zoo" else case.kind,
                "data_set": model.data_set,
                "model": model.name,
                "case": case.name,
                "truth": case.target.accuracy,
                "sampling": sampling,
                **dict(zip(NAMES, probits, strict=True)),
                **asdict(found.evidence),
            }


def estimator(cases):
    """From constants to every case's estimate and interval."""
    evidence = Evidence(**{name: cases[name].to_numpy() for name in Evidence.__annotations__})
    probits, sampling = cases[list(NAMES)].to_numpy().T, cases.sampling.to_numpy()

    def estimated(constants):
        combination = Combination.of(evidence, probits, constants)
        centre = combination.mean(probits) - combination.loss
        low, high = combination.bounds(probits, centre, combination.half_width(probits), sampling)
        return normal_cdf(centre), normal_cdf(low), normal_cdf(high)

    return estimated


def fitted(cases):
    """Least absolute error, then the best interval score. The zoo counts as two groups."""
    weights = 1 / cases.groupby("group").truth.transform("size").to_numpy()
    weights *= np.where(cases.group == "zoo", 2, 1)
    estimated, truth = estimator(cases), cases.truth.to_numpy()

    def error(constants):
        return weights @ abs(estimated(constants)[0] - truth)

    def interval_score(constants):
        _, low, high = estimated(constants)
        excess = np.maximum(low - truth, truth - high)
        return weights @ ((high - low) / 2 + np.maximum(excess, 0) / (1 - COVERAGE))

    def least(loss, names, start):
        def constants(values):
            return replace(start, **dict(zip(names, abs(values).tolist(), strict=True)))

        first, tolerances = [getattr(start, name) for name in names], {"xtol": 0.01, "ftol": 0.003}
        return constants(
            minimize(lambda x: loss(constants(x)), first, method="Powell", options=tolerances).x
        )

    return least(interval_score, WIDTHS, least(error, WEIGHTS, Constants()))


def scored(cases, constants):
    centre, low, high = estimator(cases)(constants)
    error, covered = abs(centre - cases.truth), cases.truth.between(low, high)
    return cases.assign(error=error, covered=covered, width=high - low)


def main():
    cases = pd.DataFrame(analysed())
    shipped, refitted = asdict(Constants()), asdict(fitted(cases))
    print_table(
        ["constant", "shipped", "refitted"],
        ([n, shipped[n], f"{refitted[n]:.2f}"] for n in shipped),
    )
    folds = cases.groupby("data_set")
    validated = pd.concat(scored(part, fitted(cases.drop(part.index))) for _, part in folds)
    for title, result in {
        "shipped": scored(cases, Constants()),
        "cross-validated": validated,
    }.items():
        means = 100 * result.groupby("group")[["error", "covered", "width"]].mean()
        print_table(
            [title, *means], ([name, *(f"{x:.1f}" for x in row)] for name, row in means.iterrows())
        )


if __name__ == "__main__":
    main()
