"""PyTorch losses for cost-sensitive and hierarchy-aware training.

They are CSADA (Chen et al., 2022, arXiv 2208.11739), and LCA soft labels with weight interpolation
(Shi et al., 2024, arXiv 2407.16067). Given labels on the CPU, neither waits for a GPU.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Literal, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from calibrant.core.adjuster.base import Penalty
from calibrant.core.adjuster.costs import Costs, DenseCosts, costs_from
from calibrant.core.adjuster.hierarchy import (
    MOST_TABLED_CLASSES,
    Document,
    Hierarchy,
    hierarchy_from,
)
from calibrant.core.arrays import Vector, beside, like
from calibrant.errors import InputError

Bounds = tuple[float, float]
M = TypeVar("M", bound=nn.Module)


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
    """Adversarial examples: `inputs`, each moved up the gradient of log p(target).

    Only rows that are now classified correctly move. A step that lands in a third class is
    rejected, and a row stops once it is rejected or reaches its target.

    Args:
        model: A network that returns logits. It runs in evaluation mode, and is left as it was.
        inputs: A batch of floating-point inputs.
        labels: Each row's true class.
        targets: The class to move each row towards.
        radius: The most that any coordinate may change.
        steps: The most steps to take.
        step_size: How far a step moves the steepest coordinate; by default `radius / steps`.
        bounds: The range of valid inputs, such as (0, 1).

    Example:
        adversaries = targeted_adversaries(network, images, labels, targets, radius=0.03)
    """
    step_size = radius / steps if step_size is None else step_size
    origins, per_row = inputs.detach(), (-1, *[1] * (inputs.ndim - 1))
    labels, targets = beside(labels, inputs), beside(targets, inputs)
    adversaries, accepted, tried = origins.clone(), origins, origins.clone()
    rows = torch.arange(len(inputs), device=inputs.device)
    moving = torch.ones_like(labels, dtype=torch.bool)
    with _evaluating(model), torch.enable_grad():
        for step in range(steps + 1):
            # One forward pass both judges the last step and gives the gradient for the next.
            logits = model(tried.requires_grad_())
            predicted = logits.argmax(dim=1)
            reached = moving & (predicted == targets)
            moving = moving & (predicted == labels)
            accepted = torch.where((moving | reached).view(per_row), tried.detach(), accepted)
            if step == steps or (inputs.is_cpu and not moving.any()):
                break
            loss = functional.cross_entropy(logits, targets, reduction="sum")
            gradient = torch.autograd.grad(loss, tried)[0]
            steepest = gradient.abs().amax(dim=tuple(range(1, gradient.ndim)), keepdim=True)
            gradient = gradient / steepest.clamp(min=torch.finfo(gradient.dtype).tiny)
            change = (accepted - origins).sub_(gradient, alpha=step_size)
            tried = origins + change.clamp_(-radius, radius)
            if bounds is not None:
                tried.clamp_(*bounds)
            # On a GPU, stopped rows are only masked: dropping them would make the host wait.
            if inputs.is_cpu and not moving.all():
                adversaries[rows] = accepted
                state = rows, origins, accepted, tried, labels, targets, moving
                rows, origins, accepted, tried, labels, targets, moving = (s[moving] for s in state)
    adversaries[rows] = accepted
    return adversaries


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode: adversaries are of one class, so they would distort batch statistics.

    cuDNN differentiates an RNN only in training mode, which without dropout is the same function.
    """
    modes = {module: module.training for module in model.modules()}
    dropouts = {module: module.dropout for module in modes if isinstance(module, nn.RNNBase)}
    model.eval()
    for rnn in dropouts:
        rnn.training, rnn.dropout = True, 0.0
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
        for rnn, dropout in dropouts.items():
            rnn.dropout = dropout


