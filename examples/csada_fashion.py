"""Fine-tune a whole Fashion-MNIST network with CSADA, beside a control trained as long without it.

    python -m examples.csada_fashion [SEED]

For a model in the service, pass `Client().model(name).costs.get()` to `CsadaLoss` as its costs.
"""

import sys
from copy import deepcopy
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from calibrant.training import CsadaLoss
from examples.fashion import Network, Split, balanced_split, evaluation_split, train

_TABLE = (files("calibrant") / "demo/data/costs.csv").read_text().splitlines()
COSTS = torch.tensor(np.loadtxt(_TABLE, delimiter=",", skiprows=1, usecols=range(1, 11)))
"""The demo's: a mistake costs more the more it underprices the item, up to 26 for a coat."""


class Result(NamedTuple):
    accuracy: float
    cost: float
    costliest: int
    """Errors on the five costliest pairs, of those that cost more than the median."""


def fine_tuned(network: nn.Module, split: Split, loss: CsadaLoss, epochs: int = 2) -> nn.Module:
    """A copy, trained gently and with its batch statistics frozen."""
    images, labels = split
    network, steps = deepcopy(network).eval(), len(labels) // 128
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-3, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * steps)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).split(128)[:steps]:
            optimizer.zero_grad()
            loss(network, images[rows], labels[rows]).backward()
            optimizer.step()
            schedule.step()
    return network


@torch.no_grad()
def evaluate(network: nn.Module, split: Split, costs: Tensor) -> Result:
    images, labels = split
    decided = torch.cat([network(batch).argmax(dim=1) for batch in images.split(500)])
    paid = costs[labels, decided]
    costliest = (paid >= costs.flatten().topk(5).values[-1]) & (paid > costs.median())
    accuracy = (decided == labels).float().mean()
    return Result(float(accuracy), float(paid.mean()), int(costliest.sum()))


def networks(seed: int, *costs: Tensor) -> list[nn.Module]:
    """The trained network, the control, and a CSADA network for each of `costs`."""
    torch.manual_seed(seed)
    split, network = balanced_split(1500), Network(channels=(8, 16))
    train(network, split, epochs=6)
    losses = [CsadaLoss(COSTS, radius=0, weight=0)]
    losses += [CsadaLoss(each, radius=0.1, weight=0.12, power=3, bounds=(0, 1)) for each in costs]
    return [network, *(fine_tuned(network, split, loss) for loss in losses)]


def main(seed: int = 0) -> None:
    test = evaluation_split()
    for name, network in zip(("trained", "control", "CSADA"), networks(seed, COSTS), strict=True):
        accuracy, cost, costliest = evaluate(network, test, COSTS)
        print(f"{name:8} accuracy {accuracy:.2%}  cost {cost:.3f}  costly errors {costliest}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
