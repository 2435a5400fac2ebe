"""Long-tailed Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), and a small network for it.

The images are read from the folder that FASHION_MNIST names, by default that of Debian's package
`dataset-fashion-mnist`. They are also at github.com/zalandoresearch/fashion-mnist.
"""

import gzip
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
CLASSES = (
    *("t-shirt", "trouser", "pullover", "dress", "coat"),
    *("sandal", "shirt", "sneaker", "bag", "ankle-boot"),
)
COUNTS = np.geomspace(5000, 50, len(CLASSES)).round().astype(int)

Split = tuple[Tensor, Tensor]
"""Images [N, 1, 28, 28] in [0, 1], and their labels [N]."""


def _read(name: str, header_bytes: int) -> Tensor:
    path = FOLDER / f"{name}-ubyte.gz"
    if not path.exists():
        raise SystemExit(f"{path} is missing.\n\n{__doc__}")
    return torch.tensor(np.frombuffer(gzip.decompress(path.read_bytes())[header_bytes:], np.uint8))


def _draw(part: str, counts: np.ndarray, skip: int = 0) -> Split:
    """`counts[k]` images of each class k after its first `skip`, in a fixed shuffled order."""
    images = _read(f"{part}-images-idx3", 16).reshape(-1, 1, 28, 28)
    labels = _read(f"{part}-labels-idx1", 8).long()
    rows = torch.cat([torch.where(labels == k)[0][skip : skip + n] for k, n in enumerate(counts)])
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    return images[rows] / 255, labels[rows]


def training_split() -> Split:
    """From 5,000 t-shirts down to 50 ankle boots."""
    return _draw("train", COUNTS)


def balanced_split(per_class: int) -> Split:
    """Training images, as many of each class."""
    return _draw("train", np.full(len(CLASSES), per_class))


def validation_split() -> Split:
    """200 official test images a class."""
    return _draw("t10k", np.full(len(CLASSES), 200))


def evaluation_split(per_class: int = 800) -> Split:
    """Official test images that are not in the validation split."""
    return _draw("t10k", np.full(len(CLASSES), per_class), skip=200)


def worse_camera(images: Tensor) -> Tensor:
    """The same pictures, softer and noisier."""
    blurred = nn.functional.avg_pool2d(images, 3, stride=1, padding=1)
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    return (0.3 * images + 0.7 * blurred + 0.08 * noise).clamp(0, 1)


class Network(nn.Module):
    """A convolution block for each of `channels`, a layer of `features` units and a linear head."""

    def __init__(self, channels: tuple[int, ...] = (16, 32, 64), features: int = 32) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        depth, side = 1, 28
        for width in channels:
            convolution = nn.Conv2d(depth, width, 3, padding=1, bias=False)
            layers += [convolution, nn.MaxPool2d(2), nn.BatchNorm2d(width), nn.ReLU()]
            depth, side = width, side // 2
        dense = nn.Linear(depth * side**2, features, bias=False)
        self.body = nn.Sequential(*layers, nn.Flatten(), dense, nn.BatchNorm1d(features), nn.ReLU())
        self.head = nn.Linear(features, len(CLASSES))
        self.to(memory_format=torch.channels_last)  # About twice as fast on a CPU.

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.body(images))


def train(network: nn.Module, split: Split, epochs: int, batch: int = 128) -> None:
    """Plain cross-entropy, with nothing done about the long tail. Leaves `network` in eval mode."""
    images, labels = split
    steps = len(labels) // batch
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9, weight_decay=5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * steps)
    network.train()
    for _ in range(epochs):
        for rows in torch.randperm(len(labels)).split(batch)[:steps]:
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[rows]), labels[rows]).backward()
            optimizer.step()
            schedule.step()
    network.eval()