class CsadaLoss(nn.Module):
    """Cross-entropy, plus that of adversarial examples aimed across the costly boundaries.

    Args:
        costs: The service's reply, or a matrix C[true, predicted]. Its diagonal and any actions
            play no part.
        radius: The most that an adversary changes any coordinate, in the units of the inputs.
            It, `steps`, `step_size` and `bounds` go to `targeted_adversaries`.
        weight: The paper's λ, which multiplies the adversaries' loss.
        power: The paper's τ. A pair of classes has the share C^τ / ΣC^τ.
        stochastic: Draw one pair a batch, and average over the rows of its true class. If false,
            attack each row towards every class, and average over all rows.
        generator: A CPU generator for the draws.
        amount: For costs with a `per_amount` part, the typical amount, or one for each class.

    Example:
        loss = CsadaLoss([[0, 1], [20, 0]], radius=0.1)
        loss(network, inputs, labels).backward()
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
        amount: ArrayLike | None = None,
    ) -> None:
        super().__init__()
        if not (radius >= 0 and weight >= 0 and power >= 0 and steps >= 1):
            cause = f"Found radius {radius}, weight {weight}, power {power} and {steps} steps."
            raise InputError("bad_param", cause, "Give numbers of 0 or more, and at least 1 step.")
        if isinstance(costs, Mapping):
            costs = costs_from(costs)
        self.costs = _at_amount(costs, amount) if isinstance(costs, Costs) else _square_table(costs)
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
        true = _class_indices(labels, logits, self.costs.shape[0])
        labels = beside(labels, logits)
        loss = functional.cross_entropy(logits, labels)
        if self.weight == 0:
            return loss
        chosen = self._one_pair(true) if self.stochastic else self._all_pairs(true)
        if len(chosen[0]) == 0:
            return loss
        rows, targets, shares = (beside(part, logits) for part in chosen)
        labels, attack = labels[rows], (self.radius, self.steps, self.step_size, self.bounds)
        adversaries = targeted_adversaries(model, inputs[rows], labels, targets, *attack)
        with _evaluating(model):
            losses = functional.cross_entropy(model(adversaries), labels, reduction="none")
        return loss + self.weight * torch.sum(losses * shares)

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


def _at_amount(costs: Costs, amount: ArrayLike | None) -> Costs:
    """Costs that are the same for every row of a class."""
    if "amounts" not in costs.needs:
        return costs
    classes = np.arange(costs.shape[0])
    amounts = np.asarray(amount, np.float64).reshape(-1, 1)
    if len(amounts) not in (1, len(classes)) or not (np.isfinite(amounts) & (amounts >= 0)).all():
        cause = f"The costs have a `per_amount` part, and `amount` is {amount!r:.80}."
        remedy = "Give a typical amount of 0 or more, or one for each class."
        raise InputError("missing_amounts", cause, remedy)
    return DenseCosts((), costs.at(amounts).between(classes[:, None], classes))


class LcaSoftLabelLoss(nn.Module):
    """Cross-entropy, plus a loss against soft labels that credit classes near the true one.

    Args:
        hierarchy: The service's reply, or a matrix of distances D[true, predicted].
        weight: The paper's λ, which multiplies the cross-entropy.
        power: The paper's T. The soft labels are 1 - MinMax(D^T).
        form: "ce" for cross-entropy against the soft labels, or "bce" for binary cross-entropy.

    Example:
        loss = LcaSoftLabelLoss(model.hierarchy.get())
        loss(network(inputs), labels).backward()
    """

    def __init__(
        self,
        hierarchy: Hierarchy | Document | ArrayLike | Tensor,
        weight: float = 0.03,
        power: float = 25.0,
        form: Literal["ce", "bce"] = "ce",
    ) -> None:
        super().__init__()
        if form not in ("ce", "bce") or not (weight >= 0 and power > 0):
            cause = f"`form` is {form!r}, `weight` is {weight} and `power` is {power}."
            remedy = "Use 'ce' or 'bce', a weight of 0 or more and a power above 0."
            raise InputError("bad_param", cause, remedy)
        self.weight, self.power, self.form = weight, power, form
        self._distances: Penalty
        if isinstance(hierarchy, Mapping):
            hierarchy = hierarchy_from(hierarchy)
        if isinstance(hierarchy, Hierarchy):
            self._distances, self.classes = hierarchy, len(hierarchy.classes)
            self._range = 0.0, hierarchy.farthest
        else:
            self._distances = table = _square_table(hierarchy)
            self.classes, self._range = table.shape[0], (table.matrix.min(), table.matrix.max())
        small = self.classes <= MOST_TABLED_CLASSES
        self._table = self._soft_labels(np.arange(self.classes)) if small else None

    def _soft_labels(self, true: Vector) -> Vector:
        nearest, farthest = self._range
        distances = self._distances.between(true[:, None], np.arange(self.classes))
        if nearest == farthest:
            return np.ones(distances.shape, np.float32)
        # Dividing before the power is the same MinMax, and cannot overflow.
        scaled, least = (distances / farthest) ** self.power, (nearest / farthest) ** self.power
        return np.asarray((1 - scaled) / (1 - least), np.float32)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        true = _class_indices(labels, logits, self.classes)
        soft = like(self._soft_labels(true) if self._table is None else self._table[true], logits)
        labels = beside(labels, logits)
        log_probabilities = functional.log_softmax(logits, dim=1)
        if self.form == "bce":
            alignment = functional.binary_cross_entropy_with_logits(logits, soft)
        else:
            alignment = -(soft * log_probabilities).mean()
        return self.weight * functional.nll_loss(log_probabilities, labels) + alignment


def interpolate(plain: M, soft: M, share: float) -> M:
    """Interpolate the weights of two networks that were trained from the same start.

    Args:
        plain: The network that was trained with cross-entropy. The result is a copy of it.
        soft: The network that was trained with soft labels.
        share: How far to move, from 0 for `plain` to 1 for `soft`.

    Example:
        blended = interpolate(plain, soft, share=0.5)
    """
    mixed, towards = deepcopy(plain), soft.state_dict()
    for name, values in mixed.state_dict().items():
        if values.is_floating_point():
            values.lerp_(towards[name], share)
    return mixed


def _square_table(values: ArrayLike | Tensor) -> DenseCosts:
    """A matrix with a row for each true class and a column for each predicted one."""
    matrix = torch.as_tensor(values).detach().to("cpu", torch.float64).numpy()
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or len(matrix) < 2:
        cause = f"The matrix has shape {matrix.shape}."
        raise InputError("wrong_shape", cause, "Give a row and a column for each class.")
    if not (np.isfinite(matrix).all() and matrix.min() >= 0):
        cause = "The matrix has an entry that is negative or not finite."
        raise InputError("bad_cost", cause, "Give numbers of 0 or more.")
    return DenseCosts((), matrix)


def _class_indices(labels: Tensor, logits: Tensor, classes: int) -> Vector:
    """The labels on the host, once they and the logits are seen to suit `classes` classes."""
    if logits.shape != (len(labels), classes) or labels.ndim != 1:
        raise InputError(
            code="wrong_width",
            cause=f"The logits have shape {tuple(logits.shape)} and the labels "
            f"{tuple(labels.shape)}, but the loss has {classes} classes.",
            remedy="Give one label a row and one logit a class, in the registered order.",
        )
    indices = labels.cpu().numpy()
    if (odd := indices[(indices < 0) | (indices >= classes)]).size:
        cause = f"There is a label of {odd[0]}, and the classes run from 0 to {classes - 1}."
        raise InputError("unknown_label", cause, "Leave unlabelled rows out of the batch.")
    return indices
