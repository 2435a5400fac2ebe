"""`include=abstain`: the rows to hand to a person, so that the rest meet a target accuracy."""

from calibrant.core.extras.base import Evidence
from calibrant.core.parts.sets import Abstention
from calibrant.core.thresholds import accurate_from

NAME = "abstain"

_ABOVE_ANY_CONFIDENCE = 2.0


def build(evidence: Evidence) -> Abstention | None:
    target, scores = evidence.request.target_accuracy, evidence.scores
    if target is None:
        return None
    threshold = accurate_from(scores.confidence, scores.correct, evidence.weights, target)
    if threshold > 1:
        evidence.warn(
            f"Not even the most confident rows are shown to be {target:g} accurate, so every row "
            "is flagged. Fit on more rows, or lower `target_accuracy`."
        )
    return Abstention(target, min(threshold, _ABOVE_ANY_CONFIDENCE))
