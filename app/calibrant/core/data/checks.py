"""The checks that a classifier's outputs pass on the way in: uploads, predict and the CLI alike.

Good values cost two vectorised passes. The row at fault is looked for only once one is known to be.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibrant.core.adjuster.inputs import DEFAULT_FLOOR
from calibrant.core.arrays import Vector
from calibrant.core.outputs import KINDS, MASKED_BELOW, Kind, Outputs
from calibrant.errors import InputError

LARGEST = -MASKED_BELOW
"""No logit or feature may be this large, so that sums of their products fit single precision."""

_ROUNDING = 1e-3
_A_ROW = {"logits": "logit a class", "probabilities": "probability a class"}


def checked_outputs(
    arrays: Mapping[str, Vector] | Mapping[Kind, Vector],
    classes: int,
    feature_width: int | None = None,
) -> Outputs:
    """Named arrays as float32 `Outputs`. Names that are not a kind of output are passed over."""
    found = {kind: arrays[kind] for kind in KINDS if kind in arrays}
    check_shapes({kind: array.shape for kind, array in found.items()}, classes, feature_width)
    return Outputs.of({kind: checked(kind, array) for kind, array in found.items()})


def check_shapes(
    shapes: Mapping[Kind, tuple[int, ...]], classes: int, feature_width: int | None = None
) -> None:
    """Refuse shapes that do not suit the model, or each other."""
    if not shapes:
        raise InputError(
            code="missing_outputs",
            cause="There are no `logits`, `probabilities` or `features`.",
            remedy="Send the classifier's outputs under one of those names.",
        )
    if "logits" in shapes and "probabilities" in shapes:
        raise InputError(
            code="conflicting_outputs",
            cause="There are both `logits` and `probabilities`.",
            remedy="Send one of them; logits are the more precise.",
        )
    for kind, shape in shapes.items():
        _check_shape(kind, shape, feature_width if kind == "features" else classes)
    check_same_rows(dict(shapes.items()))


def check_same_rows(shapes: Mapping[str, tuple[int, ...]]) -> None:
    if len({shape[:1] for shape in shapes.values()}) > 1:
        found = " and ".join(f"`{name}` has shape {shape}" for name, shape in shapes.items())
        raise InputError(
            code="length_mismatch",
            cause=f"The arrays differ in length: {found}.",
            remedy="Send one row of each for every input, in the same order.",
        )


def _check_shape(kind: Kind, shape: tuple[int, ...], width: int | None) -> None:
    if shape[:1] == (0,):
        raise InputError("no_rows", f"`{kind}` has no rows.", "Send at least one.")
    if kind != "features" and width == 2 and shape and shape[1:] in ((), (1,)):
        return
    if len(shape) != 2 or not shape[1]:
        raise InputError(
            code="wrong_shape",
            cause=f"`{kind}` has shape {shape}, but (rows, {width or 'features'}) is needed.",
            remedy="Send a matrix with a row for each input, even if there is only one.",
        )
    if width is None or shape[1] == width:
        return
    if kind == "features":
        needs, remedy = f"head reads {width}", "Send the features that enter the last layer."
    else:
        needs = f"model has {width} classes"
        remedy = f"Send one {_A_ROW[kind]}, in the order the classes were registered."
    if shape[0] == width:
        remedy += f" If the array is transposed, send it as {shape[::-1]}."
    cause = f"Each row has {shape[1]} {kind} (shape {shape}), but the {needs}."
    raise InputError("wrong_width", cause, remedy)


def checked(kind: Kind, rows: Vector, first_row: int = 0) -> Vector:
    """Rows of a checked shape as float32; one score a row becomes a binary model's two."""
    values = as_float32(kind, rows).reshape(len(rows), -1)
    low, high = float(values.min()), float(values.max())
    if not high < LARGEST:  # NaN fails every comparison.
        raise _bad_value(kind, values, ~(values < LARGEST), first_row)
    if kind == "features":
        if low <= MASKED_BELOW:
            raise _bad_value(kind, values, values <= MASKED_BELOW, first_row)
        return values
    if kind == "probabilities" and (low < -_ROUNDING or high > 1 + _ROUNDING):
        raise _not_probabilities(values, first_row)
    if values.shape[1] == 1:
        return np.hstack([np.zeros_like(values) if kind == "logits" else 1 - values, values])
    if kind == "probabilities":
        _check_sums(values, first_row)
    elif low <= MASKED_BELOW:
        _check_masks(values, first_row)
    return values


def as_float32(name: str, array: Vector) -> Vector:
    """In native byte order and C order. Numbers too large for the type become infinite."""
    if array.dtype == np.float32:
        return np.ascontiguousarray(array)
    if array.dtype.kind not in "fiu":
        raise InputError(
            code="wrong_type",
            cause=f"`{name}` holds values of type {array.dtype.name}, not real numbers.",
            remedy="Send floating-point numbers.",
        )
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(np.float32, order="C")


def sum_gaps(probabilities: Vector) -> Vector:
    """How far each row's sum is from 1."""
    sums = probabilities @ np.ones(probabilities.shape[1], probabilities.dtype)
    return np.asarray(np.abs(sums - 1))


def sum_tolerance(classes: int) -> float:
    """The gap that rounding each probability to two decimals can leave."""
    return min(0.5, 0.01 + 0.005 * classes)


def row_name(index: int) -> str:
    return f"Row {index} (counting from 0)"


def _first(flags: Vector) -> tuple[int, int]:
    return divmod(int(flags.argmax()), len(flags[0]))


def _bad_value(kind: Kind, values: Vector, bad: Vector, first_row: int) -> InputError:
    row, column = _first(bad)
    value = values[row, column]
    found = "NaN, or no value," if np.isnan(value) else f"{value:+g}"
    remedy = f"Fix or drop that row: values must be finite and under {LARGEST:g} in size."
    return InputError(
        code="out_of_range" if np.isfinite(value) else "not_finite",
        cause=f"{row_name(first_row + row)} of `{kind}` has {found} in column {column}.",
        remedy=remedy + (" A logit of -inf masks its class." if kind == "logits" else ""),
    )


def _not_probabilities(values: Vector, first_row: int) -> InputError:
    row, column = _first((values < -_ROUNDING) | (values > 1 + _ROUNDING))
    return InputError(
        code="not_probabilities",
        cause=f"{row_name(first_row + row)} of `probabilities` has {values[row, column]:g} in "
        f"column {column}, which is not between 0 and 1.",
        remedy="Send logits and log-probabilities as `logits`; divide percentages by 100.",
    )


def _check_sums(values: Vector, first_row: int) -> None:
    off = sum_gaps(values) > sum_tolerance(values.shape[1])
    if off.any():
        row = int(off.argmax())
        raise InputError(
            code="not_probabilities",
            cause=f"{row_name(first_row + row)} of `probabilities` sums to "
            f"{values[row].sum():.4g}, not 1.",
            remedy="Send every class's probability, unrounded, or send the scores as `logits`.",
        )


def _check_masks(values: Vector, first_row: int) -> None:
    hopeless = values.max(axis=1) <= MASKED_BELOW
    if hopeless.any():
        raise InputError(
            code="masked_row",
            cause=f"{row_name(first_row + int(hopeless.argmax()))} of `logits` masks every class.",
            remedy=f"Drop that row, or leave one of its logits above {MASKED_BELOW:g}.",
        )


_HALF_EXPONENT = 0x7C00
_MOST_DECIMALS = 7
_TELLING_ROWS = 30
"""One score a row can lie in [0, 1] by chance; this many do not."""


class DatasetValidator:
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
