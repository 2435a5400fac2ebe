"""Per-class weights whose penalties are chosen by the evidence (MacKay, 1992).

The penalties move while the weights are fitted, so choosing them takes no extra fits and no rows.
The posterior is Laplace's approximation. A point holds each class's own weights [width, K], then
the trend [2, covariates] that is added to their shifts and scales. Nothing here is K x K.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.methods.scaling.likelihood import Curvature, Likelihood


class Posterior:
    """The inverse of curvature plus prior, given a precision for each row of own weights."""

    def __init__(
        self,
        curvature: Curvature,
        covariates: Vector,
        own_precisions: Vector,
        trend_precisions: Vector,
    ) -> None:
        self._covariates = covariates
        self._precisions = own_precisions[:, None]
        # Sherman-Morrison, class by class: the inverse is diag(inverse) - u uᵀ.
        self._inverse = 1 / (curvature.spreads + self._precisions)
        u = curvature.means * self._inverse
        reach = np.einsum("jk,jk->k", u, curvature.means)
        u *= np.sqrt(curvature.mass / (1 + curvature.mass * reach))
        self._u = u
        # How much of a change in the trend each class's shift and scale undo: [2, 2, K].
        identity, pair = np.eye(2)[:, :, None], self._precisions[:2]
        block = identity * self._inverse[:2] - u[:2, None] * u[:2]
        self._undone = identity - block * pair
        # What is not undone informs the trend: the Schur complement.
        informs = pair[:, None] * self._undone
        schur = ((informs[:, None] * covariates[:, None]) @ covariates.T).reshape(
            2 * len(covariates), -1
        )
        self._trend_covariance = np.linalg.inv(schur + np.diag(trend_precisions))

    def solve(self, vector: Vector) -> Vector:
        own = vector[: self._u.size].reshape(self._u.shape)
        absorbed = own[:2] - self._precisions[:2] * self._solve_own(own)[:2]
        rest = vector[self._u.size :] - (absorbed @ self._covariates.T).ravel()
        trend = self._trend_covariance @ rest
        followed = trend.reshape(2, -1) @ self._covariates
        pulled = own.copy()
        pulled[:2] += self._precisions[:2] * followed
        solved = self._solve_own(pulled)
        solved[:2] -= followed
        return np.concatenate([solved.ravel(), trend])

    def variances(self) -> Vector:
        """Summed over the classes for each row of own weights, then one a trend coefficient."""
        own = self._inverse.sum(axis=1) - np.einsum("jk,jk->j", self._u, self._u)
        for row, undone in enumerate(self._undone):
            exposure = (undone[:, None] * self._covariates).reshape(-1, self._covariates.shape[1])
            own[row] += np.sum(self._trend_covariance @ exposure * exposure)
        return np.concatenate([own, np.diag(self._trend_covariance)])

    def _solve_own(self, own: Vector) -> Vector:
        solved: Vector = own * self._inverse - self._u * np.einsum("jk,jk->k", self._u, own)
        return solved


_TUNED_STEPS = 8
_TRIALS_A_STEP = 4
_LOG_PENALTY_SD = 1.7
"""The standard deviation of the log of a penalty, before the rows are seen."""


@dataclass(frozen=True, slots=True)
class Group:
    """Weights that share a penalty: the summed loss gains `penalty / 2` times their squares."""

    name: str
    usual: float
    """The size expected of one weight, which matters only when rows are few."""
    tuned: bool = True


class ClassWeights:
    """An `Objective`. `groups` has one entry a row of own weights, then one a trend coefficient."""

    def __init__(
        self,
        likelihood: Likelihood,
        start: Vector,
        covariates: Vector,
        groups: Sequence[Group],
        pinned: Mapping[str, float],
    ) -> None:
        self._likelihood, self._start, self._covariates = likelihood, start, covariates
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
        weights[:2] += point[self._start.size :].reshape(2, -1) @ self._covariates
        return weights

    def measure(self, point: Vector) -> tuple[float, Vector]:
        curved = self._steps < _TUNED_STEPS
        loss, gradient, self._curvature = self._likelihood.measure(self.weights(point), curved)
        return loss, np.concatenate([gradient.ravel(), (gradient[:2] @ self._covariates.T).ravel()])

    def accept(self, point: Vector, gradient: Vector) -> None:
        """Climb the evidence of the local quadratic, in steps that halve when they reverse."""
        if (curvature := self._curvature) is None:
            return
        step_sizes = np.where(self._tuned, 0.8**self._steps, 0.0)
        last = np.zeros_like(step_sizes)
        for _ in range(_TRIALS_A_STEP):
            slope = self._evidence_slope(self._approximate(curvature), point, gradient)
            step_sizes[slope * last < 0] /= 2
            self._set_penalties(self._log_penalties + step_sizes * np.sign(slope))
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
        width = len(self._start)
        return Posterior(curvature, self._covariates, self._by_row[:width], self._by_row[width:])

    def _evidence_slope(self, posterior: Posterior, point: Vector, gradient: Vector) -> Vector:
        """The derivative of the log evidence, plus log prior, in each group's log penalty."""
        mode = point - posterior.solve(gradient + self.precisions * point)
        squares = np.add.reduceat(mode**2, np.cumsum(self._repeats) - self._repeats)
        surplus = self._repeats - self._by_row * (squares + posterior.variances())
        from_prior = (self._log_penalties - self._usual) / _LOG_PENALTY_SD**2
        slope: Vector = np.bincount(self._members, surplus) / 2 - from_prior
        return slope
