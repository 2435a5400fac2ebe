"""Multiplicative logit adjustment (Hasegawa and Sato, 2024): multiply each logit by n^-γ."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.core.adjuster.steps import Affine
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.base import Fitted, Flag, Method, Number, Problem
from calibrant.core.methods.longtail.path import Entries, log_factors
from calibrant.core.methods.longtail.search import centrings, fit_families, log_counts
from calibrant.core.methods.temperature import TEMPERATURE


@dataclass(frozen=True, slots=True)
class Multiplicative:
    log_counts: Vector
    center: bool
    factors: None = None
    scales_classes: bool = True

    @property
    def settings(self) -> dict[str, Any]:
        return {"center": self.center}

    def typical(self, temperature: float) -> float:
        return 0.15

    def step(self, gamma: float) -> Affine:
        scale = np.exp(log_factors(-gamma * self.log_counts))
        return Affine.of(scale, anchor="mean" if self.center else "none")

    def crossing(self, leader: Entries, rarer: Entries) -> Vector:
        return np.where(rarer.logits > 0, np.log(leader.logits / rarer.logits), np.inf)


def fit(data: LabelledData, problem: Problem) -> Fitted:
    logs = log_counts(problem)
    families = [Multiplicative(logs, center) for center in centrings(data, problem)]
    return fit_families(families, data, problem)


METHOD = Method(
    name="mla",
    summary="Multiplies each class's logit by its training count to the power -γ.",
    objective="balanced_accuracy",
    fit=fit,
    needs=("counts",),
    params={"gamma": Number(-100, 100), "center": Flag(), "temperature": TEMPERATURE},
    tried_on_binary=False,
)
