"""What a user should know about a validation set before trusting a fit on it."""

from collections.abc import Iterator, Sequence

import numpy as np

from calibrant.core.adjuster.inputs import masked
from calibrant.core.adjuster.steps import anchored
from calibrant.core.arrays import Vector, best_columns
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import row_weights
from calibrant.core.metrics.intervals import weighted_proportion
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
    for rows in (_FIRST_ROWS, int(np.clip(_MOST_LOGITS // data.classes, _FIRST_ROWS, _MOST_ROWS))):
        sample = _balanced_sample(data, rows)
        batch = sample.on_host().whole()
        auc, error = _mean_auc(anchored(batch.logits, "mean"), sample.labels)
        if auc > 0.5 + 3 * error:
            return False
    if auc + 2 * error < _WEAK_AUC:
        return True
    # A handful of rows in a class say little about its ranks, but the accuracy may still be absurd.
    correct = best_columns(masked(batch.logits, batch.mask)) == sample.labels
    accuracy = weighted_proportion(correct, row_weights(sample.labels, sizes / len(data)))
    return auc < _WEAK_AUC and accuracy.high < max(1 / data.classes, _WEAK_ACCURACY)


def _balanced_sample(data: LabelledData, most: int) -> LabelledData:
    """At most `most` rows, with every row of the rare classes, as far as there is room."""
    if len(data) <= most:
        return data
    chances = np.random.default_rng(0).random(len(data), np.float32) * data.class_sizes[data.labels]
    return data.take(np.sort(np.argpartition(chances, most)[:most]))


def _mean_auc(scores: Vector, labels: Vector) -> tuple[float, float]:
    """The mean one-vs-rest ROC-AUC of the classes present, and its standard error by chance."""
    present, sizes = np.unique(labels, return_counts=True)
    aucs = []
    for label in present.tolist():
        column, own = scores[:, label], labels == label
        others = np.sort(column[~own])
        below = others.searchsorted(column[own]) + others.searchsorted(column[own], "right")
        aucs.append(below.mean() / (2 * len(others)))
    return float(np.mean(aucs)), float(np.sqrt((1 / sizes).sum() / 12) / (len(present) - 1))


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
