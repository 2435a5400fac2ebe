"""Fits at 50,000 × 1,000 beside the usual ways of doing the same.

    python -m benchmarks.fits [--device cuda:0] [--no-peers] [--shapes]

`--shapes` times whole fits of 2 to 20,000 classes instead, as `calibrant.fit` runs them.
With `--no-peers` it needs only torch, numpy and array-api-compat (and PYTHONPATH=app).
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
import torch

import calibrant
from benchmarks.support.data import long_tailed
from benchmarks.support.timing import best_time, print_table, seconds, verdict
from calibrant.core.data.priors import balanced, row_weights
from calibrant.core.methods.ala import Additive
from calibrant.core.methods.base import Problem
from calibrant.core.methods.longtail.search import best_of, log_counts
from calibrant.core.methods.mla import Multiplicative
from calibrant.core.methods.temperature import fit_temperature
from calibrant.core.predict import Predictor
from calibrant.core.request import FitRequest
from calibrant.training.devices import fit_on_device, on_device

ALL_PAIRS_ROWS = 1_000
REPEATS = {"temperature": 3} | dict.fromkeys(
    ("ala", "mla", "1vs1", "vector", "count-aware", "matrix", "auto"), 1
)


SHAPES = ((2000, 2), (2000, 3), (2000, 10), (5000, 2000), (5000, 20_000))
SHAPE_METHODS = ("temperature", "mla", "count-aware", "auto")


def grid(data, adjust):
    """The best balanced accuracy among 41 values of γ, each a whole-array torch operation."""
    weights = data.backend.floats(row_weights(data.labels, balanced(data.classes)))
    labels = data.backend.put(data.labels)
    hits = (adjust(data.outputs.logits, g).argmax(dim=1) == labels for g in np.linspace(0, 2, 41))
    return max(float(weights @ hit.float()) for hit in hits)


def all_pairs(logits, counts, gamma):
    """1vs1 as the paper writes it, with κ worked out once."""
    rho, a = np.arccos(-1 / (len(counts) - 1)), counts**gamma
    theta = rho * a / (a[:, None] + a)
    kappa = (np.sin(theta) + np.cos(rho) * np.sin(theta.T)).astype(np.float32)
    mirrored, winners = kappa.T.copy(), []
    for row in logits:
        wins = np.count_nonzero(row[:, None] * kappa > row * mirrored, axis=1)
        winners.append(np.where(wins == wins.max(), row, -np.inf).argmax())
    return np.array(winners)


def line(work, ours, rival, theirs, target):
    ratio = theirs / ours
    goal = f"{target}x", verdict(ratio >= target)
    return work, seconds(ours), rival, seconds(theirs), f"{ratio:.3g}x", *goal


def searches(spec, data):
    problem = Problem(spec, "balanced_accuracy", balanced(data.classes))
    logs = log_counts(problem)
    on = data.backend.floats(logs)
    additive, scaled = [Additive(logs)], [Multiplicative(logs, center) for center in (False, True)]
    for name, families, adjust in [
        ("ALA search", additive, lambda z, gamma: z - gamma * on),
        ("MLA search, centred and not", scaled, lambda z, gamma: z * torch.exp(-gamma * on)),
    ]:
        ours, _ = best_time(lambda families=families: best_of(families, data, problem), 5)
        theirs, _ = best_time(lambda adjust=adjust: grid(data, adjust), 1)
        yield line(name, ours, "41-point torch grid", theirs, 20)


def one_vs_one(spec, data):
    outcome = fit_on_device(data, spec, FitRequest("1vs1", params={"center": False}))
    predict = Predictor(replace(outcome.adjuster, extras={}))
    ours, answers = best_time(lambda: predict(data.outputs))
    some, gamma = data.outputs.logits[:ALL_PAIRS_ROWS], outcome.fitted.params["gamma"]
    theirs, winners = best_time(lambda: all_pairs(some, spec.counts, gamma), 1)
    same = np.count_nonzero(winners == answers.arrays["indices"][: len(some)])
    rival = f"all pairs, scaled from {len(some):,} rows ({same:,} agree)"
    return line("1vs1 prediction", ours, rival, theirs * len(data) / len(some), 50)


def against_peers(spec, data, moved):
    """Lines of the comparison, then the times of whole jobs and the worker's peak memory."""
    from benchmarks.calibrators import fit_times
    from benchmarks.jobs import job_times

    peers = fit_times(data)
    rival = min(("scikit-learn temperature", "probmetrics temperature"), key=peers.get)
    bare, _ = best_time(lambda: fit_temperature(moved), 5)
    jobs, peak = job_times(spec, data, REPEATS)
    lines = [
        line("temperature", bare, rival, peers[rival], 30),
        line("a temperature job", jobs["temperature"], rival, peers[rival], 3),
        line("an `auto` job", jobs["auto"], "probmetrics SVS", peers["probmetrics SVS"], 1),
    ]
    return lines, jobs, peak


def binary_beta(rows=1_000_000):
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.frozen import FrozenEstimator
    from sklearn.linear_model import LogisticRegression

    data = long_tailed(rows, 2)[1]
    logits, labels = data.outputs.logits, data.labels
    rival = CalibratedClassifierCV(
        FrozenEstimator(LogisticRegression().fit(logits[:999], labels[:999]))
    )
    ours, _ = best_time(lambda: calibrant.fit(logits=logits, labels=labels, method="beta"))
    theirs, _ = best_time(lambda: rival.fit(logits, labels))
    return line(f"`beta` on {rows:,} binary rows", ours, "CalibratedClassifierCV", theirs, 2)


def shapes():
    for rows, classes in SHAPES:
        spec, data = long_tailed(rows, classes)
        fit = partial(
            calibrant.fit, logits=data.outputs.logits, labels=data.labels, counts=spec.counts
        )
        repeats = 3 if rows * classes < 1e6 else 1
        times = (best_time(partial(fit, method=name), repeats)[0] for name in SHAPE_METHODS)
        yield f"{rows:,}", f"{classes:,}", *map(seconds, times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--shapes", action="store_true")
    options = parser.parse_args()
    header = ("work", "Calibrant", "against", "its time", "ratio", "target", "")
    if options.shapes:
        print_table(header, [binary_beta()])
        print_table(("rows", "classes", *(f"`{name}`" for name in SHAPE_METHODS)), shapes())
        return
    spec, data = long_tailed(options.rows, 1_000)
    moved = on_device(data, options.device)
    threads = torch.get_num_threads()
    print(f"{options.rows:,} × 1,000 on {moved.backend.device}, {threads} threads\n")

    lines = [*searches(spec, moved), one_vs_one(spec, data)]
    if options.no_peers:
        print_table(header, lines)
        fits = {name: partial(fit_on_device, data, spec, FitRequest(name)) for name in REPEATS}
        times = (
            (name, best_time(partial(f, device=options.device), 2)[0]) for name, f in fits.items()
        )
        print_table(("method", "whole fit, in memory"), ((n, seconds(t)) for n, t in times))
        return

    more, jobs, peak = against_peers(spec, data, moved)
    print_table(header, lines + more)
    print_table(("method", "POST to succeeded"), ((f"`{n}`", seconds(t)) for n, t in jobs.items()))
    allowed = 2 * data.outputs.logits.nbytes + 500e6
    memory = (f"{peak / 1e6:.0f} MB", f"{allowed / 1e6:.0f} MB", verdict(peak <= allowed))
    print_table(
        ("the worker's peak, over all those jobs", "twice the data plus 500 MB", ""), [memory]
    )


if __name__ == "__main__":
    main()
