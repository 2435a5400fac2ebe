"""The finished fit that prediction sets, abstention and the other optional outputs are built on."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

from calibrant.core.adjuster.adjuster import Adjuster, Extra
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.metrics.scores import Scores

if TYPE_CHECKING:  # Loading a version needs this module, and none of the code that fits.
    from calibrant.core.methods.base import Problem
    from calibrant.core.request import FitRequest
    from calibrant.core.selection.folds import HeldOut


@dataclass(frozen=True, slots=True)
class Evidence:
    """A fitted adjuster, its rows, and their out-of-fold results."""

    request: FitRequest
    problem: Problem
    data: LabelledData
    adjuster: Adjuster
    held_out: HeldOut
    scores: Scores
    """The held-out rows' scores."""
    weights: Vector
    """The held-out rows' weights under the problem's prior."""
    warn: Callable[[str], None] = lambda warning: None
    """Adds a warning to the version."""
    out_of_scope: LabelledData | None = None
    """The dataset's rows of no class. No fit has seen them."""


Builder: TypeAlias = Callable[[Evidence], Extra | None]
"""Gives None where the fit lacks what the optional output needs."""


def both_fits(held_out: HeldOut, adjuster: Adjuster) -> tuple[HeldOut, HeldOut]:
    """The held-out rows under the folds' adjusters, then under the final one.

    A threshold must keep its promise under both. The final fit has seen the rows, so it may
    flatter them. The folds give tied rows five slightly different probabilities, so a threshold
    from them alone can leave the whole tied block on the wrong side.
    """
    return held_out, held_out.under(adjuster)
