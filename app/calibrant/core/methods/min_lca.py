"""Decide by least expected distance in the hierarchy."""

from calibrant.core.methods import auto
from calibrant.core.methods.min_cost import deciding_by
from calibrant.core.problem import Method

METHOD = Method(
    name="min-lca",
    summary="Decide by least expected LCA distance, on the best probabilities that `auto` finds.",
    objective="lca",
    fit=lambda data, problem: deciding_by(problem.facts.hierarchy, data, problem),
    needs=("hierarchy",),
    params=auto.METHOD.params,
)
