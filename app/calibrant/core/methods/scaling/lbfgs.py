"""L-BFGS under a Gaussian prior, for losses that take a pass over the data to measure."""

from collections import deque
from collections.abc import Iterable
from typing import Protocol

import numpy as np

from calibrant.core.arrays import Vector

_MOST_STEPS = 60
_REMEMBERED_STEPS = 8
_LONGEST_STEP = 4.0
_HALVINGS = 12
_NEGLIGIBLE_NATS = 0.02
_NEGLIGIBLE_SHARE = 1e-4
"""The descent stops when the next step would gain less: sampling error costs ½ nat a weight."""


class Objective(Protocol):
    """A log loss summed over rows, with a prior that pulls each coordinate towards 0."""

    precisions: Vector

    def measure(self, point: Vector) -> tuple[float, Vector]:
        """The loss and its gradient, without the prior."""

    def accept(self, point: Vector, gradient: Vector) -> None:
        """The last point measured was accepted. `precisions` may change in the light of it."""

    def solve(self, vector: Vector) -> Vector:
        """`vector` times a positive definite guess at the inverse Hessian, prior included."""


def minimise(objective: Objective) -> Vector:
    """Descend from the prior's centre until what is left to gain is lost in sampling noise."""
    point = np.zeros(len(objective.precisions))
    loss, gradient = objective.measure(point)
    history: deque[tuple[Vector, Vector]] = deque(maxlen=_REMEMBERED_STEPS)
    for _ in range(_MOST_STEPS):
        objective.accept(point, gradient)
        precisions = objective.precisions
        downhill = -(gradient + precisions * point)
        # The history leaves the prior out, so that it stays true when the precisions change.
        pairs = [(step, change + precisions * step) for step, change in history]
        step = _newton_step(downhill, pairs, objective)
        last = downhill @ step / 2 < _NEGLIGIBLE_NATS + _NEGLIGIBLE_SHARE * loss
        step *= _LONGEST_STEP / max(np.abs(step).max(), _LONGEST_STEP)
        if last:
            return point + step
        for _ in range(_HALVINGS):
            new_loss, new_gradient = objective.measure(point + step)
            if new_loss + (precisions * step) @ (point + step / 2) < loss:
                break
            step /= 2
        else:
            break
        history.append((step, new_gradient - gradient))
        point, loss, gradient = point + step, new_loss, new_gradient
    return point


def _newton_step(
    downhill: Vector, pairs: Iterable[tuple[Vector, Vector]], objective: Objective
) -> Vector:
    """The two-loop recursion, around the objective's own guess at the inverse Hessian."""
    convex = [
        (step, change, curvature) for step, change in pairs if (curvature := step @ change) > 0
    ]
    rest, shares = downhill.copy(), []
    for step, change, curvature in reversed(convex):
        shares.append(step @ rest / curvature)
        rest -= shares[-1] * change
    result = objective.solve(rest)
    for step, change, curvature in convex:
        result += (shares.pop() - change @ result / curvature) * step
    return result
