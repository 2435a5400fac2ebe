"""`auto` on 50, 200 and 1,000 rows of the shared tabular models, beside the best peer in hindsight.

    python -m benchmarks.small_data

The peers' figures come with the data, for these very draws.
"""

import json
import warnings
from collections import defaultdict

import numpy as np

import calibrant
from benchmarks.support.data import SHARED
from benchmarks.support.timing import print_table, verdict
from calibrant.core.data.dataset import LabelledData
from calibrant.core.metrics.scores import WORST_LOG_LOSS
from calibrant.core.outputs import Outputs
from calibrant.core.selection.diagnostics import at_chance

DRAWS = {50: 4, 200: 4, 1000: 2}
TARGETS = {50: 0.97, 200: 0.98, 1000: 0.99}
HELD_OUT = ("cancel", "gsseduc", "imdb", "satimage")
"""Data sets that were not looked at until the design was fixed."""


def log_loss(probabilities, labels):
    true = probabilities[np.arange(len(labels)), labels].astype(np.float64)
    return -np.log(np.maximum(true, np.exp(-WORST_LOG_LOSS))).mean()


def suspected(probabilities, labels):
    outputs = Outputs(probabilities=probabilities)
    return at_chance(LabelledData(outputs, labels, probabilities.shape[1]))


def one_fit(model, rows):
    probabilities, labels = model["val_probabilities"][rows], model["val_labels"][rows].astype(int)
    test, truth, classes = model["test_probabilities"], model["test_labels"], probabilities.shape[1]
    version = calibrant.fit(probabilities=probabilities, labels=labels, counts=model.get("counts"))
    fitted = version.predict(probabilities=test, include=["probabilities"]).probabilities
    both = len(set(labels)) > 1
    return {
        "loss": log_loss(fitted, truth),
        "raw": log_loss(test, truth),
        "claimed": version.metrics.log_loss,
        "averaged": version.metadata["params"]["chosen"] == "average",
        "false_alarm": suspected(probabilities, labels),
        "caught": suspected(probabilities, (labels + 1) % classes) if both else np.nan,
    }


def all_fits():
    """For each size and model, the figures of its draws, by name."""
    peers = json.loads((SHARED / "tabular" / "best-peer.json").read_text())
    found = defaultdict(dict)
    for name, peer in peers.items():
        model = dict(np.load(SHARED / "tabular" / f"{name}.npz"))
        for size, most in DRAWS.items():
            draws = range(min(most, len(model["val_labels"]) // size))
            fits = [one_fit(model, slice(at * size, (at + 1) * size)) for at in draws]
            found[size][name] = {key: np.array([fit[key] for fit in fits]) for key in fits[0]}
            found[size][name]["peer"] = peer[str(size)]["log_loss"]
    return found


def against_peers(models):
    """The geometric mean over models of the mean test log loss over the best peer's."""
    return np.exp(np.mean([np.log(model["loss"].mean() / model["peer"]) for model in models]))


def main():
    warnings.simplefilter("ignore", UserWarning)  # Of few rows, and of rows of one class.
    quality, safety = [], []
    for size, models in all_fits().items():
        held = [model for name, model in models.items() if name.startswith(HELD_OUT)]
        ratio, target = against_peers(models.values()), TARGETS[size]
        met = verdict(ratio <= target)
        quality.append((size, f"{against_peers(held):.3f}", f"{ratio:.3f}", target, met))
        keys = ("loss", "raw", "claimed", "averaged", "false_alarm", "caught")
        loss, raw, claimed, *flags = (np.hstack([m[key] for m in models.values()]) for key in keys)
        shares = (f"{np.nanmean(flag):.1%}" for flag in (loss > 1.05 * raw, *flags))
        worst, honesty = f"{(loss / raw).max():.2f}", f"{claimed.sum() / loss.sum():.3f}"
        safety.append((size, len(loss), worst, honesty, *shares))

    print("Test log loss over the best peer's\n")
    print_table(("rows", "held-out data sets", "all models", "at most", ""), quality)
    header = ("rows", "fits", "worst over raw", "claimed over test", "over 5% worse than raw")
    print_table((*header, "averaged", "order: false alarms", "order: caught"), safety)


if __name__ == "__main__":
    main()
