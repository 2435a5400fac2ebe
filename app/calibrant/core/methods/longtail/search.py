"""The search for the γ that is best for the objective."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.inputs import masked
from calibrant.core.adjuster.steps import Affine, anchored
from calibrant.core.arrays import Array, Vector, host, logsumexp, pick, row_max
from calibrant.core.data.dataset import Batch, LabelledData
from calibrant.core.data.priors import left_out
from calibrant.core.methods.base import Fitted, Problem
from calibrant.core.methods.longtail.path import Family, Path, Shortlist
from calibrant.core.methods.temperature import fit_temperature, temperature_for
from calibrant.core.metrics.scores import WORST_LOG_LOSS, as_metric

_POINTS = 201
_CLEAR_GAIN = 2.0
"""Standard errors by which a negative γ, which favours the common classes, must beat 0."""
_USUAL_LOG_RATIO = 4.0
"""The log ratio of two classes' scales, past which each further nat takes a nat of evidence."""


@dataclass(frozen=True, slots=True)
class Search:
    """A family's chosen γ, the loss to expect there, and the loss against γ."""

    gamma: float
    loss: float
    gammas: Vector
    losses: Vector


@dataclass(frozen=True, slots=True)
class _Curve:
    gammas: Vector
    losses: Vector
    errors: Vector
    """The standard error of each loss's paired difference from the least."""

    @property
    def evidence(self) -> Vector:
        """How many standard errors each γ is behind the best."""
        behind: Vector = (self.losses - self.losses.min()) / (self.errors + 1e-12)
        return behind


class DecisionSearch:
    """Searches families that share rows, and shortlists where they can."""

    def __init__(self, data: LabelledData, problem: Problem) -> None:
        self._data = data
        self._weights = data.shares(problem.prior)
        counts = data.weights
        self._counts = np.ones(len(data)) if counts is None else counts
        self._penalty = problem.spec.penalty(problem.objective)
        self._amounts = data.columns.amounts
        self._shortlists: dict[int, Shortlist] = {}

    def __call__(self, family: Family) -> Search:
        """The mean of the γs that the rows cannot tell from the best, weighted by how nearly.

        The best point of a step function is mostly noise; this mean varies far less.
        """
        curve = self._curve(family, 1)
        gammas, losses = curve.gammas, curve.losses
        if curve.losses.argmin() == 0:
            mirror = self._curve(family, -1)
            gammas = np.concatenate([mirror.gammas[:0:-1], gammas])
            losses = np.concatenate([mirror.losses[:0:-1], losses])
            if mirror.evidence[0] < _CLEAR_GAIN:
                return Search(0.0, float(curve.losses[0]), gammas, losses)
            curve = mirror
        surprisal = curve.evidence**2 / 2
        if family.scales_classes:
            surprisal += np.maximum(
                abs(curve.gammas) * np.ptp(family.log_counts) - _USUAL_LOG_RATIO, 0
            )
        posterior = np.exp(surprisal.min() - surprisal)
        posterior /= posterior.sum()
        return Search(
            float(posterior @ curve.gammas), float(posterior @ curve.losses), gammas, losses
        )

    def _curve(self, family: Family, sign: int) -> _Curve:
        """The loss from γ = 0 to well past the best γ of that sign, wherever that lies."""
        path = self._path(family, sign)
        first = self._losses(np.arange(len(self._data)), path.first)
        before, after = self._losses(path.rows, path.before), self._losses(path.rows, path.after)

        span, unseen = 1.0, 0.0
        if len(moves := np.flatnonzero((before != after) & (path.gammas > 0))):
            lowest = int(np.cumsum((after - before)[moves]).argmin())
            passed = self._counts[path.rows[moves]].cumsum()
            quartile = int(np.searchsorted(passed, passed[-1] / 4, side="right"))
            span = 2 * float(path.gammas[moves[max(lowest, quartile)]])
            # A class with a row or two seldom shows what γ does to it, so allow for one more move.
            changed, unit_weights = path.rows[moves], self._weights / self._counts
            changes = abs(after - before)[moves] / unit_weights[changed]
            change = changes.sum() / self._counts[changed].sum()
            unseen = float(change * (unit_weights.max() - 1 / self._counts.sum()))
        gammas = np.linspace(0, span, _POINTS)
        passed = np.searchsorted(path.gammas, gammas, side="right")
        losses = first.sum() + np.append(0, np.cumsum(after - before))[passed]

        reached = slice(passed[losses.argmin()])
        best = first + np.bincount(path.rows[reached], (after - before)[reached], len(first))
        moved = (after - best[path.rows]) ** 2 - (before - best[path.rows]) ** 2
        moved = moved / self._counts[path.rows]  # A row of weight w varies as w rows do.
        at_zero = ((first - best) ** 2 / self._counts).sum()
        squares = at_zero + np.append(0, np.cumsum(moved))[passed]
        return _Curve(sign * gammas, losses, np.sqrt(np.maximum(squares, 0) + unseen**2))

    def _path(self, family: Family, sign: int) -> Path:
        log_counts = sign * family.log_counts
        if family.factors is not None:
            return Path.of(Shortlist.of(self._data, log_counts, family), log_counts, family)
        if sign not in self._shortlists:
            self._shortlists[sign] = Shortlist.of(self._data, log_counts, family)
        return Path.of(self._shortlists[sign], log_counts, family)

    def _losses(self, rows: Vector, decided: Vector) -> Vector:
        labels = self._data.labels[rows]
        if self._penalty is None:
            losses = labels != decided
        else:
            amounts = None if self._amounts is None else self._amounts[rows]
            losses = self._penalty.at(amounts).between(labels, decided)
        return np.asarray(losses * self._weights[rows])


