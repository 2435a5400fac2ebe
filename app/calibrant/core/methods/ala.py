"""Additive logit adjustment (Menon et al., 2021): subtract γ·log n from each class's logit."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Fitted, Flag, Method, Number, Problem
from calibrant.core.methods.longtail.path import Entries
from calibrant.core.methods.longtail.search import fit_families, log_counts
from calibrant.core.methods.temperature import TEMPERATURE


@dataclass(frozen=True, slots=True)
class Additive:
    log_counts: Vector
    center: bool = False
    factors: None = None
    scales_classes: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    def typical(self, temperature: float) -> float:
        return temperature  # Bayes' rule, once the logits are calibrated.

    def step(self, gamma: float) -> Affine:
        return Affine.of(shift=-gamma * self.log_counts)

    def crossing(self, leader: Entries, rarer: Entries) -> Vector:
        return np.subtract(leader.logits, rarer.logits)


def fit(data: LabelledData, problem: Problem) -> Fitted:
    return fit_families([Additive(log_counts(problem))], data, problem)


METHOD = Method(
    name="ala",
    summary="Subtracts γ times the log of each class's training count from its logit.",
    objective="balanced_accuracy",
    fit=fit,
    needs=("counts",),
    # `center` is taken so that one `params` serves all three methods; it cannot change a sum.
    params={"gamma": Number(-1e6, 1e6), "center": Flag(), "temperature": TEMPERATURE},
    tried_on_binary=False,
)
