"""The published figures of 75 ImageNet models (Shi et al., 2024), from the shared data."""

import csv

import numpy as np

from benchmarks.support.data import SHARED
from calibrant.core.shift.lines import Agreements, Zoo

SHIFTS = ("imagenetv2", "imagenet_sketch", "imagenet_r", "imagenet_a", "objectnet")


def zoos():
    """One for each shifted set, with agreements."""
    results, agreed = (
        list(csv.DictReader((SHARED / "lca-zoo" / name).read_text().splitlines()))
        for name in ("results.csv", "agreement.csv")
    )
    names = tuple(dict.fromkeys(row["model"] for row in results))
    by_model = {(row["dataset"], row["model"]): row for row in results}
    by_pair = {(row["dataset"], row["model_a"], row["model_b"]): row["agreement"] for row in agreed}
    pairs = [key[1:] for key in by_pair if key[0] == "imagenet"]
    numbers = np.array([[names.index(name) for name in pair] for pair in pairs])

    def figures(dataset, column="accuracy"):
        return np.array([by_model[dataset, name][column] for name in names], float)

    def agreements(dataset):
        return np.array([by_pair[dataset, *pair] for pair in pairs], float)

    for shift in SHIFTS:
        both = Agreements(numbers, agreements("imagenet"), agreements(shift))
        yield Zoo(
            names, figures("imagenet"), figures("imagenet", "lca_distance"), figures(shift), both
        )
