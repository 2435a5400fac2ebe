"""Selective classification: abstain on some rows, so that the rest meet a target accuracy."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster, Scored
from calibrant.core.adjuster.base import stored
from calibrant.core.adjuster.pooled import sigmoid
from calibrant.core.arrays import Array, Vector, host
from calibrant.core.data.dataset import LabelledData
from calibrant.core.metrics.curves import NEVER
from calibrant.core.metrics.scores import Measure, measure
from calibrant.core.uncertainty.base import Evidence, both_fits
from calibrant.core.uncertainty.ood import KnnOodScorer, fit_ood
from calibrant.core.uncertainty.operating_points import (
    choose_threshold,
    log_odds,
    logistic_regression,
)


@stored("abstention")
@dataclass(frozen=True, slots=True)
class Abstention:
    """Flags the rows to hand to a person, so that the rest are `target_accuracy` accurate.

    A row is flagged when its confidence is under `threshold`.

    Example:
        flagged = Abstention(0.95, 0.8).answer(adjuster.score(outputs))
    """

    target_accuracy: float
    threshold: float
    ood_weights: Vector | None = None
    """If set, the confidence is replaced by a logistic model with these coefficients: for 1, the
    log odds of the confidence, and those of the version's OOD score."""
    with_features: "Abstention | None" = None
    """The same for rows that come with features, whose OOD scores are sharper."""

    def answer(self, scored: Scored) -> Vector:
        if self.with_features is not None and scored.outputs.features is not None:
            return self.with_features.answer(scored)
        chance = scored.confidence
        if self.ood_weights is not None:
            ood = scored.adjuster.extras["ood_scores"].answer(scored)
            chance = sigmoid(_predictors(chance, ood) @ self.ood_weights)
        flagged: Vector = chance < self.threshold
        return flagged


def _predictors(confidence: Vector, ood: Vector) -> Vector:
    return np.stack([np.ones(len(ood)), log_odds(confidence), log_odds(ood)], axis=1)


_RESULTS: dict[str, Measure] = {
    "confidence": lambda scored, _: scored.confidence,
    "correct": lambda scored, labels: scored.decided == labels,
}


def fit_abstention(evidence: Evidence) -> Abstention | None:
    """The lowest threshold that meets `target_accuracy` with the request's `confidence`.

    Out-of-scope rows count as mistakes. Where there are some, the OOD score is used too.
    """
    target, level = evidence.request.target_accuracy, evidence.request.confidence_level
    if target is None:
        return None
    adjuster, outside = evidence.adjuster, evidence.out_of_scope
    unseen = [(adjuster, outside)] if outside is not None and len(outside) else []
    fits = both_fits(evidence.held_out, adjuster)
    results = [measure([*each.parts, *unseen], _RESULTS) for each in fits]
    weights, groups = _weights_and_groups(evidence, unseen[0][1] if unseen else None)

    def fitted(ood: Vector | None = None, which: str = "every row") -> Abstention:
        chances, coefficients = [each["confidence"] for each in results], None
        if ood is not None:
            rows = weights * len(weights) / weights.sum()
            predictors = [_predictors(chance, ood) for chance in chances]
            coefficients = logistic_regression(predictors[0], results[0]["correct"] * rows, rows)
            chances = [sigmoid(each @ coefficients) for each in predictors]
        choices = [
            choose_threshold(chance, each["correct"], "precision", target, weights, level, groups)
            for chance, each in zip(chances, results, strict=True)
        ]
        if all(choice.met for choice in choices):
            return Abstention(target, max(choice.threshold for choice in choices), coefficients)
        best = next(choice for choice in choices if not choice.met)
        evidence.warn(
            f"These {len(weights):,} rows cannot show an accuracy of {target:g} with {level:.0%} "
            f"confidence, so the version abstains on {which}. At best, the most "
            f"confident {best.rate:.0%} of rows are {best.precision or 0:.3f} accurate, and surely "
            f"{best.bound or 0:.3f}. Fit on more rows, or lower `target_accuracy` or `confidence`."
        )
        return Abstention(target, NEVER)

    if not unseen:
        return fitted()
    scores = _ood_scores(evidence, unseen[0][1])
    best = fitted(scores.get("features", scores["logits"]))
    if "features" not in scores or "features" in adjuster.needs or best.threshold == NEVER:
        return best
    return replace(fitted(scores["logits"], "every row without features"), with_features=best)


def _weights_and_groups(
    evidence: Evidence, outside: LabelledData | None
) -> tuple[Vector, Vector | None]:
    """Of the held-out rows, which stand for all the rows in scope, then of those `outside`."""
    weights, groups = evidence.weights, evidence.scores.columns.groups
    if outside is None:
        return weights, groups
    inside_weights, outside_weights = (
        np.ones(len(rows)) if rows.columns.weights is None else rows.columns.weights
        for rows in (evidence.data, outside)
    )
    if groups is not None and outside.columns.groups is not None:
        groups = np.append(groups, outside.columns.groups)
    return np.append(weights / weights.sum() * inside_weights.sum(), outside_weights), groups


def _ood_scores(evidence: Evidence, outside: LabelledData) -> dict[str, Vector]:
    """From "logits" and "features", for the same rows, each by a scorer that never saw it."""
    adjuster, data = evidence.adjuster, evidence.data
    raw, parts = Adjuster(adjuster.classes, adjuster.intake), []
    for rows in [*(rows for _, rows in evidence.held_out.parts), outside]:
        others = (
            data
            if rows is outside
            else data.take(np.flatnonzero(~np.isin(_places(data), _places(rows))))
        )
        parts.append((replace(raw, extras={"ood_scores": fit_ood(adjuster, others)}), rows))

    def score(scored: Scored, features: Array | None) -> Vector:
        scorer = scored.adjuster.extras["ood_scores"]
        assert isinstance(scorer, KnnOodScorer)
        return scorer.scores(host(scored.raw), None if features is None else host(features))

    measures: dict[str, Measure] = {"logits": lambda scored, _: score(scored, None)}
    if data.outputs.features is not None:
        measures["features"] = lambda scored, _: score(scored, scored.outputs.features)
    return measure(parts, measures)


def _places(data: LabelledData) -> Vector:
    return np.arange(len(data)) if data.index is None else data.index
