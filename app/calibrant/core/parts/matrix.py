"""The step behind matrix scaling."""

from dataclasses import dataclass

from calibrant.core.arrays import Array, Vector, exp_shifted, like, log_softmax, namespace
from calibrant.core.parts.base import stored


def both_scales(logits: Array) -> Array:
    """[N, 2K]: the log probabilities, then the probabilities."""
    logs = log_softmax(logits)
    return namespace(logs).concat([logs, exp_shifted(logs)], axis=1)


@stored("matrix")
@dataclass(frozen=True, slots=True)
class Matrix:
    """`logits * scale + shift + both_scales(logits) @ down @ up`: a diagonal, and a mixing."""

    scale: Vector
    shift: Vector
    down: Vector
    """[2K, rank]."""
    up: Vector
    """[rank, K]."""

    def apply(self, logits: Array) -> Array:
        adjusted = both_scales(logits) @ like(self.down, logits) @ like(self.up, logits)
        adjusted += logits * like(self.scale, logits)
        adjusted += like(self.shift, logits)
        return adjusted
