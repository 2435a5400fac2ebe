"""Optimal transport from rows to a class mix, where sending a row to class k costs 1 − p_k."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.shift.leading import Leading, Products

_BLURS = (0.05, 0.015, 0.005, 0.002)
"""Sinkhorn's regularisation, stage by stage. exp(1 / 0.002) still fits in a double."""
_STEPS = 40
_MISPLACED = 3e-4
"""A stage ends when this share of the rows, or less, is in the wrong class."""
_MOMENTUM = 0.75


@dataclass(frozen=True, slots=True)
class Plan:
    """The share of all rows that travels at each cost."""

    costs: Vector
    shares: Vector

    @property
    def mean_cost(self) -> float:
        return float(self.costs @ self.shares)

    def share_below(self, cost: float) -> float:
        return float(self.shares[self.costs <= cost].sum())

    def quantile(self, share: float) -> float:
        """The cost that this share of the rows does not pass."""
        order = np.argsort(self.costs)
        place = np.searchsorted(np.cumsum(self.shares[order]), share - 1e-9)
        return float(self.costs[order[min(int(place), len(order) - 1)]])


def transport(probabilities: Leading, mix: Vector) -> Plan:
    """The cheapest plan, by Sinkhorn's iteration with momentum and shrinking regularisation."""
    rows, top = len(probabilities), probabilities.values.max(axis=1)
    log_mix = np.log(np.maximum(mix, 1e-12))
    price = np.zeros(len(mix))
    for blur in _BLURS:
        kernel = replace(
            probabilities,
            values=np.exp((probabilities.values - top[:, None]) / blur),
            rest=np.exp((probabilities.rest - top) / blur) * (probabilities.columns is not None),
        )
        products = Products(kernel)
        log_pull, velocity = price / blur, np.zeros(len(mix))
        for _ in range(_STEPS):
            pull = np.exp(np.maximum(log_pull - log_pull.max(), -600))
            push = 1 / (rows * products.over_classes(pull))
            received = pull * products.over_rows(push)
            if np.abs(received - mix).sum() / 2 < _MISPLACED:
                break
            step = np.clip(log_mix - np.log(np.maximum(received, 1e-300)), -3, 3)
            velocity = step + _MOMENTUM * velocity * (step * velocity > 0)
            log_pull = log_pull + velocity
        price = log_pull * blur
    shares = kernel.values * kernel.at(pull) * push[:, None]
    elsewhere = np.maximum(1 / rows - shares.sum(axis=1), 0)
    costs = 1 - np.concatenate([probabilities.values.ravel(), probabilities.rest])
    shares = np.concatenate([shares.ravel(), elsewhere])
    return Plan(costs[shares > 1e-15], shares[shares > 1e-15])
