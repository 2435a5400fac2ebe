"""A version's out-of-fold results, kept so that a later fit can be compared with it fairly."""

from dataclasses import dataclass

from calibrant.core.arrays import Vector
from calibrant.core.parts.base import stored


@stored("held_out_rows")
@dataclass(frozen=True, slots=True)
class HeldOutRows:
    """One entry a row, fold after fold."""

    decided: Vector
    log_loss: Vector
    actions: tuple[str, ...]
    """What the decisions past the last class stand for."""
