"""The picture from the CSADA paper: three Gaussian classes, one of whose mistakes is costly.

A network is trained with cross-entropy, adversaries of the costly class are pushed across its
boundary, and training on them moves that boundary. Needs matplotlib.

    python -m examples.csada_gaussians [csada-gaussians.png]
"""

import sys
from collections.abc import Callable
from copy import deepcopy

import torch
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from torch import Tensor, nn

from calibrant.training import CsadaLoss, targeted_adversaries

COLOURS = ListedColormap(["#0072b2", "#e69f00", "#009e73"])
MEANS = torch.tensor([[-1.7, -1.0], [1.7, -1.0], [0.0, 2.6]])
COSTS = torch.tensor([[0, 20, 1], [1, 0, 1], [1, 1, 0]])
"""Taking blue for orange costs 20."""
RADIUS, STEPS = 2.0, 10


def draw(per_class: int) -> tuple[Tensor, Tensor]:
    labels = torch.arange(len(MEANS)).repeat(per_class)
    return MEANS[labels] + torch.randn(len(labels), 2), labels


def descend(model: nn.Module, loss: Callable[[], Tensor], steps: int, rate: float) -> None:
    optimizer = torch.optim.Adam(model.parameters(), rate)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


@torch.no_grad()
def paint(axes: Axes, model: nn.Module, points: Tensor, labels: Tensor, title: str) -> None:
    line = torch.linspace(-5, 5, 300)
    regions = model(torch.cartesian_prod(line, line)).argmax(dim=1).reshape(300, 300).T
    axes.imshow(regions.numpy(), COLOURS, alpha=0.18, origin="lower", extent=(-5, 5, -5, 5))
    axes.scatter(*points.T, s=12, c=labels, cmap=COLOURS)
    axes.set(title=title, xticks=[], yticks=[], xlim=(-5, 5), ylim=(-4.5, 5))


@torch.no_grad()
def summary(model: nn.Module, points: Tensor, labels: Tensor) -> str:
    predicted = model(points).argmax(dim=1)
    accuracy, cost = (predicted == labels).float().mean(), COSTS[labels, predicted].float().mean()
    return f"test cost {cost:.2f}, accuracy {accuracy:.1%}"


def main(path: str = "csada-gaussians.png") -> None:
    torch.manual_seed(0)
    (points, labels), test = draw(60), draw(5000)
    plain = nn.Sequential(nn.Linear(2, 50), nn.Tanh(), nn.Linear(50, 3))
    descend(plain, lambda: nn.functional.cross_entropy(plain(points), labels), 200, 0.01)

    tuned = deepcopy(plain)
    loss = CsadaLoss(COSTS, RADIUS, weight=0.25, steps=STEPS, stochastic=False)
    descend(tuned, lambda: loss(tuned, points, labels), 60, 0.005)

    blue, own = points[labels == 0], labels[labels == 0]
    adversaries = targeted_adversaries(plain, blue, own, own + 1, RADIUS, STEPS)
    before, after = summary(plain, *test), summary(tuned, *test)
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    paint(left, plain, points, labels, f"Cross-entropy\n{before}")
    paint(middle, plain, points, labels, "Blue taken for orange costs 20\nadversaries aim there")
    middle.quiver(
        *blue.T,
        *(adversaries - blue).T,
        angles="xy",
        scale_units="xy",
        scale=1,
        width=0.002,
        headwidth=6,
    )
    paint(right, tuned, points, labels, f"After CSADA\n{after}")
    figure.savefig(path, dpi=80)
    print(f"Cross-entropy: {before}\nAfter CSADA: {after}\nThe picture is in {path}")


if __name__ == "__main__":
    main(*sys.argv[1:])
