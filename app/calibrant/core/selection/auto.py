"""`auto`: the best method, chain or average of them, by stratified cross-validation."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibrant.core.adjuster.base import Penalty
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods import CALIBRATORS
from calibrant.core.methods.base import Fitted, Flag, Fold, Method, Problem
from calibrant.core.metrics.intervals import Z95
from calibrant.core.selection.averaging import Averaging
from calibrant.core.selection.chains import (
    Chain,
    ChainFits,
    by_class,
    chain_name,
    chains_to_try,
    complexity,
    replaces_head,
)
from calibrant.core.selection.comparison import Candidate, CrossValidation
from calibrant.core.selection.folds import held_out_rows
from calibrant.core.selection.segments import within_segments

_NOTHING_HELPS = "No method clearly improved {} on held-out rows, so the logits are unchanged."

_SCREENING_LOGITS, _SCREENING_ROWS = 1 << 21, (600, 10_000)
"""The size of a screening sample, and the fewest and most rows in it."""
_CHEAP_HEAD = 1 << 22
"""Logits, and features, up to which a head that may not win is still tried."""

_CLEARLY = 2.0
"""Standard errors by which one candidate must beat another to settle the matter."""
_TIED_NATS, _TIED_SHARE = 2.0, 1e-3
"""With these, calibrated synthetic outputs were left alone and no image or text set lost."""


@dataclass(eq=False)
class _Chained(Candidate):
    """A chain, and the penalty that it decides by, if not by the likeliest class."""

    chain: Chain = ()
    rule: Penalty | None = None

    def fitted(self, fits: ChainFits) -> Fitted:
        fitted = fits[self.chain]
        return fitted if self.rule is None else replace(fitted, rule=self.rule)


class _Round:
    """Chains compared on one set of folds."""

    def __init__(self, validation: CrossValidation) -> None:
        self.validation, self.raw = validation, _Chained("raw")
        self.tried = [self.raw]
        self._fits = [
            ChainFits(validation.training(fold), validation.problem)
            for fold in range(len(validation.held_out))
        ]

    @property
    def complete(self) -> list[_Chained]:
        """Those scored on every fold, simplest first. Theory favours a rule over argmax."""
        found = filter(self.validation.is_complete, self.tried)
        return sorted(found, key=lambda each: (complexity(each.chain), each.rule is None))

    def run(
        self, chains: Iterable[Chain], progress: Callable[[float], None] = lambda done: None
    ) -> list[_Chained]:
        """Try each chain with argmax and, if the objective is a penalty, by the least expected."""
        problem = self.validation.problem
        penalty, candidates = problem.spec.penalty(problem.objective), []
        for chain in chains:
            name = chain_name(chain)
            if penalty is not None:
                candidates.append(
                    _Chained(f"{name}+min-{problem.objective}", chain=chain, rule=penalty)
                )
            if chain:
                candidates.append(_Chained(name, chain=chain))
        kept = self.complete or [self.raw]
        self.tried += candidates
        return self.validation.race(
            candidates, lambda each, fold: each.fitted(self._fits[fold]), kept, progress
        )

    def winner(self) -> _Chained:
        """The simplest candidate that cannot be told from the best.

        Decisions are noisy evidence, since few rows change. So among raw and the candidates that
        improve on it, log loss chooses between all whose decisions are not clearly the worse.
        """
        validation, candidates = self.validation, self.complete
        if validation.problem.objective == "log_loss":
            return self.likeliest(candidates)
        best = validation.best(candidates)

        def eligible(each: _Chained) -> bool:
            helps = each is self.raw or validation.gap(each.losses, self.raw.losses)[0] < 0
            gap, error = validation.gap(each.losses, best.losses)
            return helps and gap <= _CLEARLY * error

        return self.likeliest([*filter(eligible, candidates)] or [best])

    def likeliest(self, candidates: Sequence[_Chained]) -> _Chained:
        """The first candidate whose log loss is as good as the least.

        That is within a part in a thousand, or within both two standard errors and a few nats over
        all the rows. One row of huge loss makes a standard error as large as the gap that it
        causes, hence the nats.
        """
        validation = self.validation
        best = min(candidates, key=lambda each: validation.mean(each.log_losses))
        negligible = _TIED_SHARE * validation.mean(best.log_losses)
        optimism = validation.shift_optimism(best) * by_class(best.chain)

        def tied(each: _Chained) -> bool:
            gap, error = validation.gap(each.log_losses, best.log_losses)
            nats = _TIED_NATS + (0 if by_class(each.chain) else optimism)
            return gap <= max(min(_CLEARLY * error, nats / validation.effective_rows()), negligible)

        return next(filter(tied, candidates))


def fit(data: LabelledData, problem: Problem) -> Fitted:
    """Screen the candidates if rows are many, cross-validate them, and refit on all the rows."""
    data = data.checked_for_masks()
    chains = chains_to_try(data, problem)
    heads = [*filter(replaces_head, chains)]
    if not _may_replace_head(data, problem):
        chains = [chain for chain in chains if chain not in heads]
    if screening := _screening_round(data, problem):
        chains = _finalists(screening, chains, len(data) >= data.classes)

    final = _Round(CrossValidation(data, problem))
    final.run(chains, lambda done: problem.progress(0.2 + done / 2))
    problem.progress(0.8)
    best, fitted = _choose(final, may_average=screening is None)
    warnings = fitted.warnings + _features_hint(final, best, heads)
    fitted = replace(
        fitted,
        params={"chosen": best.name, **fitted.params},
        details={**fitted.details, "leaderboard": _leaderboard(final, best, screening)},
        warnings=warnings,
        folds=tuple(best.folds),
    )
    fitted = within_segments(fitted, data, problem)
    if best is final.raw and not fitted.steps:
        return replace(fitted, warnings=(_NOTHING_HELPS.format(problem.objective), *warnings))
    return fitted


def _may_replace_head(data: LabelledData, problem: Problem) -> bool:
    """A new head needs features to predict from, so it takes consent or a dataset of them alone."""
    return bool(problem.params.get("features", data.outputs.kind == "features"))


def _screening_round(data: LabelledData, problem: Problem) -> _Round | None:
    """Where rows are many, a first round on a sample. It fits on a third, as scoring costs less."""
    rows = int(np.clip(_SCREENING_LOGITS // data.classes, *_SCREENING_ROWS))
    if len(data) <= 2 * rows:
        return None
    sample = data.sample(rows)
    groups = sample.columns.groups
    if groups is not None and np.ptp(groups) == 0:
        return None
    third = held_out_rows(sample.labels, groups, folds=3)[0]
    return _Round(CrossValidation(sample, problem, [np.delete(np.arange(rows), third)]))


def _finalists(screening: _Round, chains: list[Chain], has_rows_per_class: bool) -> list[Chain]:
    """The winner of the screening round, the baselines, and what a sample underrates.

    Weights for each class gain most from more rows, if there is a row or more for each class. Each
    such method then sends its best chain.
    """
    screening.run(chains, lambda done: screening.validation.problem.progress(done / 5))
    finalists = {(), screening.winner().chain}
    for name, method in CALIBRATORS.items():
        family = [each for each in screening.complete if each.chain[-1:] == (name,)]
        superseded = (method.superseded_by,) in chains
        underrated = has_rows_per_class and method.fits != "shared" and not method.trains
        if method.baseline:
            finalists.add((name,))
        elif family and underrated and not superseded:
            finalists.add(screening.likeliest(family).chain)
    return [chain for chain in chains if chain in finalists]


def _choose(final: _Round, may_average: bool) -> tuple[Candidate, Fitted]:
    """The winner, or under log loss an average where no one candidate is as good, on all rows."""
    validation, best = final.validation, final.winner()
    fits = ChainFits(validation.data, validation.problem)
    if not may_average or validation.problem.objective != "log_loss" or replaces_head(best.chain):
        return best, best.fitted(fits)
    members = [each for each in final.complete if not replaces_head(each.chain)]
    shifts = [any(CALIBRATORS[name].fits_prior for name in each.chain) for each in members]
    averaging = Averaging(validation, members, shifts)
    if isinstance(single := averaging.stand_in(), _Chained):
        return single, single.fitted(fits)
    weights = averaging.weights()
    refitted = [members[at].fitted(fits) for at in np.flatnonzero(weights)]
    return averaging.nested(), averaging.fitted(weights, refitted)


def _features_hint(final: _Round, best: Candidate, heads: list[Chain]) -> tuple[str, ...]:
    """Where new heads were neither allowed nor ruled out, try them and say what one would gain."""
    validation = final.validation
    data, problem, features = validation.data, validation.problem, validation.data.outputs.features
    if features is None or data.outputs.kind == "features" or "features" in problem.params:
        return ()
    if len(data) * max(data.classes, features.shape[1]) > _CHEAP_HEAD:
        return ()
    head = validation.best([best, *final.run(heads)])
    gain, error = validation.gap(best.losses, head.losses)
    if gain <= Z95 * error:
        return ()
    return (
        f"A new head ({head.name}) would improve {problem.objective} by a further {gain:.3g}, "
        "but could not predict from logits. To allow it, set `params.features`.",
    )


def _leaderboard(final: _Round, best: Candidate, screening: _Round | None) -> list[dict[str, Any]]:
    """One entry a candidate, from its last round: best first, and those dropped early last."""
    ranked = {}
    for each_round in filter(None, (screening, final)):
        validation, raw = each_round.validation, each_round.raw
        for each in [*each_round.tried, *[best] * (each_round is final)]:
            dropped = each_round is not final or not validation.is_complete(each)
            entry = {**validation.summary(each, raw), "chosen": each is best, "dropped": dropped}
            ranked[each.name] = (dropped, validation.gap(each.losses, raw.losses)[0]), entry
    return [entry for _, entry in sorted(ranked.values(), key=lambda pair: pair[0])]


def _deciding_by(penalty: Penalty | None, data: LabelledData, problem: Problem) -> Fitted:
    """The best calibrated probabilities, with decisions of least expected penalty.

    The rule is only as good as the small probabilities, which a temperature alone can make worse.
    So they are chosen by log loss, which every row informs, and not by a few costly mistakes.
    """
    params = {**problem.params, "features": _may_replace_head(data, problem)}
    best = fit(data, replace(problem, objective="log_loss", params=params))
    folds = tuple(Fold(fold.rows, replace(fold.fitted, rule=penalty)) for fold in best.folds)
    return replace(best, rule=penalty, folds=folds)


AUTO = Method(
    name="auto",
    summary="Compares every method that applies on held-out rows; keeps the best, or an average.",
    objective="log_loss",
    fit=fit,
    params={"features": Flag(), "segments": Flag()},
)

MIN_COST = Method(
    name="min-cost",
    summary="Decide by least expected cost, on the best probabilities that `auto` finds.",
    objective="cost",
    fit=lambda data, problem: _deciding_by(problem.spec.costs, data, problem),
    needs=("costs",),
    params=AUTO.params,
)

MIN_LCA = Method(
    name="min-lca",
    summary="Decide by least expected LCA distance, on the best probabilities that `auto` finds.",
    objective="lca",
    fit=lambda data, problem: _deciding_by(problem.spec.hierarchy, data, problem),
    needs=("hierarchy",),
    params=AUTO.params,
)
