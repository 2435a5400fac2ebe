"""Calibration within segments, beside MCGrad and Platt scaling. `benchmarks.tabular` runs it."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import calibrant
from benchmarks.support.data import SHARED
from benchmarks.support.peers import peer_python
from benchmarks.support.timing import best_time, print_table, seconds, verdict

TARGETS = {"flights, 20,000 rows": 0.4881, "flights, 1,000 rows": 0.4985}
MCGRAD = Path(__file__).parent / "support" / "mcgrad_peer.py"


def flights():
    val, test = (
        pd.read_parquet(SHARED / "flights" / f"{name}.parquet") for name in ("val", "test")
    )
    val, test = (each.assign(label=1 * (each.label != "on time")) for each in (val, test))
    for rows in (20_000, 1000):
        yield f"flights, {rows:,} rows", val[:rows], test


def shuffled(name, parts):
    """Each part's probabilities and labels as one segment: 4,000 rows to fit on, and the rest."""
    frames = (
        pd.DataFrame({"probability": p[:2000].astype(float), "label": y[:2000], "segment": part})
        for part, (p, y) in parts.items()
    )
    rows = pd.concat(frames).sample(frac=1, random_state=0).reset_index(drop=True)
    return f"{name}, 4,000 rows", rows[:4000], rows[4000:]


def populations(model):
    """A tabular model's own test rows, and its natural shifts."""
    arrays = np.load(SHARED / "tabular" / f"{model}.npz")
    names = [key.removesuffix("_labels") for key in arrays if key.endswith("_labels")]
    parts = {
        name: (arrays[f"{name}_probabilities"][:, 1], arrays[f"{name}_labels"])
        for name in names
        if name != "val"
    }
    return shuffled(f"{model} by population", parts)


def cameras():
    """Whether an image is of the first class, with each corruption standing for a camera."""
    parts = {}
    for path in sorted((SHARED / "fashion-lt").glob("shift-*.npz")):
        arrays = np.load(path)
        probabilities = softmax(arrays["logits"].astype(float), axis=1)
        parts[path.stem] = probabilities[:, 0], 1 * (arrays["labels"] == 0)
    return shuffled("fashion-lt's first class by corruption", parts)


def by_calibrant(fit, new):
    names = [name for name in fit.columns if name not in ("probability", "label")]
    work = partial(calibrant.fit, probabilities=fit.probability, labels=fit.label)
    taken, version = best_time(partial(work, segments=fit[names]), 2)
    answers = version.predict(new.probability, segments=new[names], include="probabilities")
    return answers.probabilities[:, 1], taken


def by_platt(fit, new):
    first, second = (logit(each[["probability"]].clip(1e-6, 1 - 1e-6)) for each in (fit, new))
    return LogisticRegression(C=np.inf).fit(first, fit.label).predict_proba(second)[:, 1]


def segments():
    cases = [
        *flights(),
        *map(populations, ("delay-gb", "cancel-gb", "acs-lr", "adult-rf")),
        cameras(),
    ]
    table = []
    with tempfile.TemporaryDirectory() as folder:
        for at, (_, fit, new) in enumerate(cases):
            fit.to_parquet(f"{folder}/{at}.fit.parquet")
            new.to_parquet(f"{folder}/{at}.new.parquet")
        python = peer_python("mcgrad", "torch==2.13.0", "mcgrad==0.1.5")
        subprocess.run([python, MCGRAD, folder], check=True, capture_output=True)
        for at, (name, fit, new) in enumerate(cases):
            peer, (ours, taken) = np.load(f"{folder}/{at}.npz"), by_calibrant(fit, new)
            found = new.probability, by_platt(fit, new), peer["p"], ours
            losses = [log_loss(new.label, np.asarray(each, float)) for each in found]
            target = (
                f"{TARGETS[name]}: {verdict(losses[-1] <= TARGETS[name])}"
                if name in TARGETS
                else ""
            )
            times = seconds(float(peer["seconds"])), seconds(taken)
            table.append((name, *(f"{loss:.4f}" for loss in losses), target, *times))
    header = ("raw", "Platt", "MCGrad", "Calibrant", "target", "MCGrad's fit", "Calibrant's fit")
    print_table(("test log loss", *header), table)
