"""Estimates for the models whose shifted accuracy is unknown, from those whose is known."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from calibrant.core.shift.lines import FEWEST, Line, Zoo, fit_lines
from calibrant.errors import InputError


@dataclass(frozen=True, slots=True)
class LineEstimate:
    name: str
    estimate: float
    low: float
    high: float
    line: str
    extrapolated: bool


@dataclass(frozen=True, slots=True)
class Comparison:
    lines: dict[str, Line]
    best_line: str | None
    estimates: list[LineEstimate]
    ranking: list[str]
    """Best first."""
    ranked_by: Literal["ood_accuracy", "id_lca", "id_accuracy"]
    warnings: list[str]


def require_enough(models: int, known: int = 0) -> None:
    if models < FEWEST or 0 < known < FEWEST:
        found = f"only {known} of these {models}" if known else f"`models` has only {models}"
        raise InputError(
            code="too_few_models",
            cause=f"A line needs {FEWEST} models with a known shifted accuracy, and {found}"
            f"{' have one' * bool(known)}.",
            remedy=f"Add models; or send {FEWEST} or more with no shifted accuracy, for a ranking.",
        )


def compare(zoo: Zoo) -> Comparison:
    """Fit every line, and estimate each unknown model from the best one that covers it."""
    known = np.isfinite(zoo.ood_accuracy)
    require_enough(len(zoo.names), int(known.sum()))
    lines = fit_lines(zoo)
    if not known.any():
        return _ranking_only(zoo, lines)
    validated = [name for name, line in lines.items() if np.isfinite(line.loo_mae)]
    if not validated:
        raise InputError(
            code="too_few_models",
            cause=f"Of the {known.sum()} models with a known shifted accuracy, fewer than {FEWEST} "
            "have an `id_accuracy` or an `id_lca`, or they all have the same one.",
            remedy="Add models that differ in their in-distribution figures.",
        )
    validated.sort(key=lambda name: lines[name].loo_mae)

    estimates, warnings, accuracy = [], [], zoo.ood_accuracy.copy()
    for model in np.flatnonzero(~known):
        best = next((name for name in validated if np.isfinite(lines[name].predicted[model])), None)
        if best is None:
            warnings.append(f"{zoo.names[model]!r} has none of the figures that the lines use.")
            continue
        line = lines[best]
        accuracy[model] = line.predicted[model]
        figures = (float(each[model]) for each in (line.predicted, line.low, line.high))
        estimate, low, high = figures
        outside = bool(line.extrapolated[model])
        estimates.append(LineEstimate(zoo.names[model], estimate, low, high, best, outside))
    ranking = [zoo.names[model] for model in np.argsort(-accuracy, kind="stable")]
    return Comparison(lines, validated[0], estimates, ranking, "ood_accuracy", warnings)


def _ranking_only(zoo: Zoo, lines: dict[str, Line]) -> Comparison:
    by_lca = bool(np.isfinite(zoo.id_lca).all())
    badness = zoo.id_lca if by_lca else -zoo.id_accuracy
    if np.isnan(badness).any():
        raise InputError(
            code="nothing_to_rank_by",
            cause="No shifted accuracy is known, and "
            f"{zoo.names[np.isnan(zoo.id_lca).argmax()]!r} has no LCA distance to rank it by.",
            remedy="Give every model an `id_lca`, or every model an `id_accuracy`.",
        )
    ranking = [zoo.names[model] for model in np.argsort(badness, kind="stable")]
    warning = (
        "No shifted accuracy is known, so this is only a ranking, by in-distribution "
        f"{'LCA distance' if by_lca else 'accuracy, since some models have no LCA distance'}. "
        f"Give the shifted accuracy of at least {FEWEST} models for estimates."
    )
    return Comparison(lines, None, [], ranking, "id_lca" if by_lca else "id_accuracy", [warning])
