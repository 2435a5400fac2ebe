"""An adjustment for every γ."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.parts.base import Step

_WIDEST_LOG_SCALE = 20.0


class Family(Protocol):
    @property
    def log_counts(self) -> Vector: ...

    @property
    def center(self) -> bool:
        """Whether each row's mean is taken out first."""

    @property
    def stretches(self) -> bool:
        """Whether γ gives each class a scale of its own, which no one temperature can undo."""

    @property
    def tilt(self) -> Vector | None:
        """Factors under which the largest logit wins at γ = 0, if it does not as it is."""

    @property
    def settings(self) -> dict[str, Any]:
        """What sets it apart from the method's other families, as `params`."""

    def typical(self, temperature: float) -> float:
        """A γ to start looking from, for logits that need this temperature."""

    def step(self, gamma: float) -> Step: ...

    def lead(self, holder: "Contenders", challenger: "Contenders") -> Vector:
        """The γ·(log n_holder − log n_challenger) at which the challenger draws level, or inf."""


@dataclass(frozen=True, slots=True)
class Contenders:
    """Entries of a matrix of logits, row by row."""

    rows: Vector
    classes: Vector
    logits: Vector

    def __getitem__(self, which: Vector | slice) -> "Contenders":
        return Contenders(self.rows[which], self.classes[which], self.logits[which])


def log_factors(logs: Vector) -> Vector:
    """Logarithms of class factors, about a geometric mean of 1 and safe in single precision."""
    centred: Vector = np.clip(logs - logs.mean(), -_WIDEST_LOG_SCALE, _WIDEST_LOG_SCALE)
    return centred.astype(np.float32)
