"""How often stated promises hold on new rows: `python -m benchmarks.promises [SECTION ...]`."""

import sys
import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np
from sklearn.metrics import roc_auc_score

import calibrant
from benchmarks.support.data import SHARED, shared_facts
from benchmarks.support.timing import print_table, verdict
from calibrant.core.data.dataset import LabelledData
from calibrant.core.fit import fit as fit_version
from calibrant.core.metrics.curves import Curve
from calibrant.core.metrics.scores import Scores
from calibrant.core.outputs import OUT_OF_SCOPE, Outputs
from calibrant.core.predict import Predictor
from calibrant.core.request import FitRequest
from calibrant.core.uncertainty.operating_points import choose_threshold
from calibrant.errors import InputError

SIZES = (50, 200, 1000)
SPLITS = 16
SET_ASIDE = ("gsseduc", "satimage", "cancel", "imdb")
"""Data sets that took no part in the design."""


def tabular_models():
    """Each model's name, its validation and test rows pooled, and its training counts."""
    for path in sorted((SHARED / "tabular").glob("*.npz")):
        found = np.load(path)
        probabilities, labels = (
            np.concatenate([found[f"val_{name}"], found[f"test_{name}"]])
            for name in ("probabilities", "labels")
        )
        yield path.stem, probabilities, labels.astype(np.int64), found.get("counts")


def fresh_split(name, total, rows, draw):
    """The row numbers to fit on, and all the others. Each model has its own draws."""
    order = np.random.default_rng([rows, draw, *name.encode()]).permutation(total)
    return order[:rows], order[rows:]


def group_of(name):
    return "set aside" if name.startswith(SET_ASIDE) else "design"


def answers(version, *include, **outputs):
    return Predictor.asking(version.adjuster, include=include)(Outputs(**outputs)).arrays


def hits(sets, labels):
    return sets[np.arange(len(labels)), labels]


def tabular():
    abstention, coverage, by_class = defaultdict(list), defaultdict(list), defaultdict(list)
    for name, probabilities, labels, counts in tabular_models():
        error = np.mean(probabilities.argmax(axis=1) != labels)
        is_tied = len(np.unique(probabilities, axis=0)) < len(labels) / 5
        for rows, draw in ((rows, draw) for rows in SIZES for draw in range(SPLITS)):
            fit, test = fresh_split(name, len(labels), rows, draw)
            target, asked = 1 - error * (0.75, 0.5)[draw % 2], 0.75 if draw % 4 == 3 else 0.9
            version = calibrant.fit(
                probabilities=probabilities[fit],
                labels=labels[fit],
                counts=counts,
                target_accuracy=target,
                coverage=asked,
            )
            truth = labels[test]
            found = answers(version, "sets", probabilities=probabilities[test])

            correct, kept = found["indices"] == truth, ~found["abstain"]
            curve = Curve.of(found["confidences"], correct)
            most = curve.rate[curve.precision >= target].max(initial=0)
            met = not kept.any() or correct[kept].mean() >= target
            abstention[group_of(name), rows].append((met, kept.any(), kept.mean(), most))

            covered = hits(found["sets"], truth)
            coverage["tied" if is_tied else "other", asked, rows, name].append(covered.mean())
            for label in np.flatnonzero(np.bincount(labels[fit]) >= 9) if asked == 0.9 else ():
                is_rare = np.mean(labels == label) < 0.05
                kind = "rare positives" if probabilities.shape[1] == 2 else "other rare classes"
                key = kind if is_rare else "common classes", rows, name, label
                by_class[key].append(covered[truth == label].mean())

    table = []
    for (group, rows), runs in sorted(abstention.items()):
        met, answers_some, answered, most = np.array(runs, float).T
        shares = met.mean(), answers_some.mean(), met[answers_some > 0].mean(), answered.mean()
        figures = (f"{share:.1%}" for share in (*shares, most.mean()))
        table.append((group, rows, len(runs), *figures, verdict(met.mean() >= 0.9)))
    header = ("met", "answers some rows", "met, of those", "rows answered", "best in hindsight")
    print_table(("`target_accuracy`", "rows", "fits", *header, "90%"), table)
    print_table(("scores", "asked", "rows", "coverage", "worst model"), _summary(coverage, 3))
    print_table(("90% sets hold", "rows", "coverage", "worst class"), _summary(by_class, 2, 4))


def _summary(runs, shown, fewest=1):
    """For each start of a key: the mean of all runs, and the lowest mean of `fewest` or more."""
    grouped = defaultdict(list)
    for key, values in runs.items():
        grouped[key[:shown]].append(values)
    for key, cases in sorted(grouped.items()):
        means = [np.mean(case) for case in cases if len(case) >= fewest]
        yield *key, f"{np.concatenate(cases).mean():.1%}", f"{min(means):.1%}" if means else ""


