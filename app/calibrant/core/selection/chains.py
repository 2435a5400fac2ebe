"""Methods applied one after another, each fitted to the logits that the last one left."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods import CALIBRATORS
from calibrant.core.methods.base import Fitted, Method, Problem
from calibrant.core.methods.scaling.samples import from_prior
from calibrant.errors import InputError

Chain: TypeAlias = tuple[str, ...]
"""The names of methods, in order. The empty chain is the raw model."""

LINKS = (
    "temperature",
    "ala",
    "mla",
    "beta",
    "spline",
    "isotonic",
    "count-aware",
    "vector",
    "matrix",
)
"""The methods that can be chained, simplest first."""

LONGEST = 4


def chain_name(chain: Chain) -> str:
    return "+".join(chain) or "raw"


def chained(methods: Sequence[Method]) -> Method:
    """The method that fits `methods` in turn."""
    chain = tuple(method.name for method in methods)
    if len(chain) > LONGEST or len(set(chain)) < len(chain) or not set(chain) <= set(LINKS):
        raise InputError(
            code="bad_chain",
            cause=f"The methods in {chain_name(chain)[:80]!r} cannot be chained.",
            remedy=f"Join up to {LONGEST} different methods from {', '.join(LINKS)}.",
        )
    return Method(
        name=chain_name(chain),
        summary=f"{', then '.join(chain)}.",
        objective=methods[-1].objective,
        fit=lambda data, problem: ChainFits(data, problem)[chain],
        needs=tuple(need for method in methods for need in method.needs),
    )


class ChainFits:
    """Fits of chains to one set of rows. Chains that start alike share that work."""

    def __init__(self, data: LabelledData, problem: Problem) -> None:
        self._data = data
        self._problem = replace(problem, params={}, progress=lambda done: None)
        self._fits: dict[Chain, Fitted] = {(): Fitted()}

    def __getitem__(self, chain: Chain) -> Fitted:
        if chain not in self._fits:
            self._fits[chain] = self._fit(chain)
        return self._fits[chain]

    def _fit(self, chain: Chain) -> Fitted:
        method, problem = CALIBRATORS[chain[-1]], self._problem
        data, fit = self._data.without_features() if method.name in LINKS else self._data, method.fit
        if len(chain) == 1:
            return fit(data, problem)
        first = self[chain[:-1]]
        steps = (*first.steps, *from_prior(data, problem))
        last = fit(data.through(*steps), problem)
        earlier = {chain[0]: first.params} if len(chain) == 2 else first.params
        return Fitted(
            steps=(*steps, *last.steps),
            params={**earlier, chain[-1]: last.params},
            warnings=first.warnings + last.warnings,
        )
