"""What can be told only from a whole dataset: whether it is the kind it says, and how precise."""

import math

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.outputs import Kind
from calibrant.core.parts.intake import DEFAULT_FLOOR
from calibrant.core.values import checked, sum_gaps, sum_tolerance
from calibrant.errors import InputError

_HALF_EXPONENT = 0x7C00
_HALF_STEP = float(np.finfo(np.float16).smallest_subnormal)
_COARSEST_STEP = 0.01
_TELLING_ROWS = 30
"""One score a row can lie in [0, 1] by chance; this many do not."""


class Survey:
    """Checks one array of a dataset a block at a time, in order."""

    def __init__(self, kind: Kind, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> None:
        self.kind = kind
        self._is_single = kind != "features" and shape[1:] in ((), (1,))
        self._is_half = dtype.kind == "f" and dtype.itemsize == 2
        self.shape = (shape[0], 2) if self._is_single else shape
        self.dtype = np.dtype(np.float16 if self._is_half and not self._is_single else np.float32)
        self._rows = 0
        self._in_unit_range = kind != "features"
        self._widest_gap = 0.0
        self._least = 1.0
        self._has_zeros = False
        self._decimals = 2

    def checked(self, block: Vector) -> Vector:
        """The block as it is stored."""
        first_row, self._rows = self._rows, self._rows + len(block)
        if block.dtype == self.dtype == np.float16 and not self._in_unit_range and _finite(block):
            return block
        values = checked(self.kind, block, first_row)
        if self.kind == "probabilities":
            self._note_precision(values)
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
        """What a probability of 0 stands for: half the least step that the data can show."""
        if self.kind != "probabilities":
            return DEFAULT_FLOOR
        if self._decimals <= 7:
            step = 10.0**-self._decimals
        elif self._has_zeros:
            step = min(self._least, _COARSEST_STEP)
        else:
            step = _HALF_STEP if self._is_half else 0.0
        return max(min(step, self._least) / 2, DEFAULT_FLOOR)

    def _note_precision(self, values: Vector) -> None:
        positive = values > 0
        self._has_zeros = self._has_zeros or not positive.all()
        self._least = min(self._least, float(np.where(positive, values, math.inf).min()))
        while self._decimals <= 7 and not _is_rounded(values, self._decimals):
            self._decimals += 1


def _finite(halves: Vector) -> bool:
    """By their bits, which is twenty times faster than arithmetic on float16."""
    return bool((halves.view(np.uint16) & _HALF_EXPONENT).max() < _HALF_EXPONENT)


def _is_rounded(values: Vector, decimals: int) -> bool:
    rounded = np.round(values.astype(np.float64), decimals).astype(np.float32)
    return bool(np.array_equal(rounded, values))
