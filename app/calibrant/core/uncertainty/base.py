"""What an extra is built from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from calibrant.core.adjuster.adjuster import Adjuster, Extra
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Problem
from calibrant.core.metrics.scores import Scores
from calibrant.core.request import FitRequest
from calibrant.core.selection.folds import HeldOut


@dataclass(frozen=True, slots=True)
class Evidence:
    """A finished fit. Thresholds come from `held_out`, never from `adjuster` on `data`."""

    request: FitRequest
    problem: Problem
    data: LabelledData
    adjuster: Adjuster
    held_out: HeldOut
    scores: Scores
    """The held-out rows' scores."""
    weights: Vector
    """The held-out rows' weights under the problem's mix."""
    warn: Callable[[str], None] = lambda warning: None
    """Adds a warning to the version."""
    out_of_scope: LabelledData | None = None
    """The dataset's rows of no class. No fit has seen them."""


Builder: TypeAlias = Callable[[Evidence], Extra | None]
"""Gives None where the fit lacks what the extra needs."""
