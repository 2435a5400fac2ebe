"""How often each class appeared in training."""

from dataclasses import dataclass

from calibrant.core.arrays import Vector
from calibrant.core.parts.base import stored


@stored("counts")
@dataclass(frozen=True, slots=True)
class Counts:
    values: Vector
