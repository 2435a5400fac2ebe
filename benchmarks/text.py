"""Multi-label, token and language models: `python -m benchmarks.text [SECTION ...]`."""

import sys
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, log_loss

import calibrant
from benchmarks.support.data import SHARED
from benchmarks.support.timing import best_time, print_table, seconds, verdict


class OneTag(ClassifierMixin, BaseEstimator):
    """A binary classifier whose input is its logit, so that the peer spends no time on a model."""

    def fit(self, logits=None, labels=None):
        self.classes_ = np.array([False, True])
        return self

    def decision_function(self, logits):
        return logits[:, 0]

    def predict(self, logits):
        return logits[:, 0] > 0


def platt_for_each_tag(logits, labels):
    """One split of all the rows spares scikit-learn the folds that a frozen model does not need."""
    rows = np.arange(len(labels))
    peer = partial(CalibratedClassifierCV, FrozenEstimator(OneTag().fit()), cv=[(rows, rows)])
    return [peer().fit(logits[:, [tag]], labels[:, tag]) for tag in range(labels.shape[1])]


def platt_probabilities(models, logits):
    return np.column_stack(
        [m.predict_proba(logits[:, [tag]])[:, 1] for tag, m in enumerate(models)]
    )


def splits(name):
    return (dict(np.load(SHARED / name / f"{split}.npz")) for split in ("val", "test"))


def tags():
    val, test = splits("nlupp-banking")
    logits, labels = test["logits"].astype(float), test["labels"]

    def row(name, probabilities, targets=""):
        scores = (f1_score(labels, probabilities >= 0.5, average=by) for by in ("micro", "macro"))
        loss = log_loss(labels.ravel(), probabilities.ravel())
        return name, f"{loss:.4f}", *(f"{score:.3f}" for score in scores), targets

    platt = platt_for_each_tag(val["logits"].astype(float), val["labels"])
    table = [
        row("raw", expit(logits)),
        row("Platt for each tag", platt_probabilities(platt, logits)),
    ]
    for objective in (None, "f1"):
        report = calibrant.fit(val, task="multilabel", objective=objective).report(test)
        met = verdict(report.log_loss <= 0.045 and report.micro_f1 >= 0.82)
        figures = f"{report.log_loss:.4f}", f"{report.micro_f1:.3f}", f"{report.macro_f1:.3f}"
        table.append((f"Calibrant, objective {objective or 'left out'}", *figures, met))
    print_table(("nlupp-banking", "log loss a tag", "micro F1", "macro F1", "0.0450, 0.82"), table)


def synthetic_tags(rows, seed, tags=1000):
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    rates, slopes = fixed.normal(-6, 1.2, tags), np.exp(fixed.normal(0.3, 0.3, tags))
    logits, labels = np.empty((rows, tags), np.float32), np.empty((rows, tags), bool)
    for start in range(0, rows, 1000):
        truth = 2 * random.standard_normal((1000, tags)) + rates
        labels[start : start + 1000] = random.random(truth.shape) < expit(truth)
        logits[start : start + 1000] = slopes * truth + 2
    return logits, labels


def many_tags():
    (logits, labels), (new, truth) = synthetic_tags(100_000, 1), synthetic_tags(5000, 2)
    fit = partial(calibrant.fit, logits=logits, labels=labels, task="multilabel")
    fast, version = best_time(fit, 2)
    tracemalloc.start()
    fit()
    data, extra = (logits.nbytes + labels.nbytes) / 1e6, tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    slow, platt = best_time(partial(platt_for_each_tag, logits, labels), 1)
    ours = version.predict(new, include="probabilities").probabilities
    losses = (log_loss(truth.ravel(), p.ravel()) for p in (platt_probabilities(platt, new), ours))
    speed = f"{slow / fast:.1f}x: {verdict(slow >= 10 * fast)}"
    memory = f"{data:.0f} + {extra:.0f} MB: {verdict(extra <= data + 500)}"
    print_table(
        ("100,000 × 1,000 tags", "scikit-learn", "Calibrant", "target"),
        [
            ("fit", seconds(slow), seconds(fast), speed),
            ("log loss a tag", *(f"{loss:.5f}" for loss in losses), ""),
            ("data + peak allocation", "", "", memory),
        ],
    )


def language_model():
    val, test = splits("flan-zero-shot")
    classes = pd.read_csv(SHARED / "flan-zero-shot" / "classes.csv").name.tolist()

    def top_tokens(split):
        return [
            {
                name: float(value)
                for name, value in zip(classes, row, strict=True)
                if value >= cutoff
            }
            for row, cutoff in zip(split["logits"], split["cutoff"], strict=True)
        ]

    matched = calibrant.fit(logits=val["logits"], method="match-prior", prior="balanced")
    raw, ours = (
        np.mean(decided == test["labels"])
        for decided in (test["logits"].argmax(axis=1), matched.predict(test["logits"]).indices)
    )
    version = calibrant.fit(
        logits=top_tokens(val), labels=val["labels"], classes=classes, coverage=0.9
    )
    sets = version.report(logits=top_tokens(test), labels=test["labels"]).sets
    print_table(
        ("flan-zero-shot", "measured", "target"),
        [
            ("raw accuracy", f"{raw:.1%}", ""),
            ("`match-prior`, no labels", f"{ours:.1%}", f"38%: {verdict(ours >= 0.38)}"),
            (
                "90% sets from the top 20 tokens",
                f"cover {sets.coverage:.1%} with {sets.mean_size:.1f} classes",
                f"88%: {verdict(sets.coverage >= 0.88)}",
            ),
        ],
    )


def tokens():
    val, test = splits("ner")
    real = val["labels"] != -100
    flat = {
        "logits": val["logits"][real],
        "labels": val["labels"][real],
        "groups": real.nonzero()[0],
    }
    whole, by_hand = (
        calibrant.fit(rows).predict(test["logits"], include="probabilities").probabilities
        for rows in (val, flat)
    )
    gap = np.abs(whole - by_hand).max()
    print_table(
        ("ner", "largest gap in probability", "the same fit"),
        [("[sentences, tokens, classes] against flattened", f"{gap:.1g}", verdict(gap < 1e-6))],
    )


SECTIONS = {section.__name__: section for section in (tags, many_tags, language_model, tokens)}

if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    for chosen in sys.argv[1:] or SECTIONS:
        SECTIONS[chosen]()
