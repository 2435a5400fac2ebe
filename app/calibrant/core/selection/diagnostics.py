"""What a user should know about a validation set before trusting a fit on it."""

from collections.abc import Iterator, Sequence

import numpy as np

from calibrant.core.adjuster.inputs import masked
from calibrant.core.adjuster.steps import anchored
from calibrant.core.arrays import Vector, best_columns
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import balanced, row_weights
from calibrant.core.metrics.intervals import proportion
from calibrant.core.metrics.scores import Scores

AT_CHANCE = (
    "The labels agree with the model's outputs no better than chance, so the class order may be "
    "wrong. Check that the classes were registered in column order, and that labels match rows."
)

_FIRST_ROWS, _MOST_ROWS, _MOST_LOGITS = 400, 4000, 1 << 22
_WEAK_AUC, _WEAK_ACCURACY = 0.6, 0.3
"""Few deployed classifiers are this poor, so rows that show one to be poorer suggest a mistake."""
_FEW_ROWS = 100
_POOR_ECE = 0.1


def at_chance(data: LabelledData) -> bool:
    """Whether the rows show that the logits say nothing about the labels, or the opposite.

    Rows that are merely too few to show otherwise do not count. It goes by ROC-AUC, since a model
    that ranks rows well but never predicts its rare classes is just what needs adjusting.
    """
    sizes, data = data.class_sizes, data.without_features()
    if np.count_nonzero(sizes) < 2:
        return False
    chance = 1 / np.count_nonzero(sizes)
    for rows in (_FIRST_ROWS, int(np.clip(_MOST_LOGITS // data.classes, _FIRST_ROWS, _MOST_ROWS))):
        sample = _balanced_sample(data, rows)
        batch, labels = sample.on_host().whole(), sample.labels
        logits = anchored(batch.logits, "mean")
        auc, error = _mean_auc(logits, labels)
        unbiased = masked(logits - np.where(sizes > 0, logits.mean(axis=0), np.inf), batch.mask)
        recall = proportion(
            best_columns(unbiased) == labels, row_weights(labels, balanced(data.classes))
        )
        if auc > 0.5 + 3 * error and recall.low > chance:
            return False
    # Under about ten rows of a class, a weak model too often ranks them all low.
    if auc + (2 if error < 0.1 else 3) * error < _WEAK_AUC and auc <= 0.5 + 3 * error:
        return True
    # Ranks say little about a class with a handful of rows, or one mistaken for a similar class.
    # The accuracy may be absurd all the same.
    correct = best_columns(masked(batch.logits, batch.mask)) == labels
    accuracy = proportion(correct, row_weights(labels, sizes / len(data)))
    no_recall = recall.estimate < 1.5 * chance and recall.high < _WEAK_ACCURACY
    return bool((auc < _WEAK_AUC or no_recall) and accuracy.high < max(chance, _WEAK_ACCURACY))


def _balanced_sample(data: LabelledData, most: int) -> LabelledData:
    """At most `most` rows, with every row of the rare classes, as far as there is room."""
    if len(data) <= most:
        return data
    chances = np.random.default_rng(0).random(len(data), np.float32) * data.class_sizes[data.labels]
    return data.take(np.sort(np.argpartition(chances, most)[:most]))


def _mean_auc(scores: Vector, labels: Vector) -> tuple[float, float]:
    """One-vs-rest ROC-AUC over all pairs of rows of different classes, and its error by chance."""
    present, sizes = np.unique(labels, return_counts=True)
    aucs = []
    for label in present.tolist():
        column, own = scores[:, label], labels == label
        others = np.sort(column[~own])
        below = others.searchsorted(column[own]) + others.searchsorted(column[own], "right")
        aucs.append(below.mean() / (2 * len(others)))
    pairs = sizes * (len(labels) - sizes)
    shares = pairs / pairs.sum()
    error = np.sqrt(shares**2 @ (1 / sizes) / 12) * len(present) / (len(present) - 1)
    return float(shares @ aucs), float(error)


def cautions(data: LabelledData, classes: Sequence[str], raw: Scores) -> Iterator[str]:
    """Ways in which the rows are thin evidence. `raw` scores the unadjusted model on them."""
    if absent := [classes[at] for at in np.flatnonzero(data.class_sizes == 0).tolist()]:
        named = ", ".join(map(repr, absent[:5])) + (" and more" if len(absent) > 5 else "")
        yield (
            f"The dataset has no rows for {len(absent)} of the {len(classes)} classes ({named}), "
            "so the figures say nothing about them."
        )
    if raw.correct.all():
        yield (
            "The model makes no mistakes on this dataset, so there is little to learn from it. "
            "Use rows that the model was not trained on."
        )
    if len(data) < _FEW_ROWS:
        yield f"There are only {len(data)} labelled rows, so the fit and its figures are rough."


def miscalibration(ece: float, weights: Vector) -> Iterator[str]:
    """A warning, if the held-out ECE is poor by more than rows of these weights give by chance."""
    if ece > _POOR_ECE + 2 * np.sqrt(weights @ weights):
        yield (
            f"Its confidences are poorly calibrated: on held-out rows the ECE is {ece:.2f}. "
            "If you use them, fit with `auto`."
        )
