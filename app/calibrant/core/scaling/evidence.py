"""Per-class weights whose penalties are chosen by the evidence (MacKay, 1992).

The penalties move while the weights are fitted, so choosing them takes no extra fits and no rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.scaling.likelihood import Curvature, Likelihood
from calibrant.core.scaling.posterior import Posterior

_TUNED_STEPS = 8
_TRIALS_A_STEP = 4
_DOUBT = 1.7
"""The standard deviation of the log of a penalty, before the rows are seen."""


@dataclass(frozen=True, slots=True)
class Group:
    """Weights that share a penalty: the summed loss gains `penalty / 2` times their squares."""

    name: str
    usual: float
    """The size expected of one weight, which matters only when rows are few."""
    tuned: bool = True


class ClassWeights:
    """A `Landscape`. `groups` has one entry a row of own weights, then one a trend coefficient."""

    def __init__(
        self,
        likelihood: Likelihood,
        start: Vector,
        traits: Vector,
        groups: Sequence[Group],
        pinned: Mapping[str, float],
    ) -> None:
        self._likelihood, self._start, self._traits = likelihood, start, traits
        self._groups = list(dict.fromkeys(groups))
        self._members = np.array([self._groups.index(group) for group in groups])
        self._repeats = np.where(np.arange(len(groups)) < len(start), start.shape[1], 1)
        self._usual = np.log([pinned.get(each.name, each.usual**-2) for each in self._groups])
        self._tuned = np.array([each.tuned and each.name not in pinned for each in self._groups])
        self._steps = 0
        self._curvature: Curvature | None = None
        self._set_penalties(self._usual)

    @property
    def penalties(self) -> dict[str, float]:
        chosen = zip(self._groups, np.exp(self._log_penalties).tolist(), strict=True)
        return {group.name: penalty for group, penalty in chosen}

    def weights(self, point: Vector) -> Vector:
        weights: Vector = self._start + point[: self._start.size].reshape(self._start.shape)
        weights[:2] += point[self._start.size :].reshape(2, -1) @ self._traits
        return weights

    def measure(self, point: Vector) -> tuple[float, Vector]:
        curved = self._steps < _TUNED_STEPS
        loss, gradient, self._curvature = self._likelihood.measure(self.weights(point), curved)
        return loss, np.concatenate([gradient.ravel(), (gradient[:2] @ self._traits.T).ravel()])

    def arrive(self, point: Vector, gradient: Vector) -> None:
        """Climb the evidence of the quadratic that fits here, in strides that halve on a turn."""
        if (curvature := self._curvature) is None:
            return
        strides = np.where(self._tuned, 0.8**self._steps, 0.0)
        last = np.zeros_like(strides)
        for _ in range(_TRIALS_A_STEP):
            slope = self._evidence_slope(self._approximate(curvature), point, gradient)
            strides[slope * last < 0] /= 2
            self._set_penalties(self._log_penalties + strides * np.sign(slope))
            last = slope
        self._posterior = self._approximate(curvature)
        self._steps += 1

    def solve(self, vector: Vector) -> Vector:
        return self._posterior.solve(vector)

    def _set_penalties(self, logs: Vector) -> None:
        self._log_penalties = logs
        self._by_row = np.exp(logs)[self._members]
        self.precisions = np.repeat(self._by_row, self._repeats)

    def _approximate(self, curvature: Curvature) -> Posterior:
        return Posterior(curvature, self._traits, *np.split(self._by_row, [len(self._start)]))

    def _evidence_slope(self, posterior: Posterior, point: Vector, gradient: Vector) -> Vector:
        """The derivative of the log evidence, plus log prior, in each group's log penalty."""
        mode = point - posterior.solve(gradient + self.precisions * point)
        squares = np.add.reduceat(mode**2, np.cumsum(self._repeats) - self._repeats)
        surplus = self._repeats - self._by_row * (squares + posterior.variances())
        pull = (self._log_penalties - self._usual) / _DOUBT**2
        slope: Vector = np.bincount(self._members, surplus) / 2 - pull
        return slope
