"""Binary and tabular models beside peers: `python -m benchmarks.tabular [SECTION ...]`."""

import sys
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
from mapie.risk_control import BinaryClassificationController
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, precision_recall_curve
from sklearn.model_selection import TunedThresholdClassifierCV

import calibrant
from benchmarks.promises import fresh_split, group_of, tabular_models
from benchmarks.segments import segments
from benchmarks.support.data import SHARED
from benchmarks.support.timing import best_time, print_table, seconds, verdict

SIZES = (200, 1000)
SPLITS = 12
OTHER = {"recall": "precision", "precision": "recall"}


class Published(ClassifierMixin, BaseEstimator):
    """A classifier whose inputs are its probabilities, so that peers spend no time on a model."""

    def fit(self, probabilities, labels):
        self.classes_ = np.arange(probabilities.shape[1])
        return self

    def predict_proba(self, probabilities):
        return probabilities

    def predict(self, probabilities):
        return probabilities.argmax(axis=1)


def binary_splits():
    for name, probabilities, labels, counts in tabular_models():
        for rows in SIZES if probabilities.shape[1] == 2 else ():
            for draw in range(SPLITS):
                fit, test = fresh_split(name, len(labels), rows, draw)
                if labels[fit].any():
                    yield (
                        name,
                        draw,
                        counts,
                        *((probabilities[at], labels[at]) for at in (fit, test)),
                    )


def by_calibrant(fit, counts, metric, target, new):
    """Each tool gives its flags for the `new` rows, or None if it cannot show the target."""
    probabilities, labels = fit
    version = calibrant.fit(
        probabilities=probabilities, labels=labels, counts=counts, target={metric: target}
    )
    is_met = version.metadata["details"]["operating_point"]["met"]
    return version.predict(probabilities=new).indices == 1 if is_met else None


def by_mapie(procedure, fit, counts, metric, target, new):
    controller = BinaryClassificationController(lambda p: p, metric, target, fwer_method=procedure)
    threshold = controller.calibrate(*fit).best_predict_param
    return None if threshold is None else new[:, 1] >= threshold


def by_curve(fit, counts, metric, target, new):
    precision, recall, thresholds = precision_recall_curve(fit[1], fit[0][:, 1])
    enough = thresholds[(recall if metric == "recall" else precision)[:-1] >= target]
    return new[:, 1] >= enough[-1 if metric == "recall" else 0] if len(enough) else None


TOOLS = {
    "Calibrant": by_calibrant,
    "MAPIE, Holm": partial(by_mapie, "bonferroni_holm"),
    "MAPIE, fixed sequence": partial(by_mapie, "fixed_sequence"),
    "scikit-learn's curve": by_curve,
}


def targets():
    runs = defaultdict(list)
    for name, draw, counts, fit, (new, truth) in binary_splits():
        precision, recall, _ = precision_recall_curve(truth, new[:, 1])
        reachable = min(precision[recall >= (0.5, 0.7, 0.9)[draw % 3]].max(), 0.95)
        for metric, target in (("recall", (0.7, 0.8, 0.9)[draw % 3]), ("precision", reachable)):
            for tool, choose in TOOLS.items():
                flags = choose(fit, counts, metric, float(target), new)
                result = True, False, 0.0
                if flags is not None and flags.any():
                    found = {"recall": flags[truth == 1].mean(), "precision": truth[flags].mean()}
                    result = found[metric] >= target, True, found[OTHER[metric]]
                elif metric == "recall":  # Flagging every row meets any recall.
                    result = flags is None, False, truth.mean()
                runs[metric, len(fit[1]), tool].append((*result, group_of(name) == "set aside"))

    table = []
    for (metric, rows, tool), found in sorted(runs.items(), key=lambda run: run[0][:2]):
        met, shown, other, aside = np.array(found, float).T
        shares = met.mean(), met[aside > 0].mean(), shown.mean(), met[shown > 0].mean()
        table.append((metric, rows, tool, *(f"{x:.0%}" for x in shares), f"{other.mean():.3f}"))
    header = ("met", "on sets set aside", "gives a threshold", "met, of those", "the other figure")
    print_table(("target", "rows", "tool", *header), table)


