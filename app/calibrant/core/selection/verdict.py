"""Who won a race, and the leaderboard that shows why."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from calibrant.core.intervals import mean_interval
from calibrant.core.scoring import as_figure
from calibrant.core.selection.race import Candidate, Race

_CLEARLY = 2.0
"""Standard errors by which one candidate's decisions must beat another's to settle the matter."""
_TIED_NATS = 2.0
_TIED_SHARE = 1e-3


def winner(race: Race, candidates: Sequence[Candidate]) -> Candidate:
    """The simplest candidate that cannot be told from the best. They come simplest first.

    Decisions are noisy evidence, since few rows change. Among candidates that improve on raw and
    whose decisions are not clearly the worse, log loss tells which has the better probabilities.
    """
    if race.problem.objective != "log_loss":
        helpful = [each for each in candidates if race.gap(each.losses, race.raw.losses)[0] < 0]
        leader = min(helpful or [race.raw], key=lambda each: race.mean(each.losses))
        gaps = {each: race.gap(each.losses, leader.losses) for each in helpful}
        candidates = [each for each, (gap, error) in gaps.items() if gap <= _CLEARLY * error]
    return likeliest(race, candidates or [race.raw])


def likeliest(race: Race, candidates: Sequence[Candidate]) -> Candidate:
    """The first candidate whose log loss is as good as the least.

    That is within a standard error and 2 nats over all the rows, or within a part in a thousand.
    The cap matters: one ruinous row makes a standard error as large as the gap it causes.
    """
    best = min(candidates, key=lambda each: race.mean(each.log_losses)).log_losses
    trifle = _TIED_SHARE * race.mean(best)

    def tied(each: Candidate) -> bool:
        gap, error = race.gap(each.log_losses, best)
        return gap <= max(min(error, _TIED_NATS / len(best)), trifle)

    return next(filter(tied, candidates))


def leaderboard(races: Iterable[Race], chosen: str) -> list[dict[str, Any]]:
    """One entry a candidate, from the last race it ran in: best first, then those dropped early."""
    *heats, final = races
    entries = {}
    for race in (*heats, final):
        for each in race.entered:
            name, dropped = each.name(race.problem), each not in final.finishers
            rank = dropped, race.gap(each.losses, race.raw.losses)[0]
            marks = {"chosen": name == chosen, "dropped": dropped}
            entries[name] = rank, {"name": name, **_figures(race, each), **marks}
    return [entry for _, entry in sorted(entries.values(), key=lambda pair: pair[0])]


def _figures(race: Race, candidate: Candidate) -> dict[str, Any]:
    objective, rows = race.problem.objective, len(candidate.losses)
    figures, weights = as_figure(objective, candidate.losses), race.weights(rows)
    change = figures - as_figure(objective, race.raw.losses[:rows])
    return {
        "figure": asdict(mean_interval(figures, weights)),  # type: ignore[arg-type]
        "change": asdict(mean_interval(change, weights)),  # type: ignore[arg-type]
        "log_loss": race.mean(candidate.log_losses),
        "rows": rows,
    }
