"""The parts of a fit that differ for a multi-label model: its calibration and its thresholds."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from calibrant.core.adjuster.adjuster import TagThresholds
from calibrant.core.arrays import NUMPY, host
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.duplicates import deduplicated, first_tags
from calibrant.core.methods.base import Fitted, Fold, Problem
from calibrant.core.methods.pooled import TagRegression
from calibrant.core.metrics.curves import Curve
from calibrant.core.metrics.intervals import ratio
from calibrant.core.metrics.multilabel import TagScores
from calibrant.core.request import Target
from calibrant.core.selection.folds import HeldOut, held_out_rows
from calibrant.core.selection.promotion import FEW_RARE_ROWS, RECALL_KEPT
from calibrant.core.uncertainty.operating_points import choose_threshold


def distinct_rows(data: LabelledData) -> LabelledData:
    """`data` on numpy, with the copies of each row merged as `deduplicated` merges them."""
    data = replace(data, outputs=data.outputs.map(host), backend=NUMPY)
    merged = deduplicated(replace(data, labels=first_tags(data.labels)))
    if merged.index is None or len(merged) == len(data):
        return replace(merged, labels=data.labels)
    kept = merged.index if data.index is None else np.searchsorted(data.index, merged.index)
    return replace(merged, labels=data.labels[kept])


def calibrate_tags(data: LabelledData, problem: Problem) -> Fitted:
    """Pooled calibration of every tag, with its fit on each fold."""
    regression, folds, step = TagRegression(data, problem.spec.counts), [], None
    splits = held_out_rows(first_tags(data.labels), data.columns.groups)
    for done, rows in enumerate(splits, 1):
        problem.progress(done / (len(splits) + 1))
        step = regression.fit(rows)
        folds.append(Fold(rows, Fitted((step,))))
    absent = np.flatnonzero(data.labels.max(axis=0) < 1).tolist()
    warning = (
        f"No row has {_listed(problem.spec.classes[tag] for tag in absent)}. A tag without "
        "positives is calibrated as the tags like it are, and the metrics say little about it."
    )
    return Fitted(
        steps=(regression.fit(start=step),),
        params={"chosen": "pooled"},
        warnings=(warning,) if absent else (),
        folds=tuple(folds),
    )


def fit_tag_thresholds(
    target: Target, confidence: float, held_out: HeldOut, tags: tuple[str, ...]
) -> tuple[TagThresholds, list[str]]:
    """A threshold for each tag that `target` covers, and the tags whose rows cannot show it.

    Those tags, and every tag under F1, get the threshold at which their calibrated probabilities
    expect the target. That needs no positives, and with a handful it is far steadier than
    counting them (Lipton et al., 2014).
    """
    chosen = range(len(tags)) if target.column is None else range(target.column, target.column + 1)
    columns = slice(chosen.start, chosen.stop)
    measures = {
        "probabilities": lambda scored, _: scored.probabilities[:, columns].copy(),
        "flags": lambda _, labels: labels[:, columns],
    }
    rows, value = held_out.scores(measures), target.value or 0.0
    found, weights, groups = rows.more, rows.weights(), rows.columns.groups
    thresholds, unmet = np.full(len(tags), 0.5, np.float32), []
    for tag, scores, flags in zip(chosen, found["probabilities"].T, found["flags"].T, strict=True):
        scores = np.ascontiguousarray(scores)
        if target.metric != "f1" and (flags >= 0).any():
            known = weights * (flags >= 0)
            choice = choose_threshold(
                scores, flags == 1, target.metric, value, known, confidence, groups
            )
            if choice.met:
                thresholds[tag] = choice.threshold
                continue
        thresholds[tag] = _expected_threshold(Curve.of(scores, flags == 1, weights), target)
        unmet += [tags[tag]] * (target.metric != "f1")
    return TagThresholds(thresholds), unmet


def _expected_threshold(curve: Curve, target: Target) -> float:
    """The threshold for `target` if each row counts as positive by its probability."""
    flagged, value = curve.flagged, target.value or 0.0
    hits = np.append(0, np.cumsum(np.diff(flagged) * curve.thresholds[1:]))
    match target.metric:
        case "f1":  # For calibrated probabilities, the best threshold is half the best F1.
            return float(ratio(hits, flagged + hits[-1]).max())
        case "recall":
            return curve.threshold(int(np.argmax(hits >= value * hits[-1])))
        case "precision":
            at = int(np.flatnonzero(hits >= value * flagged)[-1])
            return curve.threshold(at) if at else value
        case "rate":
            return curve.threshold(int(np.flatnonzero(curve.rate <= value)[-1]))
    return value


def unmet_warning(tags: list[str]) -> str:
    return (
        f"The rows are too few, or the model too weak, to show that `target` holds for "
        f"{_listed(tags)}. There the threshold is the one at which the calibrated probabilities "
        "expect it, with no guarantee."
    )


def loses_tag_recall(new: TagScores, live: TagScores) -> bool:
    """Whether the new decisions lose most of one tag's hits, or much recall for no gain in F1."""
    before, after = live.totals, new.totals
    hit_rows = ratio(before.hits, before.positives) * before.positive_rows
    if ((after.hits < before.hits / 2) & (hit_rows >= FEW_RARE_ROWS)).any():
        return True
    return new.macro_recall < RECALL_KEPT * live.macro_recall and new.macro_f1 <= live.macro_f1


def _listed(tags: Iterable[str]) -> str:
    names = [repr(tag) for tag in tags]
    return ", ".join(names[:5]) + f" and {len(names) - 5:,} more tags" * (len(names) > 5)
