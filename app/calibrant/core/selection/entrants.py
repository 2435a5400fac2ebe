"""Which methods and chains `auto` tries, and which of them count as the simpler."""

from collections.abc import Iterable

from calibrant.core.checks import lacking
from calibrant.core.labelled import Labelled
from calibrant.core.problem import Problem
from calibrant.core.selection.chains import Chain
from calibrant.core.selection.race import Candidate

_BY_SIMPLICITY = (
    *("temperature", "ala", "mla", "beta", "spline", "1vs1", "isotonic"),
    *("count-aware", "vector", "matrix", "features", "lca-head", "csada"),
)
_TRAINED_FOR = {"csada": "cost", "lca-head": "lca"}
_NEW_HEADS = ("features", *_TRAINED_FOR)
_STRAIGHT = ("ala", "mla", "count-aware", "vector", "matrix", "features")
"""Methods that a spline may follow."""


def may_replace_head(data: Labelled, problem: Problem) -> bool:
    """A new head needs features to predict from, so it takes consent or a dataset of them alone."""
    return bool(problem.params.get("features", data.outputs.kind == "features"))


def opening_chains(data: Labelled, problem: Problem) -> list[Chain]:
    """The raw model, every method that applies, and count-aware scaling followed by a matrix."""
    from calibrant.core.methods import METHODS  # That package imports this module.

    def applies(name: str) -> bool:
        if name in _NEW_HEADS and not may_replace_head(data, problem):
            return False
        if name in _TRAINED_FOR and problem.objective != _TRAINED_FOR[name]:
            return False
        untrainable = name in _TRAINED_FOR and name not in problem.trainers
        has_features = data.outputs.features is not None
        return not untrainable and not lacking(METHODS[name], problem.facts, has_features)

    chains: list[Chain] = [(), *((name,) for name in _BY_SIMPLICITY if applies(name))]
    return [*chains, ("count-aware", "matrix")] if applies("count-aware") else chains


def slow_starters(chains: list[Chain]) -> list[Chain]:
    """Those of `chains` that a sample of the rows cannot judge: they gain most from the rest."""
    by_class: list[Chain] = [("count-aware",), ("count-aware", "matrix")]
    if by_class[0] not in chains:
        by_class = [("vector",), ("matrix",)]
    return [chain for chain in chains if chain in by_class or chain == ("features",)]


def bent_chains(ranked: list[Chain]) -> list[Chain]:
    """From chains in order of log loss: the best straight one, with a spline after it."""
    straight = [chain for chain in ranked if chain and chain[-1] in _STRAIGHT]
    return [(*chain, "spline") for chain in straight[:1]]


def candidates(chains: Iterable[Chain], problem: Problem) -> list[Candidate]:
    """Each chain deciding by least expected penalty, where the objective is one, and by argmax."""
    penalty = {"cost": problem.facts.costs, "lca": problem.facts.hierarchy}.get(problem.objective)
    rules = [None] if penalty is None else [penalty, None]
    every = (Candidate(chain, rule) for chain in chains for rule in rules)
    return [each for each in every if not each.is_raw]


def complexity(candidate: Candidate) -> tuple[list[int], bool]:
    """Chains compare by their most flexible method. A rule fits nothing, and theory favours it."""
    ranks = sorted(map(_BY_SIMPLICITY.index, candidate.chain), reverse=True)
    return ranks, candidate.rule is None
