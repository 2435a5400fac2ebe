"""What a classifier puts out for a batch of inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from calibrant.core.arrays import Array

Kind: TypeAlias = Literal["logits", "probabilities", "features"]
KINDS: tuple[Kind, ...] = get_args(Kind)

UNLABELLED = -1
"""The label of a row whose class is not known."""

MASKED_BELOW = -1e8
"""A logit this low rules its class out of the row."""


@dataclass(frozen=True, slots=True)
class Outputs:
    """Logits or probabilities [N, K], features [N, D], or one of the first two with features.

    Values were checked where they entered. They may be any float type, and memory-mapped.
    """

    logits: Array | None = None
    probabilities: Array | None = None
    features: Array | None = None

    @property
    def arrays(self) -> dict[Kind, Array]:
        """The arrays that are present, by name."""
        return {kind: array for kind in KINDS if (array := getattr(self, kind)) is not None}

    @property
    def kind(self) -> Kind:
        """The array that logits come from."""
        if self.logits is not None:
            return "logits"
        return "features" if self.probabilities is None else "probabilities"

    def __len__(self) -> int:
        return len(getattr(self, self.kind))

    def __getitem__(self, rows: slice | Array) -> "Outputs":
        return self.map(lambda array: array[rows])

    def map(self, function: Callable[[Array], Array]) -> "Outputs":
        return Outputs(**{kind: function(array) for kind, array in self.arrays.items()})
