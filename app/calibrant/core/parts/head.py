"""The last layers of a classifier: features in, logits out."""

from dataclasses import dataclass

from calibrant.core.arrays import Array, Vector, like, namespace
from calibrant.core.parts.base import stored


@stored("head")
@dataclass(frozen=True, slots=True)
class Head:
    """`features @ weight.T + bias`, after one ReLU layer if there is a `hidden` one."""

    weight: Vector
    bias: Vector
    hidden: "Head | None" = None

    @property
    def width(self) -> int:
        """The number of features that it reads."""
        return int((self.hidden or self).weight.shape[1])

    def apply(self, features: Array) -> Array:
        if self.hidden is not None:
            inner = self.hidden.apply(features)
            features = namespace(inner).maximum(inner, like(0.0, inner))
        logits = features @ like(self.weight, features).T
        logits += like(self.bias, features)
        return logits