def f1():
    runs = defaultdict(list)
    for _, draw, counts, (probabilities, labels), (new, truth) in binary_splits():
        if draw % 2 or np.ptp(probabilities[:, 1]) == 0:
            continue
        ours = calibrant.fit(
            probabilities=probabilities, labels=labels, counts=counts, objective="f1"
        )
        model = Published().fit(probabilities, labels)
        theirs = TunedThresholdClassifierCV(model, scoring="f1", cv="prefit", refit=False)
        decisions = (
            model.predict(new),
            theirs.fit(probabilities, labels).predict(new),
            ours.predict(probabilities=new).indices,
        )
        runs[len(labels)].append([f1_score(truth, decided) for decided in decisions])
    print_table(
        ("F1, rows", "raw", "`TunedThresholdClassifierCV`", "Calibrant"),
        [(rows, *(f"{x:.3f}" for x in np.mean(found, axis=0))) for rows, found in runs.items()],
    )


def amounts():
    """A review costs 3,000, and a missed default half the balance."""
    val, test = (dict(np.load(SHARED / "credit" / f"{name}.npz")) for name in ("val", "test"))
    truth, mean_loss = test.pop("labels"), float(val["amounts"][val["labels"] == 1].mean() / 2)

    def decisions(**costs):
        classes = SHARED / "credit" / "classes.csv"
        version = calibrant.fit(val, classes=classes, costs=costs, method="min-cost")
        return version.predict(**test).indices == 1

    table = []
    for name, reviewed in {
        "raw": test["probabilities"] > 0.5,
        "`min-cost`, one matrix": decisions(matrix=[[0, 3000], [mean_loss, 3000]]),
        "`min-cost`, `per_amount`": decisions(
            matrix=[[0, 3000], [0, 3000]], per_amount=[[0, 0], [0.5, 0]]
        ),
    }.items():
        cost = np.where(reviewed, 3000, truth * test["amounts"] / 2).mean()
        table.append((name, f"{cost:,.0f}", verdict(cost <= 1720) if "per_" in name else ""))
    print_table(("credit", "cost a row", "1,720"), table)


def speed():
    rng, table = np.random.default_rng(0), []
    for classes, method in ((2, "beta"), (2, "temperature"), (3, "vector"), (10, "vector")):
        logits = rng.standard_normal((1_000_000, classes))
        given = softmax(logits, axis=1)
        labels = (logits + 1.5 * rng.gumbel(size=logits.shape)).argmax(axis=1)
        theirs = CalibratedClassifierCV(FrozenEstimator(Published().fit(given, labels)))
        theirs.fit(given[:5000], labels[:5000])
        ours = calibrant.fit(probabilities=given[:5000], labels=labels[:5000], method=method)
        for work, peer, include in (
            ("labels", theirs.predict, ()),
            ("probabilities", theirs.predict_proba, "probabilities"),
        ):

            def predict(ours=ours, given=given, include=include, work=work):
                return getattr(ours.predict(probabilities=given, include=include), work)

            slow, fast = best_time(partial(peer, given), 7)[0], best_time(predict, 7)[0]
            figures = seconds(slow), seconds(fast), f"{slow / fast:.1f}", verdict(slow >= 2 * fast)
            table.append((classes, f"`{method}`", work, *figures))
    header = ("classes", "method", "a million rows", "scikit-learn", "Calibrant", "speed-up", "2")
    print_table(header, table)


SECTIONS = {section.__name__: section for section in (targets, f1, amounts, segments, speed)}

if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for chosen in sys.argv[1:] or SECTIONS:
        SECTIONS[chosen]()
