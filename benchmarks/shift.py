"""How close estimates of accuracy come under each kind of shift, and what `adapt` promotes.

The first run trains the zoo (about fifteen CPU minutes) and installs NannyML. It needs Debian's
dataset-fashion-mnist, wordnet-base and fortunes, and the `bench` extra.
"""

import argparse
import hashlib
import json
import os
import subprocess
import tempfile
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.support.data import SHARED, shared_split
from benchmarks.support.peers import peer_python
from benchmarks.support.timing import print_table, verdict
from benchmarks.zoo.build import FOLDER, build
from benchmarks.zoo.cases import Case, Model, Rows, models
from benchmarks.zoo.tables import ROLES
from calibrant.core.adjuster.costs import DenseCosts
from calibrant.core.arrays import softmax
from calibrant.core.fit import fit
from calibrant.core.request import FitRequest
from calibrant.core.selection.promotion import PromotionConditions
from calibrant.core.shift.estimate import adaptation, estimate, residual
from calibrant.core.shift.label_shift import total_variation

METHODS = [
    "estimate",
    "plain mean",
    "reference",
    "average_confidence",
    "doc",
    "atc",
    "cot",
    "cott",
    "cbpe",
]
SHARES = ["covered", "width", "withheld"]
LABELLED_SHIFTS = 4
SHARED_SETS = {"fashion-lt": "val", "clinc-lt": "val", "imagenet-sample": "clean"}
TARGETS = {"none": (1.1, 88), "label shift": (1.9, 88), "natural": (3.5, 85), "zoo": (3.1, 80)}
"""The largest error in points, and the least coverage in percent."""


def cbpe(model, reference):
    """It gets the same temperature-scaled probabilities as the published methods.

    It is slow, so its answers are cached under a hash of what it was given.
    """
    labels, splits = model.reference.labels, [model.reference, *(c.target for c in model.cases)]
    if np.bincount(labels, minlength=len(reference.prior)).min() < 2:  # CBPE refuses these.
        return [np.nan] * len(model.cases)
    logits = (reference.adjuster.intake.read(model.labelled(rows).outputs)[0] for rows in splits)
    scaled = [softmax(each.astype(float) / reference.temperature) for each in logits]
    digest = hashlib.sha256(b"".join(each.tobytes() for each in (labels, *scaled)))
    if not (answers := FOLDER / f"cbpe-{digest.hexdigest()[:16]}.json").exists():
        python = peer_python("nannyml", "nannyml==0.13.1", "statsmodels")  # It omits the second.
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder, "in.npz"), labels, *scaled)
            command = [python, "-P", Path(__file__).with_name("zoo") / "cbpe.py", path]
            quiet = os.environ | {"NML_DISABLE_USAGE_LOGGING": "1"}
            answers.write_bytes(subprocess.check_output(command, env=quiet))
    return json.loads(answers.read_text())


def holds(interval, truth):
    if interval is None or np.isnan(truth):
        return np.nan
    return 100.0 * (interval.low <= truth <= interval.high)


def share(flags):
    return flags.mean() if len(flags) else np.nan


def score(model, with_peer):
    """One row for each case. Missing a rarer class costs 5, and any other mistake 1."""
    reference, spec = model.prepared()
    rare, classes = reference.prior <= np.median(reference.prior), len(spec.classes)
    costs = (1 - np.eye(classes)) * (1 + 4 * rare)[:, None]
    spec = replace(spec, costs=DenseCosts((), costs))
    peers = cbpe(model, reference) if with_peer else [np.nan] * len(model.cases)
    corruptions = [case for case in model.cases if case.kind == "corruption"]
    residuals = {
        case.name: residual(reference, model.labelled(case.target)) for case in corruptions
    }
    rng = np.random.default_rng(0)
    for case, peer in zip(model.cases, peers, strict=True):
        outputs, truth = model.labelled(case.target).outputs, case.target.accuracy
        labels, decided = case.target.labels, case.target.logits.argmax(axis=1)
        found, prior = (
            estimate(reference, outputs, spec),
            np.bincount(labels, minlength=classes) / len(labels),
        )
        accuracy, target = found.accuracy, int(found.target_class or 0)
        estimates = {
            "estimate": accuracy.estimate if accuracy else np.nan,
            "plain mean": np.mean([v for k, v in found.base_estimates.items() if k != "adapted"]),
            "reference": found.reference_accuracy,
            **asdict(found.by_method),
            "cbpe": peer,
        }
        priors = {"class_prior": found.class_prior, **asdict(found.class_prior_by_method)}
        low, high = np.array([found.class_prior_low, found.class_prior_high])
        row = {
            "group": "zoo" if model.source == "zoo" else case.kind,
            "source": model.source,
            "model": model.name,
            "shift": f"{case.kind} ({'zoo' if model.source == 'zoo' else 'tables'})",
            "case": case.name,
            **{name: 100 * abs(value - truth) for name, value in estimates.items()},
            "covered": holds(accuracy, truth) if accuracy else 100.0,
            "width": 100 * (accuracy.high - accuracy.low) if accuracy else np.nan,
            "withheld": 100.0 * (accuracy is None),
            **{kind: 100.0 * (found.drift.kind == kind) for kind in ("none", "class_mix", "other")},
            **{name: 100 * total_variation(np.array(each), prior) for name, each in priors.items()},
            "shares": 100 * np.mean((low - 1e-3 <= prior) & (prior <= high + 1e-3)),
            "any moved": 100.0 * bool(found.moved_classes),
            "cost": holds(found.cost_interval, costs[labels, decided].mean()),
            "precision": holds(found.precision, share(labels[decided == target] == target)),
            "recall": holds(found.recall, share(decided[labels == target] == target)),
        }
        family = case.name.removeprefix("shift-").split("-")[0]
        others = [name for name, each in residuals.items() if each and family not in name]
        if others and accuracy and case.kind == "corruption":
            chosen = {name: residuals[name] for name in rng.permutation(others)[:LABELLED_SHIFTS]}
            learned = estimate(reference, outputs, spec, chosen.copy).accuracy
            row["learned"] = 100 * abs(learned.estimate - truth)
            row["learned, covered"] = holds(learned, truth)
            row["learned, width"] = 100 * (learned.high - learned.low)
        yield row


