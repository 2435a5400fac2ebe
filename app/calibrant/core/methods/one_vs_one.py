"""1vs1 (Hasegawa and Sato, 2024): the pairwise boundaries that MLA approximates."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.core.adjuster.one_vs_one import OneVsOne, mla_power, simplex_angle
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData, class_means
from calibrant.core.methods import mla
from calibrant.core.methods.base import DatasetName, Fitted, Flag, Method, Problem
from calibrant.core.methods.longtail.path import Entries, log_factors
from calibrant.core.methods.longtail.search import centrings, fit_families, log_counts

_NORM_ROWS = 200_000


@dataclass(frozen=True, slots=True)
class Pairwise:
    log_counts: Vector
    center: bool
    log_norms: Vector | None
    scales_classes: bool = True

    @property
    def factors(self) -> Vector | None:
        if self.log_norms is None:
            return None
        return np.exp(-mla_power(len(self.log_norms)) * self.log_norms)

    @property
    def settings(self) -> dict[str, Any]:
        return {"center": self.center, "norms": self.log_norms is not None}

    def typical(self, temperature: float) -> float:
        return 0.2

    def step(self, gamma: float) -> OneVsOne:
        norms = 0 if self.log_norms is None else self.log_norms
        return OneVsOne(log_factors(gamma * self.log_counts + norms), self.center)

    def crossing(self, leader: Entries, rarer: Entries) -> Vector:
        """Solve z_c·cos θ = z_d·cos(ρ − θ) for θ, the leader's share of the angle between them."""
        rho, ours, theirs = simplex_angle(len(self.log_counts)), leader.logits, rarer.logits
        theta = np.arctan2(ours - theirs * math.cos(rho), theirs * math.sin(rho))
        logit = np.where((theta > 0) & (theta < rho), np.log(theta / (rho - theta)), np.inf)
        if self.log_norms is not None:
            logit -= self.log_norms[leader.classes] - self.log_norms[rarer.classes]
        return logit


def log_feature_norms(data: LabelledData) -> Vector:
    """The log norm of each class's mean feature, less their mean; 0 for a class without rows."""
    norms = np.linalg.norm(class_means(data.sample(_NORM_ROWS), "features"), axis=1)
    logs, seen = np.zeros(data.classes), norms > 0
    if seen.any():
        logs[seen] = log_factors(np.log(norms[seen]))
    return logs


def fit(data: LabelledData, problem: Problem) -> Fitted:
    """Norms are used when asked for or given a training set, and tried when γ is searched."""
    source, params = problem.train or data, problem.params
    choices = [False]
    if "norms" in params or problem.train is not None:
        choices = [params.get("norms", True)]
    elif data.outputs.features is not None and "gamma" not in params:
        choices = [False, True]
    norms = [log_feature_norms(source) if use else None for use in choices]
    logs, centers = log_counts(problem), centrings(data, problem)
    return fit_families([Pairwise(logs, c, n) for n in norms for c in centers], data, problem)


METHOD = Method(
    name="1vs1",
    summary="Sets a boundary for every pair of classes from their counts, and takes a vote.",
    objective="balanced_accuracy",
    fit=fit,
    needs=("counts", "multiclass"),
    params={**mla.METHOD.params, "norms": Flag(), "train": DatasetName()},
    chainable=False,
)
