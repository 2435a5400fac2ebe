"""A labelled problem, split three ways, with the ways that its inputs can shift."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

Shift = Callable[[np.ndarray, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Split:
    inputs: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Task:
    """`pool` is drawn as `reference` is. Only left-out models ever meet the `unseen` shifts."""

    train: Split
    reference: Split
    pool: Split
    shifts: Mapping[str, Shift]
    unseen: Mapping[str, Shift]

    @property
    def classes(self) -> int:
        return int(self.train.labels.max()) + 1


def split(inputs: np.ndarray, labels: np.ndarray, reference: int, pool: int) -> list[Split]:
    """Shuffled training, reference and pool rows."""
    order = np.random.default_rng(0).permutation(len(labels))
    parts = np.split(order, [len(order) - reference - pool, len(order) - pool])
    return [Split(inputs[rows], labels[rows]) for rows in parts]


def graded(name: str, shift: Callable[..., np.ndarray], *levels: float) -> dict[str, Shift]:
    """One shift for each severity."""
    return {
        f"{name}-{grade}": lambda inputs, rng, level=level: shift(inputs, rng, level)
        for grade, level in enumerate(levels, 1)
    }
