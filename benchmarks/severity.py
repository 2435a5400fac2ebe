"""Hierarchies and costs: `python -m benchmarks.severity [distances] [rules] [heads] [speed]`."""

import sys
import tracemalloc
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from benchmarks.support.data import SHARED, long_tailed, shared_facts, shared_split
from benchmarks.support.timing import best_time, print_table, seconds, verdict
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.costs import DenseCosts, SparseCosts
from calibrant.core.adjuster.hierarchy import build_tree
from calibrant.core.fit import fit
from calibrant.core.metrics.report import report
from calibrant.core.metrics.scores import Scores
from calibrant.core.request import FitRequest
from calibrant.formats.resources.head import read_head
from calibrant.formats.source import Source

LONG_TAILED = ("fashion-lt", "clinc-lt")
PUBLISHED = {
    ("clinc-lt", "test"): 5.3738,
    ("cifar100", "test"): 5.1959,
    ("imagenet-sample", "clean"): 5.5166,
    ("imagenet-sample", "shift-blur"): 6.8545,
}


def pareto_costs(classes, seed):
    draws = 1 + np.random.default_rng(seed).pareto(1.2, (classes, classes))
    return DenseCosts((), draws * (1 - np.eye(classes)))


def load(name):
    """Facts with a head and costs, then the validation and test rows."""
    spec = shared_facts(name)
    head = read_head({"file": Source.of(SHARED / name / "head.npz")}, len(spec.classes))
    spec = replace(spec, head=head, costs=spec.costs or pareto_costs(len(spec.classes), 0))
    return spec, shared_split(name, "val"), shared_split(name, "test")


def mean_loss(adjuster, data, objective, spec):
    return Scores.of([(adjuster, data)]).losses(objective, spec).mean()


def distances():
    rows = []
    for (name, split), target in PUBLISHED.items():
        spec, data = shared_facts(name), shared_split(name, split)
        found = report(Adjuster(spec.classes, data.intake), data, spec).lca.mistakes
        rows.append(
            (f"{name} {split}", f"{found:.4f}", target, verdict(abs(found - target) < 5e-4))
        )
    print_table(("`lca.mistakes`", "measured", "reference", ""), rows)


def rules():
    targets = {("fashion-lt", "cost"): 0.33, ("clinc-lt", "lca"): 0.71}
    fixed, drawn = [], []
    for name in LONG_TAILED:
        spec, val, test = load(name)
        raw = Adjuster(spec.classes)
        scaled = fit(val, spec, FitRequest("temperature")).adjuster
        for objective, rule in (("cost", spec.costs), ("lca", spec.hierarchy)):
            best = fit(val, spec, FitRequest(f"min-{objective}")).adjuster
            tried = (raw, replace(scaled, rule=rule), replace(best, rule=None), best)
            losses = [mean_loss(each, test, objective, spec) for each in tried]
            most = targets.get((name, objective))
            judged = f"{most}: {verdict(losses[-1] <= most)}" if most else ""
            fixed.append((name, f"`min-{objective}`", *(f"{loss:.3f}" for loss in losses), judged))

        # The probabilities are chosen by log loss, so they are the same under any costs.
        others = [replace(spec, costs=pareto_costs(val.classes, seed)) for seed in range(1, 21)]
        before = np.array([mean_loss(raw, test, "cost", each) for each in others])
        after = np.array([mean_loss(replace(best, rule=f.costs), test, "cost", f) for f in others])
        means = f"{before.mean():.3f}", f"{after.mean():.3f}"
        drawn.append((name, *means, sum(after < before), verdict(after.mean() < before.mean())))
    columns = ("raw", "rule after a temperature", "`auto`, likeliest class", "the method", "target")
    print_table(("test set", "method", *columns), fixed)
    print_table(("20 cost matrices", "raw", "`min-cost`", "cheaper on", "beats raw"), drawn)


def heads():
    from calibrant.training.devices import fit_on_device

    def rows():
        for name in LONG_TAILED:
            spec, val, test = load(name)
            for method, off, objective in (
                ("csada", "lambda", "cost"),
                ("lca-head", "alpha", "lca"),
            ):
                own = fit_on_device(val, spec, FitRequest(method))
                first = {"tau": 1} if method == "csada" else {"form": "ce", "lambda": 1, "power": 1}
                plain = fit_on_device(val, spec, FitRequest(method, params={**first, off: 0}))
                tried = (Adjuster(spec.classes), plain.adjuster, own.adjuster)
                losses = [f"{mean_loss(each, test, objective, spec):.3f}" for each in tried]
                yield name, f"`{method}`", objective, *losses, "yes" if own.promotable else "no"

    header = ("test set", "method", "figure", "raw", "plain head", "the method", "promotable")
    print_table(header, rows())


def speed():
    spec, data = long_tailed(50_000, 1000)
    spec = replace(spec, hierarchy=shared_facts("imagenet-sample").hierarchy)
    once, _ = best_time(lambda: softmax(data.outputs.logits, axis=1).shape)
    whole, _ = best_time(lambda: report(Adjuster(spec.classes), data, spec))
    figures = (
        seconds(whole),
        seconds(once),
        f"{whole / once:.1f}",
        f"5: {verdict(whole < 5 * once)}",
    )
    print_table(("50,000 × 1,000", "report", "softmax", "ratio", "target"), [("WordNet", *figures)])

    (spec, data), rng = long_tailed(1000, 20_000), np.random.default_rng(0)
    edges = [(f"genus-{n // 10}", name) for n, name in enumerate(spec.classes)]
    edges += [(f"family-{n // 20}", f"genus-{n}") for n in range(2000)]
    entries = *rng.integers(20_000, size=(2, 100_000)), 1 + rng.pareto(1.2, 100_000)
    costs = SparseCosts.of(np.ones(20_000), *entries, ())
    spec = replace(spec, hierarchy=build_tree(edges, spec.classes)[0], costs=costs)
    rows = []
    for name, rule in (("tree", spec.hierarchy), ("100,000 costs", costs)):
        tracemalloc.start()
        report(Adjuster(spec.classes, rule=rule), data, spec)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        rows.append((name, f"{peak / 1e6:.0f} MB", "1,600 MB", verdict(peak < 400e6)))
    print_table(("report at 20,000 classes, deciding by", "peak memory", "K × K floats", ""), rows)


SECTIONS = {section.__name__: section for section in (distances, rules, heads, speed)}

if __name__ == "__main__":
    for chosen in sys.argv[1:] or SECTIONS:
        SECTIONS[chosen]()
