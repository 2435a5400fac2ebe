"""Model outputs to measure on. Needs numpy alone, but for the shared sets' tables."""

from pathlib import Path

import numpy as np

from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import Outputs

SHARED = Path(__file__).resolve().parents[3] / "shared" / "data"


def long_tailed(rows, classes, *, seed=0, sharpness=1.5, features=0):
    """Facts and balanced rows from a made-up model that was trained on long-tailed counts.

    It is right about three times in four once adjusted. Its logits are `sharpness` times the true
    ones plus the log counts, so ALA's best γ and the best temperature are both `sharpness`.
    The seed draws the rows; the model depends on `classes` alone.
    """
    model = np.random.default_rng(classes)
    counts = model.permutation(np.geomspace(1280, 5, classes).round().astype(np.int64))
    rng = np.random.default_rng([seed, rows])
    labels = rng.integers(classes, size=rows)
    margin = np.float32(np.sqrt(2 * np.log(classes)) + 0.1)
    logits = rng.standard_normal((rows, classes), np.float32)
    logits[np.arange(rows), labels] += margin
    logits *= margin
    logits += (np.log(counts) - np.log(counts).mean()).astype(np.float32)
    logits *= np.float32(sharpness)
    mixing = model.standard_normal((classes, features), np.float32) / np.float32(np.sqrt(classes))
    outputs = Outputs(logits, features=logits @ mixing if features else None)
    spec = ModelSpec(tuple(f"class-{number}" for number in range(classes)), counts)
    return spec, LabelledData(outputs, labels, classes)


def shared_facts(name):
    """The classes, counts and hierarchy of a shared model, and its costs if it has any."""
    from calibrant.formats.resources.classes import read_model
    from calibrant.formats.resources.costs import read_costs
    from calibrant.formats.resources.hierarchy import read_hierarchy
    from calibrant.formats.source import Source

    model = read_model(Source.of(SHARED / name / "classes.csv"))
    classes, counts = model.classes, model.counts
    hierarchy, _ = read_hierarchy(Source.of(SHARED / name / "hierarchy.csv"), classes)
    priced = SHARED / name / "costs.csv"
    costs = read_costs(Source.of(priced), classes)[0] if priced.exists() else None
    return ModelSpec(classes, counts, hierarchy, costs)


def shared_split(name, split):
    """A split of a shared model, read as an upload of it would be."""
    from calibrant.formats.datasets.dataset import read_dataset

    spec = shared_facts(name)
    return read_dataset(SHARED / name / f"{split}.npz", spec).labelled(spec)
