"""The metrics of a multi-label model, micro-averaged over all its tags and macro-averaged by tag.

`accuracy` is the share of rows with every tag right, and `balanced_accuracy` is the mean recall of
the tags. Log loss, Brier score and ECE treat each tag of each row as a binary prediction.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored, TagThresholds
from calibrant.core.arrays import Array, Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import effective_size
from calibrant.core.data.spec import ModelSpec
from calibrant.core.metrics import classes, curves
from calibrant.core.metrics.calibration import BINS, ReliabilityBin, even_bins
from calibrant.core.metrics.intervals import mean, ratio, wilson
from calibrant.core.metrics.scores import Decisions, Scores, measure, tag_log_losses
from calibrant.core.metrics.summary import RowValues, Summary

_RANKED_PROBABILITIES = 1 << 24
"""The macro ROC AUC sorts every tag's probabilities, which past this many would slow a report."""


class TagTotals:
    """A measure that gives each row's hits, predicted tags and true tags, and sums them by tag."""

    def __init__(self, tags: int) -> None:
        self.hits, self.predicted, self.positives, self.known, self.log_loss = np.zeros((5, tags))
        self.predicted_rows, self.positive_rows = np.zeros((2, tags), np.int64)
        self.bins = np.zeros((3, tags, BINS))
        """The weight, the sum of probabilities and the positives in each bin of probability."""

    def __call__(self, scored: Scored, labels: Array) -> Array:
        given = scored.outputs.columns.weights
        weights = np.ones(len(labels), np.float32) if given is None else given.astype(np.float32)
        known, positive = labels >= 0, labels == 1
        predicted, probabilities = scored.decided & known, scored.probabilities * known
        hits, known_weight, positives = predicted & positive, weights @ known, weights @ positive
        self.hits += weights @ hits
        self.predicted += weights @ predicted
        self.positives += positives
        self.known += known_weight
        self.log_loss += weights @ tag_log_losses(scored, labels)
        self.predicted_rows += predicted.sum(axis=0)
        self.positive_rows += positive.sum(axis=0)

        # Nearly all probabilities fall in the first bin, so only the others are moved one by one.
        self.bins[:, :, 0] += known_weight, weights @ probabilities, positives
        large = np.flatnonzero(probabilities > 1 / BINS)
        (rows, tags), values = np.divmod(large, labels.shape[1]), probabilities.take(large)
        cells = tags * BINS + even_bins(values)
        for table, entries in zip(self.bins, (1, values, positive.take(large)), strict=True):
            moved = np.bincount(cells, weights[rows] * entries, table.size).reshape(table.shape)
            table += moved
            table[:, 0] -= moved.sum(axis=1)
        return np.column_stack([flags.sum(axis=1) for flags in (hits, predicted, positive)])


@dataclass(frozen=True, slots=True)
class TagScores:
    """A multi-label adjuster's results on some rows: row by row, and summed for each tag."""

    scores: Scores
    totals: TagTotals

    @classmethod
    def of(cls, parts: Sequence[tuple[Adjuster, LabelledData]]) -> "TagScores":
        totals = TagTotals(parts[0][1].classes)
        return cls(Scores.of(parts, {"counts": totals}), totals)

    @property
    def macro_f1(self) -> float:
        return _macro(2 * self.totals.hits, self.totals.predicted + self.totals.positives)

    @property
    def macro_recall(self) -> float:
        return _macro(self.totals.hits, self.totals.positives)

    def summary(self, spec: ModelSpec) -> Summary:
        """Micro F1 is a ratio, so each row stands for it plus the row's influence on it."""
        scores, weights = self.scores, self.scores.weights()
        hits, predicted, positives = scores.more["counts"].T
        size = mean(predicted + positives, weights)
        f1 = ratio(2 * mean(hits, weights), size)
        influence = ratio(2 * hits - f1 * (predicted + positives), size)
        rows = Summary.of(scores, ModelSpec(spec.classes)).rows
        del rows["balanced_accuracy"]
        rows["micro_f1"] = RowValues(f1 + influence, weights, scores.columns.groups)
        weight, claimed, found = self.totals.bins.sum(axis=1)
        ece = float(np.abs(claimed - found).sum() / weight.sum())
        others = {"ece": ece, "balanced_accuracy": self.macro_recall, "macro_f1": self.macro_f1}
        return Summary(rows, others)


