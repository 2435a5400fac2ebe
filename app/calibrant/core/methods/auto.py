"""The best method or chain for the objective, by stratified cross-validation."""

from dataclasses import replace

import numpy as np

from calibrant.core.intervals import Z95
from calibrant.core.labelled import Labelled, shuffled_by_class
from calibrant.core.params import Flag
from calibrant.core.problem import Fitted, Method, Problem
from calibrant.core.selection import entrants
from calibrant.core.selection.chains import Chain, ChainFits
from calibrant.core.selection.race import Candidate, Race
from calibrant.core.selection.verdict import leaderboard, likeliest, winner
from calibrant.core.validation import held_out_rows

_NOTHING_HELPS = "No method clearly improved {} on held-out rows, so the logits are unchanged."
_HEAT_SIZE = 1 << 21
_CHEAP_HEAD = 1 << 22
"""Logits, and features, up to which a head that may not win is still tried."""


def fit(data: Labelled, problem: Problem) -> Fitted:
    chains = entrants.chains(data, problem)
    if heat := _heat(data, problem):
        chains = _finalists(heat, chains)

    race = Race(data, problem, held_out_rows(data.labels))
    race.run(entrants.candidates(chains, problem), lambda done: problem.progress(0.2 + done / 2))
    best = winner(race, entrants.simplest_first(race.finishers))
    problem.progress(0.8)
    warnings = _features_hint(race, best, data)
    if best.is_raw:
        warnings = (_NOTHING_HELPS.format(problem.objective), *warnings)

    fitted, name = best.fitted(ChainFits(data, problem)), best.name(problem)
    return replace(
        fitted,
        params={"chosen": name, **fitted.params},
        details={**fitted.details, "leaderboard": leaderboard(race, name, heat)},
        warnings=fitted.warnings + warnings,
        folds=tuple(best.folds),
    )


def best_probabilities(data: Labelled, problem: Problem) -> Fitted:
    """The best calibrated chain, whatever the problem's objective."""
    params = {"features": entrants.may_replace_head(data, problem)}
    return fit(data, replace(problem, objective="log_loss", params=params))


def _heat(data: Labelled, problem: Problem) -> Race | None:
    """Where rows are many, a first race on a sample. It fits on a third, as scoring costs less."""
    rows = min(max(_HEAT_SIZE // data.classes, 1000), 10_000)
    if len(data) <= 2 * rows:
        return None
    sample = data.sample(rows)
    return Race(
        sample, problem, [np.delete(np.arange(rows), shuffled_by_class(sample.labels)[::3])]
    )


def _finalists(heat: Race, chains: list[Chain]) -> list[Chain]:
    """Run the heat. Its winner goes on, with the simplest chains and the slow starters."""
    heat.run(
        entrants.candidates(chains, heat.problem), lambda done: heat.problem.progress(done / 5)
    )
    field = entrants.simplest_first(heat.finishers)
    onward = {(), ("temperature",), winner(heat, field).chain}
    for family in entrants.slow_starters(chains):
        onward.add(likeliest(heat, [each for each in field if each.chain in family]).chain)
    return [chain for chain in chains if chain in onward]


def _features_hint(race: Race, best: Candidate, data: Labelled) -> tuple[str, ...]:
    """Where new heads were neither allowed nor ruled out, try them and say what one would gain."""
    problem, features = race.problem, data.outputs.features
    if features is None or data.outputs.kind == "features" or "features" in problem.params:
        return ()
    if len(data) * max(data.classes, features.shape[1]) > _CHEAP_HEAD:
        return ()
    heads = race.run(entrants.candidates(entrants.new_heads(data, problem), problem))
    head = min([best, *heads], key=lambda each: race.mean(each.losses))
    gain, error = race.gap(best.losses, head.losses)
    if gain <= Z95 * error:
        return ()
    return (
        f"A new head ({head.name(problem)}) would improve {problem.objective} by a further "
        f"{gain:.3g}, but could not predict from logits. To allow it, set `params.features`.",
    )


METHOD = Method(
    name="auto",
    summary="Compares every method and chain that applies on held-out rows, and keeps the best.",
    objective="log_loss",
    fit=fit,
    params={"features": Flag()},
)