_SAMPLE_SIZE = 1 << 21
_FEWEST_ROWS = 250
_MOST_WIDENINGS = 8
_REFINEMENTS = 3


class LikelihoodSearch:
    """Log loss is smooth in γ, so a sample of the rows and a few points find its least."""

    def __init__(self, data: LabelledData, problem: Problem) -> None:
        self._data = data.sample(max(_SAMPLE_SIZE // data.classes, _FEWEST_ROWS))
        self._weights = self._data.shares(problem.prior)
        self._temperature = fit_temperature(self._data, self._weights)

    def __call__(self, family: Family) -> Search:
        step = family.typical(self._temperature)
        tried = {gamma: self._loss(family, gamma) for gamma in (0.0, step, 2 * step)}
        for _ in range(_MOST_WIDENINGS):
            best = min(tried, key=tried.__getitem__)
            if min(tried) < best < max(tried):
                break
            further = 2 * best or -step
            if further in tried:
                break
            tried[further] = self._loss(family, further)
        for _ in range(_REFINEMENTS):
            gammas, losses = np.array(sorted(tried.items())).T
            if 0 < (at := int(losses.argmin())) < len(gammas) - 1:
                bend, slope, _ = np.polyfit(gammas[at - 1 : at + 2], losses[at - 1 : at + 2], 2)
                if bend > 0 and abs((lowest := -slope / (2 * bend)) - gammas[at]) > step / 100:
                    tried[lowest] = self._loss(family, lowest)
        best = min(tried, key=tried.__getitem__)
        return Search(float(best), tried[best], *np.array(sorted(tried.items())).T)

    def _loss(self, family: Family, gamma: float) -> float:
        adjusted = self._data.through(family.step(gamma))
        temperature = fit_temperature(adjusted, self._weights, self._temperature)
        losses = map(_log_losses, adjusted.through(Affine.of(1 / temperature)).batches())
        return float(self._weights @ np.concatenate(list(losses)).clip(0, WORST_LOG_LOSS))


def _log_losses(batch: Batch) -> Vector:
    logits = masked(batch.logits, batch.mask)
    return host(logsumexp(logits)[:, 0] - pick(logits, batch.labels))


EVEN_COUNTS = "Every class has the same training count, so γ changes nothing."

_SEARCH_ROWS = 250_000
_SMALL_SAMPLE = 1 << 18


def log_counts(problem: Problem) -> Vector:
    assert problem.spec.counts is not None
    return np.log(problem.spec.counts.astype(np.float64))


def centrings(data: LabelledData, problem: Problem) -> tuple[bool, ...]:
    """Which of uncentred and centred logits to try.

    Scaling a negative logit works backwards, so logits whose best is not nearly always positive,
    such as log probabilities, are only tried centred.
    """
    if "center" in problem.params:
        return (problem.params["center"],)
    positive = host(row_max(_sample_logits(data))) > 0
    return (False, True) if positive.mean() >= 0.99 else (True,)


def best_of(families: Sequence[Family], data: LabelledData, problem: Problem) -> Fitted:
    """The step of the family of least loss, at the searched or pinned γ."""
    searcher = LikelihoodSearch if problem.objective == "log_loss" else DecisionSearch
    search = searcher(data.sample(_SEARCH_ROWS), problem)
    found = [search(family) for family in families]
    pinned = problem.params.get("gamma")
    losses = [f.loss if pinned is None else np.interp(pinned, f.gammas, f.losses) for f in found]
    at = int(np.argmin(losses))
    family, best = families[at], found[at]
    even = np.ptp(family.log_counts) == 0
    gamma = float(pinned if pinned is not None else 0 if even else best.gamma)
    curve = {
        "objective": problem.objective,
        "gamma": best.gammas.tolist(),
        "value": np.asarray(as_metric(problem.objective, best.losses)).tolist(),
    }
    return Fitted(
        steps=(family.step(gamma),),
        params={"gamma": gamma, **family.settings},
        details={"curve": curve},
        warnings=(EVEN_COUNTS,) if even else (),
    )


def fit_families(families: Sequence[Family], data: LabelledData, problem: Problem) -> Fitted:
    # Rows that lack a class would reward never predicting it. They still inform the others.
    sizes = data.class_totals
    data = data.without_features().without(
        left_out(sizes, problem.spec.counts) if problem.prior is None else sizes == 0
    )
    chosen = best_of(families, data, problem)
    problem.progress(0.6)
    weights = data.shares(problem.prior)
    temperature = temperature_for(data.through(*chosen.steps), problem, weights)
    logit_norm = float(host(row_max(anchored(_sample_logits(data), "mean"))).mean())
    return Fitted(
        steps=(*chosen.steps, Affine.of(1 / temperature)),
        params={**chosen.params, "temperature": temperature},
        details={**chosen.details, "logit_norm": logit_norm},
        warnings=chosen.warnings,
    )


def _sample_logits(data: LabelledData) -> Array:
    return data.sample(max(_SMALL_SAMPLE // data.classes, 100)).whole().logits
