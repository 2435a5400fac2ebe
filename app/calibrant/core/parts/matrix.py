"""The step behind matrix scaling."""

from dataclasses import dataclass

from calibrant.core.arrays import (
    Array,
    Vector,
    exp_shifted,
    like,
    log_softmax,
    namespace,
    row_max,
    row_sum,
)
from calibrant.core.lazy import lazy
from calibrant.core.parts.base import stored


def both_scales(logits: Array) -> Array:
    """[N, 2K]: the log probabilities, then the probabilities."""
    logs = log_softmax(logits)
    return namespace(logs).concat([logs, exp_shifted(logs)], axis=1)


@stored("matrix")
@dataclass(frozen=True)
class Matrix:
    """`logits * scale + shift + both_scales(logits) @ down @ up`: a diagonal, and a mixing."""

    scale: Vector
    shift: Vector
    down: Vector
    """[2K, rank]."""
    up: Vector
    """[rank, K]."""

    @lazy
    def _column_sums(self) -> Vector:
        sums: Vector = self.down[: len(self.down) // 2].sum(axis=0)
        return sums

    def apply(self, logits: Array) -> Array:
        # Rows are normalised after they are brought down to the rank, where that is cheap.
        classes, down = logits.shape[1], like(self.down, logits)
        shifted = logits - row_max(logits)
        odds = exp_shifted(shifted)
        total = row_sum(odds)
        mixed = shifted @ down[:classes] + odds @ down[classes:] / total
        mixed -= namespace(total).log(total) * like(self._column_sums, logits)
        adjusted = mixed @ like(self.up, logits)
        adjusted += logits * like(self.scale, logits)
        adjusted += like(self.shift, logits)
        return adjusted
