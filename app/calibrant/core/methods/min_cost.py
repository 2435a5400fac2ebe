"""Decide by least expected cost."""

from dataclasses import replace

from calibrant.core.labelled import Labelled
from calibrant.core.methods import auto
from calibrant.core.parts.base import Penalty
from calibrant.core.problem import Fitted, Fold, Method, Problem


def deciding_by(penalty: Penalty | None, data: Labelled, problem: Problem) -> Fitted:
    """The best calibrated probabilities, with decisions of least expected penalty.

    The rule is only as good as the small probabilities, which a temperature alone can make worse.
    So they are chosen by log loss, which every row informs, and not by a few costly mistakes.
    """
    best = auto.best_probabilities(data, problem)
    folds = tuple(Fold(fold.rows, replace(fold.fitted, rule=penalty)) for fold in best.folds)
    return replace(best, rule=penalty, folds=folds)


METHOD = Method(
    name="min-cost",
    summary="Decide by least expected cost, on the best probabilities that `auto` finds.",
    objective="cost",
    fit=lambda data, problem: deciding_by(problem.facts.costs, data, problem),
    needs=("costs",),
    params=auto.METHOD.params,
)
