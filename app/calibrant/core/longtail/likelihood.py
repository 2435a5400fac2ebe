"""The choice of γ for log loss, with the temperature fitted afresh at each γ."""

import numpy as np

from calibrant.core.arrays import Vector, host, logsumexp, pick
from calibrant.core.labelled import Batch, Labelled
from calibrant.core.longtail.decisions import Search
from calibrant.core.longtail.family import Family
from calibrant.core.mix import row_weights
from calibrant.core.parts.affine import Affine
from calibrant.core.parts.intake import masked
from calibrant.core.problem import Problem
from calibrant.core.scoring import WORST_LOG_LOSS
from calibrant.core.temperature import fit_temperature

_SAMPLE_SIZE = 1 << 21
_FEWEST_ROWS = 500
_MOST_WIDENINGS = 8
_REFINEMENTS = 3


class LikelihoodSearch:
    """Log loss is smooth in γ, so a sample of the rows and a few points find its least."""

    def __init__(self, data: Labelled, problem: Problem) -> None:
        self._data = data.sample(max(_SAMPLE_SIZE // data.classes, _FEWEST_ROWS))
        self._weights = row_weights(self._data.labels, problem.mix)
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
        return float(self._weights @ np.concat(list(losses)).clip(0, WORST_LOG_LOSS))


def _log_losses(batch: Batch) -> Vector:
    logits = masked(batch.logits, batch.mask)
    return host(logsumexp(logits)[:, 0] - pick(logits, batch.labels))
