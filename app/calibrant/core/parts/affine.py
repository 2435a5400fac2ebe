"""The step behind temperature, ALA, MLA, vector and count-aware scaling."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from calibrant.core.arrays import Array, Vector, like, logsumexp, namespace
from calibrant.core.parts.base import Step, stored

Anchor: TypeAlias = Literal["none", "mean", "logsumexp"]


def anchored(logits: Array, anchor: Anchor) -> Array:
    """The logits as they are, centred, or as log probabilities."""
    if anchor == "none":
        return logits
    if anchor == "mean":
        return logits - namespace(logits).mean(logits, axis=1, keepdims=True)
    return logits - logsumexp(logits)


@stored("affine")
@dataclass(frozen=True, slots=True)
class Affine:
    """`(logits - anchor) * scale + shift`, where scale and shift are one number or one a class."""

    scale: Vector
    shift: Vector
    anchor: Anchor = "none"

    @classmethod
    def of(
        cls, scale: Vector | float = 1.0, shift: Vector | float = 0.0, anchor: Anchor = "none"
    ) -> "Affine":
        return cls(
            np.array(scale, np.float32, ndmin=1), np.array(shift, np.float32, ndmin=1), anchor
        )

    def apply(self, logits: Array) -> Array:
        if self.anchor == "none":
            adjusted = logits * like(self.scale, logits)
        else:
            adjusted = anchored(logits, self.anchor)
            adjusted *= like(self.scale, logits)
        if np.count_nonzero(self.shift):
            adjusted += like(self.shift, logits)
        return adjusted

    def then(self, other: "Affine") -> "Affine":
        """One step that does this one and then `other`, which has no anchor."""
        return Affine(self.scale * other.scale, self.shift * other.scale + other.shift, self.anchor)


def folded(steps: Iterable[Step]) -> tuple[Step, ...]:
    """The same chain, with neighbouring affine steps made into one."""
    chain: list[Step] = []
    for step in steps:
        last = chain[-1] if chain else None
        if isinstance(last, Affine) and isinstance(step, Affine) and step.anchor == "none":
            chain[-1] = last.then(step)
        else:
            chain.append(step)
    return tuple(chain)
