"""What a user should know about a validation set before trusting a fit on it."""

from collections.abc import Iterator, Sequence

import numpy as np

from calibrant.core.adjuster.inputs import masked
from calibrant.core.adjuster.steps import anchored
from calibrant.core.arrays import Vector, best_columns, host, like, namespace
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import balanced, row_weights
from calibrant.core.metrics.scores import Scores

AT_CHANCE = (
    "The labels agree with the model's outputs no better than chance, so the class order may be "
    "wrong. Check that the classes were registered in column order, and that labels match rows."
)

_SAMPLE_SIZE = 1 << 22
_FEW_ROWS = 100
_POOR_ECE = 0.1


def at_chance(data: LabelledData) -> bool:
    """Whether the logits say nothing about the labels.

    Each column's mean is taken out first: a model that ranks rows well but never predicts its
    rare classes has chance accuracy too, and is just what needs adjusting.
    """
    data = data.sample(_SAMPLE_SIZE // data.classes)
    present = data.class_sizes > 0
    if present.sum() < 2:
        return False
    batch, weights = data.whole(), row_weights(data.labels, balanced(data.classes))
    logits = anchored(batch.logits, "mean")
    usual = namespace(logits).mean(logits, axis=0) + like(np.where(present, 0, np.inf), logits)
    recall = weights @ (host(best_columns(masked(logits - usual, batch.mask))) == data.labels)
    chance = 1 / present.sum()
    error = np.sqrt(chance * (1 - chance) * (weights @ weights))
    return bool(recall <= min(chance + 3 * error, chance + (1 - chance) / 4))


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
