"""Whether a new version may replace the live one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.data.priors import row_weights
from calibrant.core.fit import Outcome
from calibrant.core.metrics.scores import Scores, as_figure, decision_losses
from calibrant.core.version import HeldOutRows as HeldOutRows
from calibrant.errors import InputError

_ROUNDING = 1e-6


@dataclass(frozen=True, slots=True)
class PromotionConditions:
    """What a caller adds to the guard's own conditions."""

    refusal: str | None = None
    """A sentence that says why the version must not be promoted, whatever its metrics."""
    priors: Sequence[Sequence[float]] = ()
    """Further class priors. The version must pass the guard with the rows weighted to each."""


@dataclass(frozen=True, slots=True)
class Verdict:
    promoted: bool
    reason: str


def held_out_rows_of(adjuster: Adjuster, scores: Scores) -> HeldOutRows:
    actions = adjuster.decisions[len(adjuster.classes) :]
    return HeldOutRows(scores.decided.astype(np.int32), scores.log_loss.astype(np.float32), actions)


def judge(outcome: Outcome, live: Adjuster | HeldOutRows) -> Verdict:
    """Compare the two on the new version's objective and held-out rows.

    A live version that was fitted on those very rows is given by its own out-of-fold results.
    """
    if not outcome.promotable:
        return Verdict(False, "Not promoted: see the version's warnings.")
    if isinstance(live, Adjuster):
        try:
            live = held_out_rows_of(live, outcome.held_out.under(live).scores())
        except InputError as error:
            return _incomparable(error.cause)

    problem, objective, spec = outcome.problem, outcome.problem.objective, outcome.problem.spec
    if objective == "cost" and spec.costs and live.actions not in ((), spec.costs.actions):
        return _incomparable("It decides on actions that the costs no longer price.")
    rows = min(len(live.decided), len(outcome.scores.labels))
    labels = outcome.scores.labels[:rows]
    theirs = live.log_loss[:rows]
    if objective != "log_loss":
        theirs = decision_losses(labels, live.decided[:rows], objective, spec)
    weights = row_weights(labels, problem.prior)
    new, old = weights @ outcome.scores.losses(objective, spec)[:rows], weights @ theirs

    promoted = bool(new <= old + _ROUNDING * abs(old))
    return Verdict(
        promoted,
        f"{'Promoted' if promoted else 'Not promoted'}: on held-out rows its "
        f"{objective.replace('_', ' ')} is {as_figure(objective, new):.4g}, against "
        f"{as_figure(objective, old):.4g} for the live version.",
    )


def _incomparable(why: str) -> Verdict:
    return Verdict(False, f"Not promoted: the live version cannot be scored on this dataset. {why}")
