"""Methods applied one after another, each fitted to the logits that the last one left."""

from dataclasses import replace
from typing import TypeAlias

from calibrant.core.labelled import Labelled
from calibrant.core.problem import Fitted, Problem
from calibrant.core.scaling.views import from_mix

Chain: TypeAlias = tuple[str, ...]
"""The names of methods, in order. The empty chain is the raw model."""


def chain_name(chain: Chain) -> str:
    return "+".join(chain) or "raw"


class ChainFits:
    """Fits of chains to one set of rows. Chains that start alike share that work."""

    def __init__(self, data: Labelled, problem: Problem) -> None:
        self._data = data
        self._problem = replace(problem, params={}, progress=lambda done: None)
        self._fits: dict[Chain, Fitted] = {(): Fitted()}

    def __getitem__(self, chain: Chain) -> Fitted:
        if chain not in self._fits:
            self._fits[chain] = self._fit(chain)
        return self._fits[chain]

    def _fit(self, chain: Chain) -> Fitted:
        from calibrant.core.methods import METHODS  # Methods import this module.

        data, problem, fit = self._data, self._problem, METHODS[chain[-1]].fit
        if len(chain) == 1:
            return fit(data, problem)
        first = self[chain[:-1]]
        if first.head is not None:
            data = replace(data, intake=replace(data.intake, head=first.head, retrained=True))
        steps = (*first.steps, *from_mix(data, problem))
        last = fit(data.through(*steps), problem)
        earlier = {chain[0]: first.params} if len(chain) == 2 else first.params
        return replace(
            first,
            steps=(*steps, *last.steps),
            params={**earlier, chain[-1]: last.params},
            warnings=first.warnings + last.warnings,
        )
