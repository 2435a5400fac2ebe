"""A classifier's head as a torch module, and gradient descent on stored features."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from calibrant import limits
from calibrant.core.adjuster.inputs import Head
from calibrant.core.adjuster.steps import anchored
from calibrant.core.arrays import Vector, beside, host, like, take_rows
from calibrant.core.data.dataset import LabelledData

Loss = Callable[[nn.Module, Tensor, Tensor], Tensor]
"""From a network, inputs on its device and labels on the CPU."""

BATCH = 128
_SAMPLE = 4096
"""Rows to standardise by and to recover a head from: twice the width of ResNet-50's features."""
_LOGIT_STEP = 0.3
"""Adam moves each weight by about its learning rate, so this bounds a logit's change a step."""
_BIAS_STEP = 0.01
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}


class _Adam:
    """`torch.optim.Adam` imports the compiler, which would cost a worker 90 MB and two seconds."""

    def __init__(self, weights: Sequence[Tensor], rate: float) -> None:
        self._weights, self._rate = list(weights), rate
        self._means = [torch.zeros_like(each) for each in weights]
        self._squares = [torch.zeros_like(each) for each in weights]
        self._counts = [each.new_zeros(()) for each in weights]

    @torch.no_grad()
    def step(self) -> None:
        gradients = [each.grad for each in self._weights if each.grad is not None]
        moments = self._means, self._squares
        adam(self._weights, gradients, *moments, [], self._counts, lr=self._rate, **_ADAM)


class TrainableHead(nn.Module):
    """A linear head, beside a ReLU layer of `hidden` units whose output starts at 0.

    It reads standardised features, so that learning rates and radii suit features of any scale.
    """

    centre: Tensor

    def __init__(self, weight: Tensor, bias: Tensor, centre: Tensor, spread: float, hidden: int):
        super().__init__()
        self.register_buffer("centre", centre)
        self.spread = spread
        self.weight, self.bias = nn.Parameter(weight * spread), nn.Parameter(bias + weight @ centre)
        inward = np.random.default_rng(0).normal(0, len(centre) ** -0.5, (hidden, len(centre)))
        self.inward = nn.Parameter(centre.new_tensor(inward))
        self.outward = nn.Parameter(weight.new_zeros(len(weight), hidden))

    @classmethod
    def start(cls, data: LabelledData, stored: Head | None, hidden: int = 0) -> Self:
        """The stored head, or else the one that best reproduces the logits. It uses no labels."""
        sample = data.sample(_SAMPLE)
        features = _features(sample, np.arange(len(sample)))
        centre = features.mean(dim=0)
        if hidden:
            weights = (2 * len(centre) + hidden) * (len(centre) + data.classes)
            limits.within(weights, limits.HEAD_VALUES, "weights", "the head", "Set `hidden` to 0.")
        spread = float((features - centre).square().mean().sqrt()) or 1.0
        if stored is not None and stored.hidden is None and stored.width == len(centre):
            weight, bias = (centre.new_tensor(part) for part in (stored.weight, stored.bias))
            return cls(weight, bias, centre, spread, hidden)
        inverse = torch.linalg.pinv(features - centre, rtol=1e-3)
        weight, bias = centre.new_zeros(data.classes, len(centre)), centre.new_zeros(data.classes)
        for batch in sample.batches():
            logits = like(anchored(batch.logits, "mean"), centre)
            weight.addmm_(logits.T, inverse[:, batch.rows].T)
            bias += logits.sum(dim=0) / len(sample)
        return cls(weight, bias - weight @ centre, centre, spread, hidden)

    def forward(self, standardised: Tensor) -> Tensor:
        logits = nn.functional.linear(standardised, self.weight, self.bias)
        if len(self.inward):
            logits = logits + (standardised @ self.inward.T).relu() @ self.outward.T
        return logits

    @torch.no_grad()
    def export(self) -> Head:
        """The same function of raw features, as numpy."""
        if len(self.inward) == 0:
            weight = self.weight / self.spread
            return Head(host(weight), host(self.bias - weight @ self.centre))
        identity = torch.ones_like(self.centre).diag()  # x = relu(x) - relu(-x)
        inward = torch.cat([identity, -identity, self.inward]) / self.spread
        outward = torch.cat([self.weight, -self.weight, self.outward], dim=1)
        inner = Head(host(inward), host(-inward @ self.centre))
        return Head(host(outward), host(self.bias.clone()), inner)

    def descend(
        self, loss: Loss, data: LabelledData, prior: Vector | None, steps: int
    ) -> Iterator[int]:
        """Train in place on batches drawn by sample weight and `prior`, yielding the step count."""
        rate = _LOGIT_STEP / (len(self.centre) + len(self.inward))
        weights = [self.weight, self.inward, self.outward] if len(self.inward) else [self.weight]
        optimizers = _Adam(weights, rate), _Adam([self.bias], _BIAS_STEP)
        batches = np.random.default_rng(0).choice(len(data), (steps, BATCH), p=data.shares(prior))
        for step, rows in enumerate(batches, 1):
            data.check_cancelled()
            inputs = (_features(data, rows) - self.centre) / self.spread
            labels = torch.from_numpy(data.labels[rows].astype(np.int64))
            with torch.enable_grad():
                self.zero_grad()
                torch.autograd.backward(loss(self, inputs, labels))
            for optimizer in optimizers:
                optimizer.step()
            yield step


def cross_entropy(model: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(inputs), beside(labels, inputs))


def _features(data: LabelledData, rows: Vector) -> Tensor:
    places = rows if data.index is None else data.index[rows]
    return torch.as_tensor(data.backend.floats(take_rows(data.outputs.features, places)))
