"""Laplace's approximation for per-class weights that scatter about a trend in the classes' traits.

A point holds each class's own weights [width, K], then the trend [2, traits] that adds
`trend @ traits` to their shifts and scales. Nothing here is K x K.
"""

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.scaling.likelihood import Curvature


class Posterior:
    """The inverse of curvature plus prior, given a precision for each row of own weights."""

    def __init__(
        self, curvature: Curvature, traits: Vector, own_precisions: Vector, trend_precisions: Vector
    ) -> None:
        self._traits = traits
        self._precisions = own_precisions[:, None]
        # Sherman-Morrison, class by class: the inverse is diag(inverse) - lean leanᵀ.
        self._inverse = 1 / (curvature.spreads + self._precisions)
        lean = curvature.means * self._inverse
        reach = np.einsum("jk,jk->k", lean, curvature.means)
        lean *= np.sqrt(curvature.mass / (1 + curvature.mass * reach))
        self._lean = lean
        # How much of a change in the trend each class's shift and scale undo: [2, 2, K].
        identity, pair = np.eye(2)[:, :, None], self._precisions[:2]
        block = identity * self._inverse[:2] - lean[:2, None] * lean[:2]
        self._undone = identity - block * pair
        # What is not undone informs the trend: the Schur complement.
        informs = pair[:, None] * self._undone
        schur = np.block([[(traits * entry) @ traits.T for entry in row] for row in informs])
        self._trend_covariance = np.linalg.inv(schur + np.diag(trend_precisions))

    def solve(self, vector: Vector) -> Vector:
        own = vector[: self._lean.size].reshape(self._lean.shape)
        absorbed = own[:2] - self._precisions[:2] * self._solve_own(own)[:2]
        rest = vector[self._lean.size :] - (absorbed @ self._traits.T).ravel()
        trend = self._trend_covariance @ rest
        followed = trend.reshape(2, -1) @ self._traits
        pulled = own.copy()
        pulled[:2] += self._precisions[:2] * followed
        solved = self._solve_own(pulled)
        solved[:2] -= followed
        return np.concatenate([solved.ravel(), trend])

    def variances(self) -> Vector:
        """Summed over the classes for each row of own weights, then one a trend coefficient."""
        own = self._inverse.sum(axis=1) - np.einsum("jk,jk->j", self._lean, self._lean)
        for row, undone in enumerate(self._undone):
            exposure = (undone[:, None] * self._traits).reshape(-1, self._traits.shape[1])
            own[row] += np.sum(self._trend_covariance @ exposure * exposure)
        return np.concatenate([own, np.diag(self._trend_covariance)])

    def _solve_own(self, own: Vector) -> Vector:
        solved: Vector = own * self._inverse - self._lean * np.einsum("jk,jk->k", self._lean, own)
        return solved
