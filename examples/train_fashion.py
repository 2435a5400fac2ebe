"""Train a network on long-tailed Fashion-MNIST, and export what Calibrant reads.

    python -m examples.train_fashion OUT_DIR

This made the demo's data. `export_outputs` and `export_head` suit any PyTorch classifier that
ends in a linear layer.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from examples import fashion


@torch.inference_mode()
def export_outputs(
    path: Path, network: nn.Module, head: nn.Linear, images: Tensor, labels: Tensor
) -> float:
    """Save logits, features and labels; return the accuracy. Features are what `head` is fed."""
    features: list[Tensor] = []
    with head.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0])):
        logits = torch.cat([network(batch) for batch in images.split(500)])
    np.savez_compressed(
        path,
        logits=logits.half().numpy(force=True),
        features=torch.cat(features).half().numpy(force=True),
        labels=labels.numpy(force=True),
    )
    return (logits.argmax(1) == labels).float().mean().item()


def export_head(path: Path, head: nn.Linear) -> None:
    np.savez(path, weight=head.weight.numpy(force=True), bias=head.bias.numpy(force=True))


def export_classes(path: Path) -> None:
    """A row a class, in the order of the logits, with its count in the training set."""
    with path.open("w", newline="") as file:
        rows = zip(fashion.CLASSES, fashion.COUNTS, strict=True)
        csv.writer(file, lineterminator="\n").writerows([("name", "count"), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=30)
    args = parser.parse_args()

    torch.manual_seed(0)
    network = fashion.Network()
    fashion.train(network, fashion.training_split(), args.epochs)

    args.out.mkdir(parents=True, exist_ok=True)
    export_classes(args.out / "classes.csv")
    export_head(args.out / "head.npz", network.head)
    images, labels = fashion.evaluation_split(per_class=400)
    splits = {
        "val": fashion.validation_split(),
        "test": (images, labels),
        "shifted": (fashion.worse_camera(images[:2000]), labels[:2000]),
    }
    for name, split in splits.items():
        accuracy = export_outputs(args.out / f"{name}.npz", network, network.head, *split)
        print(f"{name}: {len(split[1]):,} rows, accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
