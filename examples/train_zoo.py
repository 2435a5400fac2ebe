"""Train eight smaller networks, whose logits give the demo its LCA-on-the-line plot.

python -m examples.train_zoo OUT_FILE
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from examples import fashion

ROWS = 1000
SHAPES = {  # Convolution channels, features, epochs.
    "mlp-4": ((), 4, 10),
    "mlp-8": ((), 8, 8),
    "mlp-16": ((), 16, 4),
    "mlp-128": ((), 128, 10),
    "cnn-4": ((4,), 8, 5),
    "cnn-8": ((8,), 32, 6),
    "cnn-4-8": ((4, 8), 16, 4),
    "cnn-8-16": ((8, 16), 32, 8),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    args = parser.parse_args()

    training = fashion.training_split()
    images, labels = fashion.evaluation_split(per_class=ROWS // len(fashion.CLASSES))
    inputs = {"test": images, "shifted": fashion.worse_camera(images)}
    logits: dict[str, list[np.ndarray]] = {split: [] for split in inputs}
    for name, (channels, features, epochs) in SHAPES.items():
        torch.manual_seed(0)
        network = fashion.Network(channels, features)
        fashion.train(network, training, epochs)
        for split, batch in inputs.items():
            found = network(batch).detach()
            logits[split].append(found.half().numpy())
            print(f"{name} on {split}: accuracy {(found.argmax(1) == labels).float().mean():.1%}")
    np.savez_compressed(args.out, names=list(SHAPES), labels=labels.numpy(), **logits)


if __name__ == "__main__":
    main()
