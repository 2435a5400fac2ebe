"""The step behind matrix scaling."""

from dataclasses import dataclass

from calibrant.core.arrays import Array, Vector, like
from calibrant.core.parts.base import stored


@stored("matrix")
@dataclass(frozen=True, slots=True)
class Matrix:
    """`logits * scale + shift + logits @ down @ up`: a diagonal, and a mixing of low rank."""

    scale: Vector
    shift: Vector
    down: Vector
    """[K, rank]."""
    up: Vector
    """[rank, K]."""

    def apply(self, logits: Array) -> Array:
        adjusted = logits @ like(self.down, logits) @ like(self.up, logits)
        adjusted += logits * like(self.scale, logits)
        adjusted += like(self.shift, logits)
        return adjusted
