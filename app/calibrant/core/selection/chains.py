"""Chains of methods, each fitted to the logits that the last one left, and which `auto` tries."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import left_out
from calibrant.core.methods import CALIBRATORS
from calibrant.core.methods.base import Fitted, Method, Problem, lacking
from calibrant.core.methods.scaling.samples import from_prior
from calibrant.errors import InputError

Chain: TypeAlias = tuple[str, ...]
"""The names of methods, in order. The empty chain is the raw model."""

LONGEST = 4


def chain_name(chain: Chain) -> str:
    return "+".join(chain) or "raw"


def chained(methods: Sequence[Method]) -> Method:
    """The method that fits `methods` in turn."""
    chain = tuple(method.name for method in methods)
    links = [name for name, each in CALIBRATORS.items() if each.chainable and each.fits != "head"]
    if len(chain) > LONGEST or len(set(chain)) < len(chain) or not set(chain) <= set(links):
        raise InputError(
            code="bad_chain",
            cause=f"The methods in {chain_name(chain)[:80]!r} cannot be chained.",
            remedy=f"Join up to {LONGEST} different methods from {', '.join(links)}.",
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
        method, data, problem = CALIBRATORS[chain[-1]], self._data, self._problem
        if len(chain) == 1:
            return method.fit(data, problem)
        first = self[chain[:-1]]
        steps = (*first.steps, *from_prior(data, problem))
        last = method.fit(data.through(*steps), problem)
        earlier = {chain[0]: first.params} if len(chain) == 2 else first.params
        return Fitted(
            steps=(*steps, *last.steps),
            params={**earlier, chain[-1]: last.params},
            warnings=first.warnings + last.warnings,
        )


def chains_to_try(data: LabelledData, problem: Problem) -> list[Chain]:
    """The raw model, every method that applies, and the chains that those methods declare."""
    methods = {name: each for name, each in CALIBRATORS.items() if _applies(each, data, problem)}
    found: list[Chain] = [(), *((name,) for name in methods)]
    if data.classes > 2:  # On a single score, a second method finds nothing that averaging misses.
        preferred = [name for name, each in methods.items() if each.superseded_by not in methods]
        found += [(a, b) for b in preferred for a in methods[b].after if a in preferred]
    if left_out(data.class_totals, problem.spec.counts).any():
        # After weights for each class, which treat such a class soundly, little is left to distort.
        found = [
            c for c in found if not c or not methods[c[-1]].needs_every_class or by_class(c[:-1])
        ]
    return found


def _applies(method: Method, data: LabelledData, problem: Problem) -> bool:
    counts = problem.spec.counts
    if method.trains and (
        problem.objective != method.objective or method.name not in problem.trainers
    ):
        return False
    if data.classes == 2 and not method.tried_on_binary:
        return False
    if "counts" in method.needs and counts is not None and np.ptp(counts) == 0:
        return False
    return not lacking(method, problem.spec, data.outputs.features is not None)


def complexity(chain: Chain) -> list[int]:
    """A key that sorts chains by their most flexible method, simplest first."""
    return sorted(map(list(CALIBRATORS).index, chain), reverse=True)


def by_class(chain: Chain) -> bool:
    """Whether it fits weights for each class."""
    return any(CALIBRATORS[name].fits != "shared" for name in chain)


def replaces_head(chain: Chain) -> bool:
    return any(CALIBRATORS[name].fits == "head" for name in chain)
