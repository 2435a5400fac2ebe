"""Who won a race, and the leaderboard that shows why."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from calibrant.core.metrics.intervals import mean_interval
from calibrant.core.metrics.scores import as_figure
from calibrant.core.selection.candidates import by_class
from calibrant.core.selection.comparison import Candidate, CrossValidation

_CLEARLY = 2.0
"""Standard errors by which one candidate must beat another to settle the matter."""
_TIED_NATS = 2.0
_TIED_SHARE = 1e-3
_FLATTERED_FREEDOM = 6


def winner(validation: CrossValidation, candidates: Sequence[Candidate]) -> Candidate:
    """The simplest candidate that cannot be told from the best. They come simplest first.

    Decisions are noisy evidence, since few rows change. So among raw and the candidates that
    improve on it, log loss chooses between all whose decisions are not clearly worse than the best.
    """
    if validation.problem.objective != "log_loss":
        gains = (
            each for each in candidates if validation.gap(each.losses, validation.raw.losses)[0] < 0
        )
        helpful = {validation.raw, *gains}
        least = min((each.losses for each in candidates), key=validation.mean)
        gaps = {each: validation.gap(each.losses, least) for each in candidates if each in helpful}
        candidates = [each for each, (gap, error) in gaps.items() if gap <= _CLEARLY * error]
    return likeliest(validation, candidates)


def likeliest(validation: CrossValidation, candidates: Sequence[Candidate]) -> Candidate:
    """The first candidate whose log loss is as good as the least.

    That is within a part in a thousand, or within both two standard errors and a few nats over all
    the rows. One ruinous row makes a standard error as large as the gap it causes, hence the nats.
    """
    best = min(candidates, key=lambda each: validation.mean(each.log_losses))
    trifle = _TIED_SHARE * validation.mean(best.log_losses)
    # Stratified folds share the luck of the class sizes, which flatters a shift for each class by
    # about the probability that true classes miss, for each degree of freedom.
    flattery = (
        _FLATTERED_FREEDOM * validation.mean(1 - np.exp(-best.log_losses)) * by_class(best.chain)
    )

    def tied(each: Candidate) -> bool:
        gap, error = validation.gap(each.log_losses, best.log_losses)
        nats = _TIED_NATS + (0 if by_class(each.chain) else flattery)
        return gap <= max(min(_CLEARLY * error, nats / len(best.log_losses)), trifle)

    return next(filter(tied, candidates))


def leaderboard(
    final: CrossValidation, chosen: str, heat: CrossValidation | None
) -> list[dict[str, Any]]:
    """One entry a candidate, from the last race it ran in: best first, then those dropped early."""
    entries = {}
    for validation in filter(None, (heat, final)):
        for each in validation.entered:
            name, dropped = each.name(validation.problem), each not in final.finishers
            rank = dropped, validation.gap(each.losses, validation.raw.losses)[0]
            marks = {"chosen": name == chosen, "dropped": dropped}
            entries[name] = rank, {"name": name, **_figures(validation, each), **marks}
    return [entry for _, entry in sorted(entries.values(), key=lambda pair: pair[0])]


def _figures(validation: CrossValidation, candidate: Candidate) -> dict[str, Any]:
    objective, rows = validation.problem.objective, len(candidate.losses)
    figures, weights = np.asarray(as_figure(objective, candidate.losses)), validation.weights(rows)
    change = figures - as_figure(objective, validation.raw.losses[:rows])
    return {
        "figure": asdict(mean_interval(figures, weights)),
        "change": asdict(mean_interval(change, weights)),
        "log_loss": validation.mean(candidate.log_losses),
        "rows": rows,
    }
