"""A made-up fraud model's traffic, and the ways in which its rows come to be labelled."""

import numpy as np

from calibrant.core.adjuster.costs import DenseCosts
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import UNLABELLED
from calibrant.core.shift.late_labels import ServedRows

SPEC = ModelSpec(("ok", "fraud"), costs=DenseCosts((), np.array([[0, 1], [5, 0.0]])))

SELECTIONS = {
    "2% at random": ("fair", lambda draw, **_: draw < 0.02),
    "alerts, and 3% at random": ("weighted", lambda alert, draw, **_: alert | (draw < 0.03)),
    "the top 30% of scores, and 3% at random": (
        "weighted",
        lambda rank, draw, **_: (rank > 0.7) | (draw < 0.03),
    ),
    "large amounts, and 3% at random": (
        "weighted",
        lambda amount, draw, **_: (amount > 4) | (draw < 0.03),
    ),
    "more often for higher scores": ("weighted", lambda rank, draw, **_: draw < 0.02 + rank**3 / 3),
    "only alerts": ("unfair", lambda alert, **_: alert),
    "only the top 30% of scores": ("unfair", lambda rank, **_: rank > 0.7),
    "only large amounts": ("unfair", lambda amount, **_: amount > 4),
    "alerts and chargebacks": ("unfair", lambda alert, truth, **_: alert | (truth == 1)),
}
"""What each should be found to be, and which rows it labels."""


def served(selection, seed, count=10_000, share=0.1, separation=1.5):
    """Rows of which the top 15% of scores are alerts, and their true classes."""
    rng = np.random.default_rng(seed)
    truth = (rng.random(count) < share).astype(int)
    score = rng.normal(size=count) + separation * (truth - 0.5)
    fraud = 1 / (1 + np.exp(-separation * score) * (1 - share) / share)
    rank, amount = score.argsort().argsort() / count, rng.lognormal(0.7 * truth)
    alert, draw = rank > 0.85, rng.random(count)
    known = SELECTIONS[selection][1](alert=alert, rank=rank, amount=amount, truth=truth, draw=draw)
    confidences, labels = np.where(alert, fraud, 1 - fraud), np.where(known, truth, UNLABELLED)
    return ServedRows(alert.astype(int), confidences, np.ones(count), labels, amount), truth