def adaptations(model):
    """For each case, what `adapt` with `promote` does to the log loss of vector scaling."""
    (reference, spec), data = model.prepared(), model.labelled(model.reference)
    live = fit(data, spec, FitRequest("vector", "log_loss"))
    for case in model.cases:
        outputs, change = model.labelled(case.target).outputs, np.nan
        if (found := adaptation(reference, outputs)).refusal is None:
            new = fit(data, spec, FitRequest("vector", "log_loss", prior=found.prior))
            if new.judge(live.version, PromotionConditions(None, found.plausible_priors)).promoted:
                before, after = (
                    each.adjuster.score(outputs).log_probability(case.target.labels).mean()
                    for each in (live, new)
                )
                change = after / before - 1
        yield {"shift": case.kind, "change": change}


def print_adaptations(role):
    changes = pd.DataFrame(row for model in models(role, zoo=False) for row in adaptations(model))
    print_table(
        ["adapt", "cases", "promoted", "log loss rose", "by over 5%", "mean change"],
        (
            [
                name,
                len(each),
                each.count(),
                (each > 0).sum(),
                (each > 0.05).sum(),
                f"{each.mean():+.0%}".replace("+nan%", ""),
            ]
            for name, each in changes.groupby("shift").change
        ),
    )


def shared_models():
    def rows(model, split):
        data = shared_split(model, split)
        logits = data.outputs.logits.astype(np.float32)
        return Rows(logits, logits, data.labels)

    for model, reference in SHARED_SETS.items():
        splits = [path.stem for path in sorted((SHARED / model).glob("shift-*.npz"))]
        cases = [Case("shared", split, rows(model, split)) for split in splits]
        yield Model(model, "shared", "logits", rows(model, reference), cases)


def print_means(results, by, columns):
    groups = results.groupby(by, sort=False)
    means = groups[columns].mean().dropna(axis=1, how="all")
    cells = means.map(lambda value: f"{value:.1f}".replace("nan", ""))
    print_table(
        [by, "cases", *means], ([name, groups.size()[name], *row] for name, row in cells.iterrows())
    )


def print_targets(results):
    """In the zoo, coverage is that of the worst model."""
    rows = []
    for name, (most, least) in TARGETS.items():
        group = results[results.group == name]
        error, covered = group.estimate.mean(), group.covered.mean()
        if name == "zoo":
            covered = group.groupby("model").covered.mean().min()
        errors = [f"{error:.2f}", f"{most}: {verdict(error <= most)}"]
        rows.append([name, *errors, f"{covered:.0f}%", f"{least}%: {verdict(covered >= least)}"])
    print_table(["shift", "error", "target", "covered", "target"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--role", choices=list(ROLES), default="test")
    parser.add_argument("--no-peer", action="store_true", help="leave NannyML out")
    parser.add_argument("--csv", type=Path, help="where to write each case's figures")
    options = parser.parse_args()
    build()

    def scored(some):
        return pd.DataFrame(row for model in some for row in score(model, not options.no_peer))

    results = scored(models(options.role))
    if options.csv:
        results.to_csv(options.csv)
    zoo = results[results.source == "zoo"]
    print_targets(results)
    print_means(results, "group", METHODS + SHARES)
    print_means(results[results.group == "natural"], "source", METHODS + SHARES)
    print_means(
        results, "shift", ["none", "class_mix", "other", "any moved", "class_prior", "em", "bbse"]
    )
    print_means(results, "group", ["shares", "precision", "recall", "cost"])
    print_adaptations(options.role)
    if zoo.empty:
        return
    print_means(zoo, "shift", METHODS + SHARES)
    print_means(zoo, "model", METHODS + SHARES)
    learned = ["learned", "learned, covered", "learned, width"]
    print_means(zoo.dropna(subset="learned"), "shift", ["estimate", "covered", "width", *learned])
    if SHARED.exists() and options.role == "design":
        print_means(scored(shared_models()), "model", METHODS + SHARES)


if __name__ == "__main__":
    main()
