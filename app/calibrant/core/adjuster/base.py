"""The roles that a part can play, and the names that parts are stored under."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

from calibrant.core.arrays import Array, Vector, best_columns, copied

T = TypeVar("T")
C = TypeVar("C", bound=type)

STORED: dict[str, type] = {}

_FEW_CLASSES = 100
"""Up to here, the expected loss of every decision measured faster than ruling rows out."""


def stored(name: str) -> Callable[[C], C]:
    """Let a dataclass be saved. `name` and its field names are then part of the file format.

    Fields hold numpy arrays, JSON scalars, stored dataclasses, and tuples or dicts of those.
    """

    def register(cls: C) -> C:
        STORED[name] = cls
        return cls

    return register


class Step(Protocol):
    """Finite logits in, finite logits out, so steps chain. Rows do not affect each other."""

    def apply(self, logits: Array) -> Array:
        """New logits; the argument is left as it was."""


class Penalty(ABC):
    """What each decision loses under each true class: a cost table, or a hierarchy's distances.

    Decisions are numbered as the classes are, followed by the `actions`. As an adjuster's rule,
    a penalty decides by the least expected loss.
    """

    objective: ClassVar[Literal["cost", "lca"]]
    needs: ClassVar[tuple[str, ...]] = ()
    """The row columns that its losses depend on."""
    actions: tuple[str, ...]
    """Decisions that are not classes, such as "send to review"."""

    def at(self, amounts: Vector | float | None) -> "Penalty":
        """The penalty for rows with these amounts, or for rows that all have one amount."""
        return self

    @abstractmethod
    def between(self, true: Vector, decided: Vector) -> Vector:
        """The loss of each decision. The arguments broadcast."""

    @abstractmethod
    def expected(self, probabilities: Array) -> Array:
        """The expected loss of every decision: [N, K] to [N, K + actions]."""

    def settles(self, likeliest: Array, probabilities: Array) -> Array:
        """Flags [N] for rows whose likeliest class surely loses least, found without `expected`."""
        return likeliest < 0

    def cheapest(self, probabilities: Array) -> Array:
        """Each row's decision of least expected loss."""
        return best_columns(-self.expected(probabilities))

    def least(self, likeliest: Array, probabilities: Array) -> Array:
        """The same as `cheapest`, sparing the rows that `settles` flags."""
        if probabilities.shape[1] <= _FEW_CLASSES:
            return self.cheapest(probabilities)
        decided = copied(likeliest)
        open_rows = ~self.settles(likeliest, probabilities)
        if open_rows.any():
            decided[open_rows] = self.cheapest(probabilities[open_rows])
        return decided


class lazy(Generic[T]):
    """Like `functools.cached_property`, whose one lock for all instances (before Python 3.12)
    would make a small prediction wait for a large report in another thread."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type) -> T:
        if instance is None:
            return self  # type: ignore[return-value]  # As `help` and `inspect` expect.
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value