def tag_report_fields(
    adjuster: Adjuster, data: LabelledData, spec: ModelSpec, tag: int | None
) -> dict[str, Any]:
    """The fields of a `Report`. The curve is of `tag`, which ROC AUC and AP then cover alone."""
    found = TagScores.of([(adjuster, data)])
    totals, summary = found.totals, found.summary(spec)
    metrics, hits = summary.metrics(), totals.hits.sum()
    ranked, curve = _curves(adjuster, data, found.scores, tag)
    gaps = np.abs(totals.bins[1] - totals.bins[2]).sum(axis=1)
    return {
        "rows": len(data),
        "accuracy": metrics.accuracy,
        "balanced_accuracy": metrics.balanced_accuracy,
        "micro_precision": float(ratio(hits, totals.predicted.sum())),
        "micro_recall": float(ratio(hits, totals.positives.sum())),
        "micro_f1": metrics.micro_f1,
        "macro_precision": _macro(totals.hits, totals.predicted),
        "macro_recall": found.macro_recall,
        "macro_f1": found.macro_f1,
        "log_loss": metrics.log_loss,
        "brier": metrics.brier,
        "ece": metrics.ece,
        "classwise_ece": _macro(gaps, totals.known),
        "roc_auc": fmean(each.roc_auc for each in ranked) if ranked else None,
        "average_precision": fmean(each.average_precision for each in ranked) if ranked else None,
        "intervals": summary.intervals(),
        "curve": curve,
        "reliability": _reliability(totals, found.scores.columns.weights),
        "per_class": classes.class_metrics(
            spec,
            totals.positive_rows,
            totals.predicted_rows,
            totals.hits,
            totals.positives,
            totals.predicted,
            ratio(totals.log_loss, totals.known) * totals.positives,
        ),
    }


def _macro(parts: Vector, wholes: Vector) -> float:
    """The mean ratio over the tags for which it is defined."""
    return float(np.mean(parts[wholes > 0] / wholes[wholes > 0])) if wholes.any() else 0.0


def _curves(
    adjuster: Adjuster, data: LabelledData, scores: Scores, tag: int | None
) -> tuple[list[curves.Curve], curves.TradeOff | None]:
    if tag is None and len(data) * data.classes > _RANKED_PROBABILITIES:
        return [], None
    chosen = slice(None) if tag is None else slice(tag, tag + 1)
    measures = {
        "probabilities": lambda scored, _: scored.probabilities[:, chosen].copy(),
        "decided": lambda scored, _: scored.decided[:, chosen].copy(),
    }
    found, weights, labels = measure([(adjuster, data)], measures), scores.weights(), data.labels
    ranked = [
        curves.Curve.of(probabilities, flags == 1, weights * (flags >= 0))
        for probabilities, flags in zip(found["probabilities"].T, labels[:, chosen].T, strict=True)
        if (flags == 1).any() and (flags == 0).any()
    ]
    if tag is None or not ranked:
        return ranked, None

    # The tag is a binary model of its own.
    flags, decided = labels[:, tag], found["decided"][:, 0]
    decisions = Decisions(flags, decided, flags == decided, weights * (flags >= 0), None, {})
    point = curves.operating_point(Adjuster(("", adjuster.classes[tag])), decisions, 1)
    if isinstance(adjuster.rule, TagThresholds):
        point = replace(point, threshold=float(adjuster.rule.thresholds[tag]))
    elif adjuster.rule is not None:
        point = replace(point, threshold=None)
    return ranked, curves.trade_off(ranked[0], point)


def _reliability(totals: TagTotals, row_weights: Vector | None) -> list[ReliabilityBin]:
    """Probability against frequency. A bin's `rows` counts the tags of rows, by effective size."""
    weight, claimed, found = totals.bins.sum(axis=1)
    sizes = weight * (1 if row_weights is None else effective_size(row_weights) / row_weights.sum())
    shares = ratio(found, weight).clip(0, 1)
    table = np.column_stack([ratio(claimed, weight), shares, *wilson(shares * sizes, sizes)])
    return [
        ReliabilityBin(at / BINS, (at + 1) / BINS, round(sizes[at]), *table[at].tolist())
        for at in np.flatnonzero(sizes >= 0.5).tolist()
    ]
