"""Cost-sensitive adversarial data augmentation (Chen et al., 2022, arXiv 2208.11739)."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from calibrant.core.adjuster.costs import Costs, costs_from
from calibrant.core.adjuster.hierarchy import Document
from calibrant.core.arrays import Vector
from calibrant.errors import InputError
from calibrant.training.tables import class_indices, square_table

Bounds = tuple[float, float]


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Adversaries are of one class, so they must not be normalised as a batch of their own."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def targeted_adversaries(
    model: nn.Module,
    inputs: Tensor,
    labels: Tensor,
    targets: Tensor,
    radius: float,
    steps: int = 5,
    step_size: float | None = None,
    bounds: Bounds | None = None,
) -> Tensor:
    """`inputs`, each moved up the gradient of log p(target), by at most `radius` in any coordinate.

    Only rows that are now classified correctly move. A step that lands in a third class is
    rejected, and a row stops once it is rejected or reaches its target. Each step changes the
    steepest coordinate by `step_size`, by default `radius / steps`. The model is left as it was.
    """
    step_size = radius / steps if step_size is None else step_size
    origins = inputs.detach()
    adversaries, rows = origins.clone(), torch.arange(len(inputs), device=inputs.device)
    tried = origins.clone()
    with _evaluating(model), torch.enable_grad():
        for step in range(steps + 1):
            # One forward pass both judges the last step and gives the gradient for the next.
            logits = model(tried.requires_grad_())
            predicted = logits.argmax(dim=1)
            going = predicted == labels[rows]
            accepted = going | (predicted == targets[rows])
            adversaries[rows[accepted]] = tried.detach()[accepted]
            if step == steps or not going.any():
                break
            climb = -functional.cross_entropy(logits, targets[rows], reduction="sum")
            slope = torch.autograd.grad(climb, tried)[0][going]
            rows = rows[going]
            steepest = slope.abs().amax(dim=tuple(range(1, slope.ndim)), keepdim=True)
            slope = slope / steepest.clamp(min=torch.finfo(slope.dtype).tiny)
            change = adversaries[rows] - origins[rows] + step_size * slope
            tried = origins[rows] + change.clamp(-radius, radius)
            if bounds is not None:
                tried = tried.clamp(*bounds)
    return adversaries


class CsadaLoss(nn.Module):
    """Cross-entropy, plus `weight` x that of adversaries aimed across the costly boundaries.

    `costs` is the service's reply, or a matrix C[true, predicted]; its diagonal and any actions
    play no part. `weight` and `power` are the paper's λ and τ, and a pair's share is C^τ / ΣC^τ.
    `radius` is in the units of the inputs; it, `steps`, `step_size` and `bounds` are those of
    `targeted_adversaries`.

    The `stochastic` form draws one pair a batch and takes the mean over the rows of its true
    class. The other attacks each row towards every class, and takes the mean over all rows.
    """

    def __init__(
        self,
        costs: Costs | Document | ArrayLike | Tensor,
        radius: float,
        weight: float = 2.0,
        power: float = 3.0,
        steps: int = 5,
        step_size: float | None = None,
        bounds: Bounds | None = None,
        stochastic: bool = True,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        if not (radius >= 0 and weight >= 0 and power >= 0 and steps >= 1):
            cause = f"Found radius {radius}, weight {weight}, power {power} and {steps} steps."
            raise InputError("bad_param", cause, "None may be negative, and it takes a step.")
        if isinstance(costs, Mapping):
            costs = costs_from(costs)
        self.costs = costs if isinstance(costs, Costs) else square_table(costs)
        self.radius, self.weight, self.power = radius, weight, power
        self.steps, self.step_size, self.bounds = steps, step_size, bounds
        self.stochastic, self.generator = stochastic, generator
        values, pairs = self.costs.mistakes()
        self._largest = float(values.max()) or 1.0
        self._total = float(self._raised(values) @ pairs) or 1.0

    def _raised(self, costs: Vector) -> Vector:
        return np.where(costs > 0, (costs / self._largest) ** self.power, 0.0)

    def shares(self, true: Vector) -> Vector:
        """The share of each pair, as a row for each of these true classes."""
        classes = np.arange(self.costs.shape[0])
        raised = self._raised(self.costs.between(true[:, None], classes))
        return np.where(true[:, None] == classes, 0.0, raised / self._total)

    def forward(self, model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
        logits = model(inputs)
        true = class_indices(labels, logits, self.costs.shape[0])
        loss = functional.cross_entropy(logits, labels)
        if self.weight == 0:
            return loss
        chosen = self._one_pair(true) if self.stochastic else self._all_pairs(true)
        rows, targets, shares = (torch.as_tensor(part, device=labels.device) for part in chosen)
        if len(rows) == 0:
            return loss
        attack = self.radius, self.steps, self.step_size, self.bounds
        adversaries = targeted_adversaries(model, inputs[rows], labels[rows], targets, *attack)
        with _evaluating(model):
            losses = functional.cross_entropy(model(adversaries), labels[rows], reduction="none")
        return loss + self.weight * (losses * shares).sum()

    def _all_pairs(self, true: Vector) -> tuple[Vector, Vector, Vector]:
        shares = self.shares(true).astype(np.float32)
        rows, targets = np.nonzero(shares)
        return rows, targets, shares[rows, targets] / len(true)

    def _one_pair(self, true: Vector) -> tuple[Vector, Vector, Vector]:
        """Drawn among the classes in the batch, and weighted by their total share.

        The expectation is that of a draw among all pairs, and no draw goes to an absent class.
        """
        present = np.unique(true)
        running = self.shares(present).cumsum()
        draw = torch.rand((), generator=self.generator, device="cpu").item() * running[-1]
        row, target = divmod(int(np.searchsorted(running[:-1], draw, "right")), self.costs.shape[0])
        rows = np.flatnonzero((true == present[row]) & (running[-1] > 0))
        share = running[-1] / max(len(rows), 1)
        return rows, np.full(len(rows), target), np.full(len(rows), share, np.float32)
