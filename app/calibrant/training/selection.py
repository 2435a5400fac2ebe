"""Choosing among retrained heads on held-out rows, and saying honestly whether the choice helps."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.inputs import Head
from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import observed_prior, row_weights
from calibrant.core.methods.base import Fitted, Fold, Problem
from calibrant.core.methods.temperature import fit_temperature
from calibrant.core.metrics.intervals import mean_interval
from calibrant.core.metrics.scores import Scores, as_metric
from calibrant.core.selection.folds import held_out_rows

Params = Mapping[str, Any]
Run = Callable[[Params], Iterator[tuple[Params, Head]]]
"""Trains under one setting, and gives the same series of candidates every time."""


@dataclass(frozen=True, slots=True)
class Recipe:
    """How a method trains. `control` is the setting that is plain cross-entropy."""

    name: str
    prepare: Callable[[LabelledData, Vector | None], Run]
    settings: Sequence[Params]
    control: Params


@dataclass(frozen=True, slots=True)
class _Candidate:
    setting: Params
    position: int
    params: Params


def retrain(recipe: Recipe, data: LabelledData, problem: Problem) -> Fitted:
    """Cross-validate every candidate, and train the best on all the rows, or on `problem.train`.

    Each fold is scored under the candidate that the other folds prefer, so that the evidence for
    the choice is not flattered by the choosing.
    """
    folds = held_out_rows(data.labels)
    parts = [data.take(rows) for rows in folds]
    fold_of = np.repeat(np.arange(len(folds)), [len(rows) for rows in folds])
    weights = row_weights(data.labels[np.concatenate(folds)], problem.prior)
    if problem.train is None:
        rests = (data.take(np.delete(np.arange(len(data)), rows)) for rows in folds)
        final = recipe.prepare(data, problem.prior)
        runs = [recipe.prepare(rest if len(rest) else data, problem.prior) for rest in rests]
    else:
        mix = (
            observed_prior(data.class_sizes, problem.spec.counts)
            if problem.prior is None
            else problem.prior
        )
        final = recipe.prepare(problem.train, mix)
        runs = [final] * len(folds)

    candidates, losses = _try_all(recipe, runs, parts, problem)
    is_control = np.array([candidate.setting is recipe.control for candidate in candidates])

    def best(among: Vector, rows: Vector) -> int:
        return int(np.where(among, losses @ (weights * rows), np.inf).argmin())

    def cross_chosen(among: Vector) -> tuple[list[int], Vector]:
        picks = [best(among, (fold_of != n) | (len(folds) == 1)) for n in range(len(folds))]
        return picks, losses[np.array(picks)[fold_of], np.arange(len(fold_of))]

    picks, own = cross_chosen(~is_control)
    heads = [_head(run, candidates[pick]) for run, pick in zip(runs, picks, strict=True)]
    logs = np.log([_temperature(*pair, problem) for pair in zip(heads, parts, strict=True)])
    others = (logs.sum() - logs) / (len(logs) - 1) if len(logs) > 1 else logs
    winner = candidates[best(~is_control, np.ones(len(weights), bool))]

    raw = _losses(Adjuster(problem.spec.classes, data.intake), parts, problem)
    plain = cross_chosen(is_control)[1]
    figures = {"raw": raw, "plain_head": plain, recipe.name: own}
    helps, warnings = _verdict(recipe.name, own, raw, plain, weights, problem)
    return replace(
        _fitted(_head(final, winner), winner, logs.mean()),
        details={
            "held_out": {n: as_metric(problem.objective, weights @ x) for n, x in figures.items()},
            "candidates": [
                {"params": candidate.params, "held_out": as_metric(problem.objective, loss)}
                for candidate, loss in zip(candidates, (losses @ weights).tolist(), strict=True)
            ],
        },
        warnings=warnings,
        folds=tuple(
            Fold(rows, _fitted(head, candidates[pick], log))
            for rows, head, pick, log in zip(folds, heads, picks, others, strict=True)
        ),
        promotable=helps,
    )


def _try_all(
    recipe: Recipe, runs: Sequence[Run], parts: Sequence[LabelledData], problem: Problem
) -> tuple[list[_Candidate], Vector]:
    """Every candidate, and its loss on each held-out row."""
    candidates: list[_Candidate] = []
    losses: list[Vector] = []
    settings = [recipe.control, *recipe.settings]
    for done, setting in enumerate(settings):
        problem.progress(done / (len(settings) + 1))
        found: dict[int, list[Vector]] = {}
        for run in dict.fromkeys(runs):
            own = [part for part, its in zip(parts, runs, strict=True) if its is run]
            for position, (params, head) in enumerate(run(setting)):
                if position not in found:
                    candidates.append(_Candidate(setting, position, params))
                adjuster = Fitted(head=head).adjuster(problem.spec, own[0].intake)
                found.setdefault(position, []).append(_losses(adjuster, own, problem))
        losses += map(np.concatenate, found.values())
    return candidates, np.array(losses)


def _losses(adjuster: Adjuster, parts: Sequence[LabelledData], problem: Problem) -> Vector:
    return Scores.of([(adjuster, part) for part in parts]).losses(problem.objective, problem.spec)


def _head(run: Run, candidate: _Candidate) -> Head:
    """Trained again, since keeping every candidate's weights could fill the memory."""
    return next(islice(run(candidate.setting), candidate.position, None))[1]


def _temperature(head: Head, part: LabelledData, problem: Problem) -> float:
    through = replace(part, intake=replace(part.intake, head=head, retrained=True))
    return fit_temperature(through, row_weights(part.labels, problem.prior))


def _fitted(head: Head, candidate: _Candidate, log_temperature: float) -> Fitted:
    temperature = float(np.exp(log_temperature))
    params = {**candidate.params, "temperature": temperature}
    return Fitted((Affine.of(1 / temperature),), params, head=head)


def _verdict(
    name: str, own: Vector, raw: Vector, plain: Vector, weights: Vector, problem: Problem
) -> tuple[bool, tuple[str, ...]]:
    def figure(losses: Vector) -> str:
        return f"{as_metric(problem.objective, weights @ losses):.4g}"

    found = f"on held-out rows its {problem.objective} is {figure(own)}"
    if not mean_interval(own - raw, weights).high < 0:
        how = "did not help" if weights @ (own - raw) >= 0 else "did not help beyond chance"
        advice = "This version will not be promoted automatically. Try `auto` with this objective."
        return False, (f"{name} {how}: {found}, and the raw model's is {figure(raw)}. {advice}",)
    if not mean_interval(own - plain, weights).high < 0:
        same = f"{found}, and a head retrained with plain cross-entropy gives {figure(plain)}"
        return True, (f"The gain may come from retraining alone, not from {name}: {same}.",)
    return True, ()
