"""The best method or chain for the objective, by stratified cross-validation."""

from dataclasses import replace

import numpy as np

from calibrant.core.adjuster.base import Penalty
from calibrant.core.data.dataset import LabelledData, shuffled_by_class
from calibrant.core.methods.base import Fitted, Flag, Fold, Method, Problem
from calibrant.core.metrics.intervals import Z95
from calibrant.core.selection import candidates
from calibrant.core.selection.chains import Chain, ChainFits
from calibrant.core.selection.comparison import Candidate, CrossValidation
from calibrant.core.selection.folds import held_out_rows
from calibrant.core.selection.leaderboard import leaderboard, likeliest, winner

_NOTHING_HELPS = "No method clearly improved {} on held-out rows, so the logits are unchanged."
_HEAT_SIZE = 1 << 21
_CHEAP_HEAD = 1 << 22
"""Logits, and features, up to which a head that may not win is still tried."""


def fit(data: LabelledData, problem: Problem) -> Fitted:
    chains = candidates.chains(data, problem)
    if heat := _heat(data, problem):
        chains = _finalists(heat, chains)

    validation = CrossValidation(data, problem, held_out_rows(data.labels))
    validation.run(
        candidates.candidates(chains, problem), lambda done: problem.progress(0.2 + done / 2)
    )
    best = winner(validation, candidates.simplest_first(validation.finishers))
    problem.progress(0.8)
    warnings = _features_hint(validation, best, data)
    if best.is_raw:
        warnings = (_NOTHING_HELPS.format(problem.objective), *warnings)

    fitted, name = best.fitted(ChainFits(data, problem)), best.name(problem)
    return replace(
        fitted,
        params={"chosen": name, **fitted.params},
        details={**fitted.details, "leaderboard": leaderboard(validation, name, heat)},
        warnings=fitted.warnings + warnings,
        folds=tuple(best.folds),
    )


def best_probabilities(data: LabelledData, problem: Problem) -> Fitted:
    """The best calibrated chain, whatever the problem's objective."""
    params = {"features": candidates.may_replace_head(data, problem)}
    return fit(data, replace(problem, objective="log_loss", params=params))


def _heat(data: LabelledData, problem: Problem) -> CrossValidation | None:
    """Where rows are many, a first race on a sample. It fits on a third, as scoring costs less."""
    rows = min(max(_HEAT_SIZE // data.classes, 1000), 10_000)
    if len(data) <= 2 * rows:
        return None
    sample = data.sample(rows)
    return CrossValidation(
        sample, problem, [np.delete(np.arange(rows), shuffled_by_class(sample.labels)[::3])]
    )


def _finalists(heat: CrossValidation, chains: list[Chain]) -> list[Chain]:
    """Run the heat. Its winner goes on, with the simplest chains and the slow starters."""
    heat.run(
        candidates.candidates(chains, heat.problem), lambda done: heat.problem.progress(done / 5)
    )
    field = candidates.simplest_first(heat.finishers)
    onward = {(), ("temperature",), winner(heat, field).chain}
    for family in candidates.slow_starters(chains):
        onward.add(likeliest(heat, [each for each in field if each.chain in family]).chain)
    return [chain for chain in chains if chain in onward]


def _features_hint(
    validation: CrossValidation, best: Candidate, data: LabelledData
) -> tuple[str, ...]:
    """Where new heads were neither allowed nor ruled out, try them and say what one would gain."""
    problem, features = validation.problem, data.outputs.features
    if features is None or data.outputs.kind == "features" or "features" in problem.params:
        return ()
    if len(data) * max(data.classes, features.shape[1]) > _CHEAP_HEAD:
        return ()
    heads = validation.run(candidates.candidates(candidates.new_heads(data, problem), problem))
    head = min([best, *heads], key=lambda each: validation.mean(each.losses))
    gain, error = validation.gap(best.losses, head.losses)
    if gain <= Z95 * error:
        return ()
    return (
        f"A new head ({head.name(problem)}) would improve {problem.objective} by a further "
        f"{gain:.3g}, but could not predict from logits. To allow it, set `params.features`.",
    )


AUTO = Method(
    name="auto",
    summary="Compares every method and chain that applies on held-out rows, and keeps the best.",
    objective="log_loss",
    fit=fit,
    params={"features": Flag()},
)


def deciding_by(penalty: Penalty | None, data: LabelledData, problem: Problem) -> Fitted:
    """The best calibrated probabilities, with decisions of least expected penalty.

    The rule is only as good as the small probabilities, which a temperature alone can make worse.
    So they are chosen by log loss, which every row informs, and not by a few costly mistakes.
    """
    best = best_probabilities(data, problem)
    folds = tuple(Fold(fold.rows, replace(fold.fitted, rule=penalty)) for fold in best.folds)
    return replace(best, rule=penalty, folds=folds)


MIN_COST = Method(
    name="min-cost",
    summary="Decide by least expected cost, on the best probabilities that `auto` finds.",
    objective="cost",
    fit=lambda data, problem: deciding_by(problem.spec.costs, data, problem),
    needs=("costs",),
    params=AUTO.params,
)


MIN_LCA = Method(
    name="min-lca",
    summary="Decide by least expected LCA distance, on the best probabilities that `auto` finds.",
    objective="lca",
    fit=lambda data, problem: deciding_by(problem.spec.hierarchy, data, problem),
    needs=("hierarchy",),
    params=AUTO.params,
)
