"""What a classifier puts out for a batch of inputs, and the row columns that go with it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from calibrant.core.arrays import Array, Vector

Kind: TypeAlias = Literal["logits", "probabilities", "features"]
KINDS: tuple[Kind, ...] = get_args(Kind)

Task: TypeAlias = Literal["multiclass", "multilabel"]
"""Whether a row has exactly one class, or any number of them, which are then called tags."""

UNLABELLED = -1
"""The label of a row whose class is not known."""

OUT_OF_SCOPE = -2
"""The label of a row that is known to belong to none of the classes."""

MASKED_BELOW = -1e8
"""A logit this low rules its class out of the row."""


@dataclass(frozen=True, slots=True)
class Categorical:
    """A column of categories. Each code is an index into `values`, or -1 where it is missing."""

    codes: Vector
    values: tuple[str, ...]

    def positions(self, index: Mapping[str, int]) -> Vector:
        """What `index` gives for each row's value, and -1 where that is missing or not in it."""

        def find(name: str) -> int:
            if name in index:
                return index[name]
            return next((index[other] for other in other_spellings(name) if other in index), -1)

        codes, names = self.codes, self.values
        if len(codes) < len(names):
            return np.array([find(names[code]) if code >= 0 else -1 for code in codes.tolist()])
        return np.array([*map(find, names), -1]).take(codes)


def other_spellings(value: str) -> tuple[str, ...]:
    """How else a boolean or a whole number is written: pandas' `True` and `7.0`, or R's `TRUE`."""
    if (word := value.lower()) in ("true", "false"):
        return word, word.title(), word.upper()
    whole = value.removesuffix(".0")
    return (whole, f"{whole}.0") if whole.removeprefix("-").isdigit() else ()


@dataclass(frozen=True, slots=True)
class RowColumns:
    """What is known of each row besides the classifier's outputs. Always numpy, on the host."""

    weights: Vector | None = None
    """How many rows each one stands for."""
    groups: Vector | None = None
    """An integer a row. Rows with the same one share a fold."""
    amounts: Vector | None = None
    """What is at stake in each row."""
    segments: Mapping[str, Categorical] = field(default_factory=dict)
    """Categories to calibrate and report by."""

    def __getitem__(self, rows: slice | Vector) -> "RowColumns":
        if self is NO_COLUMNS:
            return self
        weights, groups, amounts = (
            None if column is None else column[rows]
            for column in (self.weights, self.groups, self.amounts)
        )
        segments = {
            name: Categorical(column.codes[rows], column.values)
            for name, column in self.segments.items()
        }
        return RowColumns(weights, groups, amounts, segments)


NO_COLUMNS = RowColumns()


@dataclass(frozen=True, slots=True)
class Outputs:
    """Logits or probabilities [N, K], features [N, D], or one of the first two with features.

    Values were checked where they entered. They may be any float type, and memory-mapped.
    """

    logits: Array | None = None
    probabilities: Array | None = None
    features: Array | None = None
    columns: RowColumns = NO_COLUMNS
    may_mask: bool = True
    """False once it is known that no logit is masked, which spares each chunk a look."""

    @classmethod
    def of(cls, arrays: Mapping[Any, Array], columns: RowColumns = NO_COLUMNS) -> "Outputs":
        """From arrays by name. Names that are not a kind of output are passed over."""
        get = arrays.get
        return cls(get("logits"), get("probabilities"), get("features"), columns)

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

    @property
    def nbytes(self) -> int:
        """The size of the arrays of outputs."""
        scores = self.probabilities if self.logits is None else self.logits
        size = 0 if scores is None else scores.nbytes
        return int(size if self.features is None else size + self.features.nbytes)

    def __len__(self) -> int:
        return len(getattr(self, self.kind))

    def __getitem__(self, rows: slice | Vector) -> "Outputs":
        return self.map(itemgetter(rows), self.columns[rows])

    def map(
        self, function: Callable[[Array], Array], columns: RowColumns | None = None
    ) -> "Outputs":
        """With `function` applied to each array of outputs, and by default the same row columns."""
        return Outputs(
            None if self.logits is None else function(self.logits),
            None if self.probabilities is None else function(self.probabilities),
            None if self.features is None else function(self.features),
            columns or self.columns,
            self.may_mask,
        )
