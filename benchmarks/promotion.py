"""The promotion guard and the interval of a change, over fresh splits of the tabular models.

Run it with `python -m benchmarks.promotion`.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from benchmarks.promises import fresh_split, group_of, tabular_models
from benchmarks.support.timing import print_table, verdict
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.data.spec import ModelSpec
from calibrant.core.fit import fit
from calibrant.core.metrics.intervals import mean_interval
from calibrant.core.metrics.scores import Scores
from calibrant.core.metrics.summary import Summary
from calibrant.core.request import FitRequest
from calibrant.core.version import Version
from calibrant.formats.datasets.dataset import dataset_of

SPLITS = 8
SIZES = (50, 200, 1000)
METRICS = ("log_loss", "brier", "accuracy", "balanced_accuracy")
MATTERS = 0.01
"""A version is worse or better when its log loss on new rows differs by this share."""


def score(adjuster, data):
    return Scores.of([(adjuster, data)])


def drifted(probabilities):
    """The outputs of a checkpoint that is twice as sharp, and favours its first class."""
    changed = probabilities.astype(np.float64) ** 2
    changed[:, 0] *= 4
    return changed / changed.sum(axis=1, keepdims=True)


def challenge(outcome, live, test):
    """The guard's verdict, that of comparing mean losses alone, and the true relative excess."""
    new, old = (score(each, test).log_loss.mean() for each in (outcome.adjuster, live.adjuster))
    seen = outcome.held_out.under(live.adjuster).scores().log_loss.mean()
    by_means = outcome.promotable and outcome.metrics.log_loss <= seen
    return outcome.judge(live).promoted, by_means, new / old - 1


def coverage(outcome, raw, test, spec):
    """For each metric, whether its interval holds the true change, and whether a plain one does."""
    truth = [Summary.of(score(each, test), spec).metrics() for each in (outcome.adjuster, raw)]
    new, old = (Summary.of(s, spec) for s in (outcome.scores, outcome.held_out.under(raw).scores()))
    for metric in METRICS:
        change = getattr(truth[0], metric) - getattr(truth[1], metric)
        values, weights, _ = new.rows[metric]
        intervals = (
            outcome.metrics.change[metric],
            mean_interval(values - old.rows[metric].values, weights),
        )
        yield metric, [each.low - 1e-9 <= change <= each.high + 1e-9 for each in intervals]


def recall_kept(adjuster, raw, test):
    """The rare classes' mean recall over the raw model's: as decided, and by argmax."""
    rare = np.flatnonzero(
        (test.class_sizes < len(test) * 2 / 3 / test.classes) & (test.class_sizes > 0)
    )
    recalls = [
        np.sum([score(each, test).correct[test.labels == k].mean() for k in rare])
        for each in (adjuster, replace(adjuster, rule=None), raw)
    ]
    return (
        [recall / recalls[2] for recall in recalls[:2]] if recalls[2] > 0.05 * len(rare) else None
    )


def measure_model(name, probabilities, labels, counts):
    """Pairs of a table's key and one observation."""
    spec = ModelSpec(tuple(map(str, range(probabilities.shape[1]))), counts)
    data, moved = (
        dataset_of({"probabilities": each, "labels": labels}, spec).labelled(spec)
        for each in (probabilities, drifted(probabilities))
    )
    raw, large = Version.raw(Adjuster(spec.classes)), min(2000, len(labels) // 4)
    for draw in range(SPLITS):
        seen, others = fresh_split(name, len(labels), large, draw)
        live = fit(data.take(seen), spec, FitRequest()).version
        for rows in SIZES:
            outcome, test = (
                fit(data.take(others[:rows]), spec, FitRequest()),
                data.take(others[rows:]),
            )
            yield ("guard", f"{rows:,} rows against the raw model"), challenge(outcome, raw, test)
            if rows < large / 1.5:
                yield ("guard", f"{rows:,} rows against more"), challenge(outcome, live, test)
            unseen = data.take(np.append(seen, others[rows:]))
            for metric, covered in coverage(outcome, raw.adjuster, unseen, spec):
                yield ("interval", rows, metric), covered
            if kept := recall_kept(outcome.adjuster, raw.adjuster, unseen):
                yield ("recall", rows), kept
        for case, source, rows in [
            ("5 rows against more", data, 5),
            ("An equal refit on fresh rows", data, large),
            ("200 rows after a drift, against more", moved, 200),
        ]:
            outcome = fit(source.take(others[:rows]), spec, FitRequest(), live=live)
            yield ("guard", case), challenge(outcome, live, source.take(others[rows:]))


def share(flags):
    return f"{np.mean(flags):.1%}" if len(flags) else ""


def print_results(found):
    """`found` maps a table's key to its observations."""

    def guard_row(case, observations):
        ours, by_means, excess = np.array(observations, float).T
        worse, better = excess > MATTERS, excess < -MATTERS
        cells = [
            f"{part.sum():.0f} ({rival.sum():.0f}) of {len(part)}"
            for part, rival in [
                (ours, by_means),
                (ours[worse], by_means[worse]),
                (1 - ours[better], 1 - by_means[better]),
            ]
        ]
        return case, *cells

    cases = sorted(key[1] for key in found if key[0] == "guard")
    header = ("challenger", "promoted", "worse ones promoted", "better ones refused")
    print_table(header, (guard_row(case, found["guard", case]) for case in cases))

    def interval_row(rows):
        rates = np.array([np.mean(found["interval", rows, metric], axis=0) for metric in METRICS])
        cells = (f"{ours:.1%} ({normal:.1%})" for ours, normal in rates)
        return f"{rows:,}", *cells, verdict(rates[:, 0].min() >= 0.92)

    print_table(("rows", *METRICS, "92% or more"), map(interval_row, SIZES))

    def recall_row(rows):
        ours, likeliest = np.array(found["recall", rows]).T
        cells = (f"{share(ours < bar)} ({share(likeliest < bar)})" for bar in (0.5, 0.7))
        return f"{rows:,}", len(ours), *cells

    header = ("rows", "fits", "lose over half of the recall", "lose over 30%")
    print_table(header, map(recall_row, SIZES))


def main():
    groups = defaultdict(lambda: defaultdict(list))
    for model in tabular_models():
        for key, observation in measure_model(*model):
            groups[group_of(model[0])][key].append(observation)
    for group, found in groups.items():
        print(f"## {group}\n")
        print_results(found)


if __name__ == "__main__":
    main()
