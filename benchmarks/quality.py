"""What `auto` makes of the shared real outputs, beside scikit-learn, netcal and probmetrics.

    python -m benchmarks.quality [--resamplings 3] [--no-peers]

A resampling deals a set's validation and test rows out afresh, then cuts the first to size.
"""

import argparse
from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np

from benchmarks.calibrators import held_out_losses
from benchmarks.support.data import shared_facts, shared_split
from benchmarks.support.timing import print_table, verdict
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.arrays import pick
from calibrant.core.data.priors import balanced, row_weights
from calibrant.core.fit import fit
from calibrant.core.metrics.scores import Scores
from calibrant.core.outputs import Outputs
from calibrant.core.request import FitRequest

LOG_LOSS_TARGETS = {"fashion-lt": 0.337, "clinc-lt": 0.480, "cifar100": 1.165}
BALANCED_TARGETS = {
    ("fashion-lt", "val"): 0.884,
    ("clinc-lt", "val"): 0.870,
    ("fashion-lt", "val-lt"): 0.875,
}
SIZES = (200, 1000, None)
COVERAGE, LARGEST_SETS = 0.9, 1.10
PEERS = ("scikit-learn", "netcal", "probmetrics")


def split(name, part):
    """Without features, which the peers could not use."""
    data = shared_split(name, part)
    return replace(data, outputs=replace(data.outputs, features=None))


@cache
def pooled(name):
    val, test = split(name, "val"), split(name, "test")
    kind = val.outputs.kind
    outputs = Outputs(**{kind: np.concat([val.outputs.arrays[kind], test.outputs.arrays[kind]])})
    return replace(val, outputs=outputs, labels=np.concat([val.labels, test.labels])), len(val)


def resampled(name, size, seed):
    data, full = pooled(name)
    order = np.random.default_rng(seed).permutation(len(data))
    return data.take(np.sort(order[: size or full])), data.take(np.sort(order[full:]))


def auto(name, val, test, **asked):
    """The name of what `auto` chose, and its scores on `test`, with 90% prediction sets."""
    outcome = fit(
        val, shared_facts(name), FitRequest(coverage=COVERAGE, coverage_by="marginal", **asked)
    )
    sets = outcome.adjuster.extras["sets"]
    more = {
        "size": lambda scored, _: sets.answer(scored).sum(axis=1),
        "covered": lambda scored, labels: pick(sets.answer(scored), labels),
    }
    return outcome.fitted.params["chosen"], Scores.of([(outcome.adjuster, test)], more)


@cache
def published(name):
    return auto(name, split(name, "val"), split(name, "test"))


@cache
def resampled_runs(name, size, resamplings):
    return [auto(name, *resampled(name, size, seed)) for seed in range(resamplings)]


def best_of_each_peer(splits):
    """Each library's best method on average, picked on the test rows, of those that never fail."""
    found = held_out_losses(splits)
    means = {
        method: np.mean(losses)
        for method in found[0]
        if None not in (losses := [each[method] for each in found])
    }
    ranked = sorted(means, key=means.get)
    best = [next((m for m in ranked if m.startswith(peer)), None) for peer in PEERS]
    return means[ranked[0]], [f"{means[m]:.3f} {m.split()[1]}" if m else "fails" for m in best]


def published_splits(peers):
    for name, target in LOG_LOSS_TARGETS.items():
        val, test = split(name, "val"), split(name, "test")
        raw = Scores.of([(Adjuster(shared_facts(name).classes, test.intake), test)]).log_loss.mean()
        chosen, scores = published(name)
        loss, theirs = scores.log_loss.mean(), best_of_each_peer([(val, test)])[1] if peers else []
        yield (
            name,
            f"{raw:.3f}",
            *theirs,
            f"**{loss:.3f}** {chosen}",
            target,
            verdict(loss <= target),
        )


def resampled_splits(resamplings):
    for name in LOG_LOSS_TARGETS:
        for size in SIZES:
            splits = [resampled(name, size, seed) for seed in range(resamplings)]
            runs = resampled_runs(name, size, resamplings)
            loss = np.mean([scores.log_loss.mean() for _, scores in runs])
            usual = Counter(chosen for chosen, _ in runs).most_common(1)[0][0]
            best, theirs = best_of_each_peer(splits)
            ahead = f"{loss / best - 1:+.1%}", verdict(loss <= 1.01 * best)
            yield name, f"{len(splits[0][0]):,}", *theirs, f"**{loss:.3f}**", usual, *ahead


def balanced_accuracies():
    for (name, part), target in BALANCED_TARGETS.items():
        test = split(name, "test")
        chosen, scores = auto(name, split(name, part), test, objective="balanced_accuracy")
        figure = row_weights(test.labels, balanced(test.classes)) @ scores.correct
        yield name, part, chosen, f"{figure:.2%}", f"{target:.1%}", verdict(figure >= target)


def prediction_sets(resamplings):
    for name in LOG_LOSS_TARGETS:
        runs = [scores.more for _, scores in resampled_runs(name, None, resamplings)]
        size, covered = (np.mean([run[key].mean() for run in runs]) for key in ("size", "covered"))
        given = published(name)[1].more["size"].mean()
        limit = LARGEST_SETS if name == "clinc-lt" else np.inf
        target = "89% to 91%" + (f", {limit:.2f} classes" if limit < np.inf else "")
        met = abs(covered - COVERAGE) <= 0.01 and max(size, given) <= limit
        yield name, f"{given:.3f}", f"{size:.3f}", f"{covered:.2%}", target, verdict(met)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--resamplings", type=int, default=3)
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    options = parser.parse_args()
    peers = PEERS if options.peers else ()

    print("Test log loss on the given splits\n")
    print_table(["set", "raw", *peers, "auto", "at most", ""], published_splits(options.peers))
    if options.peers:
        print(f"Mean test log loss over {options.resamplings} resamplings\n")
        header = ["set", "rows", *peers, "auto", "usual choice", "from the best", "at most +1%"]
        print_table(header, resampled_splits(options.resamplings))
    print("Test balanced accuracy\n")
    print_table(["set", "fitted on", "chosen", "auto", "at least", ""], balanced_accuracies())
    print("90% prediction sets\n")
    header = ["set", "size, given split", "size, resampled", "coverage, resampled", "target", ""]
    print_table(header, prediction_sets(options.resamplings))


if __name__ == "__main__":
    main()