def split(model, name):
    found = np.load(SHARED / model / f"{name}.npz")
    return {key: found[key] if key == "labels" else found[key].astype(np.float32) for key in found}


def networks():
    def rows():
        for model in ("fashion-lt", "clinc-lt", "cifar100"):
            val, test = split(model, "val"), split(model, "test")
            labels, classes = test.pop("labels"), SHARED / model / "classes.csv"
            for each in (val, test):
                each.pop("features", None)
            for by in (None, "marginal", "class"):
                asked = {"method": "count-aware", "coverage": 0.9, "coverage_by": by}
                sets = answers(calibrant.fit(val, classes=classes, **asked), "sets", **test)["sets"]
                worst = np.min(np.bincount(labels, hits(sets, labels)) / np.bincount(labels))
                figures = f"{hits(sets, labels).mean():.1%}", f"{worst:.0%}"
                yield model, by or "default", *figures, f"{sets.sum(axis=1).mean():.2f}"

    print_table(("90% sets", "`coverage_by`", "coverage", "worst class", "mean size"), rows())


def masks():
    def masked(rows, share):
        logits, labels = rows["logits"].copy(), rows["labels"]
        chosen = np.flatnonzero(np.random.default_rng(len(labels)).random(len(labels)) < share)
        logits[chosen, labels[chosen]] = -np.inf
        return logits

    val, test, table = split("fashion-lt", "val"), split("fashion-lt", "test"), []
    for share in (0.02, 0.08, 0.15, 0.6):
        try:
            version = calibrant.fit(masked(val, share), val["labels"], coverage=0.9)
            sets = answers(version, "sets", logits=masked(test, share))["sets"]
            table.append((f"{share:.0%}", f"cover {hits(sets, test['labels']).mean():.1%}"))
        except InputError as error:
            table.append((f"{share:.0%}", f"refused: `{error.code}`"))
    print_table(("true class masked", "90% sets"), table)


def out_of_scope():
    """All of clinc-lt's labelled and out-of-scope rows, 40% of them to fit on."""
    val, test, outside = (split("clinc-lt", name) for name in ("val", "test", "oos"))
    classes, table = SHARED / "clinc-lt" / "classes.csv", []
    version = calibrant.fit(val, classes=classes, method="temperature")
    for kinds in (["logits"], ["logits", "features"]):
        usual, odd = (
            answers(version, "ood_scores", **{kind: rows[kind] for kind in kinds})["ood_scores"]
            for rows in (test, outside)
        )
        area = roc_auc_score(np.repeat([0, 1], [len(usual), len(odd)]), np.append(usual, odd))
        table.append((" and ".join(kinds), f"{area:.3f}", f"{np.mean(usual > 0.95):.1%}"))
    print_table(("OOD scores from", "AUROC", "test rows over 0.95"), table)

    outside["labels"] = np.full(len(outside["logits"]), OUT_OF_SCOPE)
    rows = {key: np.concatenate([each[key] for each in (val, test, outside)]) for key in val}
    runs, spec = defaultdict(list), replace(shared_facts("clinc-lt"), hierarchy=None)
    for draw in range(10):
        fit, new = fresh_split("clinc-lt", len(rows["labels"]), 3480, draw)
        fit, new = ({key: array[chosen] for key, array in rows.items()} for chosen in (fit, new))
        truth, request = new.pop("labels"), FitRequest("count-aware", target_accuracy=0.95)
        data = LabelledData(Outputs.of(fit), fit["labels"], len(spec.classes))
        version = fit_version(data, spec, request)
        full, plain = answers(version, **new), answers(version, logits=new["logits"])
        correct = full["indices"] == truth

        unseen = data.take(np.flatnonzero(data.labels == OUT_OF_SCOPE))
        seen = Scores.of([*version.held_out.parts, (version.adjuster, unseen)])
        cut = choose_threshold(seen.confidence, seen.correct, "precision", 0.95).threshold
        blind = answers(fit_version(data.known(), spec, request), **new)
        for name, kept in {
            "confidence and OOD score, with features": ~full["abstain"],
            "confidence and OOD score, from logits": ~plain["abstain"],
            "confidence alone": full["confidences"] >= cut,
            "out-of-scope rows left out of the fit": ~blind["abstain"],
        }.items():
            runs[name].append((correct[kept].mean(), kept.mean(), kept[truth < 0].mean()))
    print_table(
        ("95% target", "met", "accuracy", "rows answered", "out-of-scope rows answered"),
        [
            (
                name,
                f"{sum(run[0] >= 0.95 for run in found)} of {len(found)}",
                *(f"{share:.1%}" for share in np.mean(found, axis=0)),
            )
            for name, found in runs.items()
        ],
    )


SECTIONS = {section.__name__: section for section in (tabular, networks, masks, out_of_scope)}

if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for chosen in sys.argv[1:] or SECTIONS:
        SECTIONS[chosen]()
