"""What can be told only from a whole dataset: whether it is the kind it says, and how precise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.outputs import Kind
from calibrant.core.parts.intake import DEFAULT_FLOOR
from calibrant.core.values import checked, sum_gaps, sum_tolerance
from calibrant.errors import InputError

_HALF_EXPONENT = 0x7C00
_MOST_DECIMALS = 7
_TELLING_ROWS = 30
"""One score a row can lie in [0, 1] by chance; this many do not."""


class Survey:
    """Checks one array of a dataset a block at a time, in order."""

    def __init__(self, kind: Kind, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> None:
        self.kind = kind
        self._is_single = kind != "features" and shape[1:] in ((), (1,))
        is_half = dtype.kind == "f" and dtype.itemsize == 2
        self.shape = (shape[0], 2) if self._is_single else shape
        self.dtype = np.dtype(np.float16 if is_half and not self._is_single else np.float32)
        self._rows = 0
        self._in_unit_range = kind != "features"
        self._widest_gap = 0.0
        self._precision = _Precision(np.float16 if is_half else np.float32)

    def checked(self, block: Vector) -> Vector:
        """The block as it is stored."""
        first_row, self._rows = self._rows, self._rows + len(block)
        if block.dtype == self.dtype == np.float16 and not self._in_unit_range and _finite(block):
            return block
        values = checked(self.kind, block, first_row)
        if self.kind == "probabilities":
            self._precision.note(values[:, 1:] if self._is_single else values)
        elif self._in_unit_range:
            self._in_unit_range = bool(values.min() >= 0 and values.max() <= 1)
        if self._in_unit_range and not self._is_single:
            self._widest_gap = max(self._widest_gap, float(sum_gaps(values).max()))
        return block if self.dtype == np.float16 else values

    def conclude(self) -> list[str]:
        """Refuse probabilities that were sent as logits, and warn of what is only doubtful."""
        rows, classes = self.shape
        if self.kind == "probabilities" and self._widest_gap > 0.05:
            return [
                f"Some rows of probabilities miss a sum of 1 by as much as {self._widest_gap:.2f}. "
                "They are rescaled; send every class, with more decimals, if you can."
            ]
        if self.kind != "logits" or not self._in_unit_range:
            return []
        sums_to_one = rows > 1 and self._widest_gap <= sum_tolerance(classes)
        if rows >= _TELLING_ROWS if self._is_single else sums_to_one:
            raise InputError(
                code="probabilities_as_logits",
                cause=f"All {rows:,} rows of `logits` lie between 0 and 1"
                f"{'' if self._is_single else ' and sum to 1'}, so they are probabilities.",
                remedy="Send them as `probabilities` (input=probabilities for a table or an npy).",
            )
        doubt = "Every logit lies between 0 and 1. If they came through a sigmoid, send its inputs."
        return [doubt] if rows >= _TELLING_ROWS else []

    @property
    def floor(self) -> float:
        """What a probability of 0 stands for: a tenth of the least step that the data can show.

        Half a step is the most that it can have been, and most small probabilities are far smaller.
        """
        if self.kind != "probabilities":
            return DEFAULT_FLOOR
        return max(self._precision.step / 10, DEFAULT_FLOOR)


@dataclass(slots=True)
class _Precision:
    """How finely some probabilities were kept, going by their values as well as their type."""

    dtype: type[np.floating[Any]]
    decimals: int = 2
    least: float = 1.0
    has_zeros: bool = False
    fits_half: bool = True
    saturates: bool = False
    """Whether a lone probability reaches 1, so that its complement is a zero of its own."""

    @property
    def step(self) -> float:
        if self.decimals <= _MOST_DECIMALS:
            return 10.0**-self.decimals
        if self.saturates:
            return float(np.finfo(np.float16 if self.fits_half else np.float32).epsneg)
        if self.fits_half:
            return float(np.finfo(np.float16).smallest_subnormal)
        return min(self.least, 0.01) if self.has_zeros else 0.0

    def note(self, values: Vector) -> None:
        positive = values > 0
        self.has_zeros |= not positive.all()
        self.saturates |= values.shape[1] == 1 and bool(values.max() >= 1)
        self.least = min(self.least, float(np.where(positive, values, 1).min()))
        if self.fits_half and self.dtype != np.float16:
            self.fits_half = np.array_equal(values.astype(np.float16), values)
        while self.decimals <= _MOST_DECIMALS and not self._is_rounded(values):
            self.decimals += 1

    def _is_rounded(self, values: Vector) -> bool:
        rounded = np.round(values.astype(np.float64), self.decimals)
        return np.array_equal(rounded.astype(self.dtype), values)


def _finite(halves: Vector) -> bool:
    """By their bits, which is twenty times faster than arithmetic on float16."""
    return bool((halves.view(np.uint16) & _HALF_EXPONENT).max() < _HALF_EXPONENT)
