"""Which methods and chains `auto` tries, and which of them count as the simpler."""

from collections.abc import Iterable

import numpy as np

from calibrant.core.data.dataset import LabelledData
from calibrant.core.data.priors import left_out
from calibrant.core.methods import CALIBRATORS
from calibrant.core.methods.base import Problem, lacking
from calibrant.core.selection.chains import Chain
from calibrant.core.selection.comparison import Candidate

_SHARED = ("temperature", "ala", "mla", "beta", "spline", "1vs1", "isotonic")
_BY_CLASS = ("count-aware", "vector", "matrix", "features", "lca-head", "csada")
_BY_SIMPLICITY = (*_SHARED, *_BY_CLASS)
_NEED_EVERY_CLASS = ("isotonic", "matrix")
"""A class that was left out of the dataset would be buried by one and left adrift by the other."""
_TRAINED = ("csada", "lca-head")
_NEW_HEADS = ("features", *_TRAINED)


def may_replace_head(data: LabelledData, problem: Problem) -> bool:
    """A new head needs features to predict from, so it takes consent or a dataset of them alone."""
    return bool(problem.params.get("features", data.outputs.kind == "features"))


def chains(data: LabelledData, problem: Problem) -> list[Chain]:
    """The raw model, every method that applies, and the chains that can add something."""
    barred = () if may_replace_head(data, problem) else _NEW_HEADS
    allowed = (name for name in _BY_SIMPLICITY if name not in barred)
    names = [name for name in allowed if _applies(name, data, problem)]
    diagonal = "count-aware" if "count-aware" in names else "vector"
    found: list[Chain] = [(), *((name,) for name in names), ("spline", diagonal)]
    if "matrix" in names:
        found.append(("spline", "matrix"))
    if "matrix" not in names or diagonal == "count-aware":
        found.append((diagonal, "matrix"))
    return found


def new_heads(data: LabelledData, problem: Problem) -> list[Chain]:
    return [(name,) for name in _NEW_HEADS if _applies(name, data, problem)]


def slow_starters(entered: list[Chain]) -> list[list[Chain]]:
    """Chains that a sample of the rows undersells, in families of which one member will do."""
    diagonal = "count-aware" if ("count-aware",) in entered else "vector"
    families = (
        [c for c in entered if c[-1:] == (last,)] for last in (diagonal, "matrix", "features")
    )
    return [family for family in families if family]


def candidates(entered: Iterable[Chain], problem: Problem) -> list[Candidate]:
    """Each chain deciding by least expected penalty, where the objective is one, and by argmax."""
    penalty = problem.spec.penalty(problem.objective)
    rules = [None] if penalty is None else [penalty, None]
    every = (Candidate(chain, rule) for chain in entered for rule in rules)
    return [each for each in every if not each.is_raw]


def simplest_first(among: Iterable[Candidate]) -> list[Candidate]:
    """Chains compare by their most flexible method. A rule fits nothing, and theory favours it."""

    def complexity(each: Candidate) -> tuple[list[int], bool]:
        return sorted(map(_BY_SIMPLICITY.index, each.chain), reverse=True), each.rule is None

    return sorted(among, key=complexity)


def by_class(chain: Chain) -> bool:
    """Whether it fits weights for each class."""
    return any(name in _BY_CLASS for name in chain)


def _applies(name: str, data: LabelledData, problem: Problem) -> bool:
    method, counts = CALIBRATORS[name], problem.spec.counts
    if name in _TRAINED and (problem.objective != method.objective or name not in problem.trainers):
        return False
    if name in _NEED_EVERY_CLASS and left_out(data.class_sizes).any():
        return False
    if "counts" in method.needs and counts is not None and np.ptp(counts) == 0:
        return False
    return not lacking(method, problem.spec, data.outputs.features is not None)
