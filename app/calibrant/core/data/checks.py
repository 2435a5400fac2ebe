"""The checks that a classifier's outputs pass on the way in: uploads, predict and the CLI alike.

Good values cost two vectorised passes. The row at fault is looked for only once one is known to be.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from calibrant.core.adjuster.inputs import DEFAULT_FLOOR
from calibrant.core.arrays import Vector
from calibrant.core.outputs import KINDS, MASKED_BELOW, Kind, Outputs, Task
from calibrant.errors import InputError

LARGEST = -MASKED_BELOW
"""No logit or feature may be this large, so that sums of their products fit single precision."""

_ROUNDING = 1e-3
_FEW_VALUES = 1 << 13
_A_ROW = {"logits": "logit a class", "probabilities": "probability a class"}
_ENOUGH_SCORES = 30
"""Logits that need not sum to anything can lie in [0, 1] by chance, but not this many."""
_ENOUGH_REQUEST_ROWS = 10
"""Fewer rows such as [1, 0, 0] in a request may be someone's first try, typed by hand."""


def checked_outputs(
    arrays: Mapping[str, Vector] | Mapping[Kind, Vector],
    classes: int,
    feature_width: int | None = None,
    *,
    task: Task = "multiclass",
    fitted_on: Kind | None = None,
) -> Outputs:
    """Check a request's arrays, and return them as float32 `Outputs`.

    Args:
        arrays: [rows, width] by name. Names that are not a kind of output are passed over.
        classes: The number of classes.
        feature_width: The number of features that the head reads, if there is a head.
        task: In a multi-label model each probability stands alone.
        fitted_on: The kind of outputs that the version was fitted on. If given, probabilities
            sent as `logits` are refused: always by a version that was fitted on probabilities,
            and by others when there are enough rows to be sure.

    Example:
        >>> checked_outputs({"logits": np.array([2.0])}, classes=2).logits.tolist()
        [[0.0, 2.0]]
    """
    if len(arrays) == 1 and _is_plain(logits := arrays.get("logits"), classes):
        return Outputs(logits, may_mask=False)
    found = {kind: arrays[kind] for kind in KINDS if kind in arrays}
    shapes = {kind: array.shape for kind, array in found.items()}
    check_shapes(shapes, classes, feature_width, task)
    outputs = Outputs.of({kind: checked(kind, array, 0, task) for kind, array in found.items()})
    if fitted_on and (logits := found.get("logits")) is not None:
        enough = _ENOUGH_REQUEST_ROWS if _sums_to_one(logits.shape, task) else _ENOUGH_SCORES
        if (fitted_on == "probabilities" or len(logits) >= enough) and logits.flat[0] >= 0:
            extent = _Extent(logits.shape, task)
            extent.note(logits.reshape(len(logits), -1))
            extent.refuse_probabilities()
    return outputs


def _is_plain(logits: Vector | None, classes: int) -> bool:
    """Whether every check would pass and nothing is masked, which is the usual case."""
    if logits is None or logits.shape[1:] != (classes,) or logits.dtype != np.float32:
        return False
    if not (len(logits) and logits.flags.c_contiguous):
        return False
    low, high = _extremes(logits)
    return MASKED_BELOW < low < 0 and high < LARGEST  # Probabilities are not below 0.


def _extremes(values: Vector) -> tuple[float, float]:
    """The least and the greatest, or NaN. `argmin` starts faster than `min`, but may copy."""
    if values.size > _FEW_VALUES:
        return float(values.min()), float(values.max())
    return values.item(values.argmin()), values.item(values.argmax())


def flat_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """[batch, tokens, width] as [batch * tokens, width]. Other shapes stay as they are."""
    return (math.prod(shape[:-1]), shape[-1]) if len(shape) > 2 else shape


def token_shape(shapes: Mapping[Any, tuple[int, ...]]) -> tuple[int, ...] | None:
    """The (batch, tokens, ...) that outputs share; None for rows, and for [rows, 1, width]."""
    leading = {shape[:-1] if math.prod(shape[1:-1]) != 1 else None for shape in shapes.values()}
    if len(leading) > 1:
        raise _length_mismatch(shapes)
    return leading.pop() if leading else None


def flattened(arrays: Mapping[Any, Vector]) -> tuple[dict[Any, Vector], tuple[int, ...] | None]:
    """Outputs with extra axes as rows, and the `token_shape` to give their answers in.

    Example:
        >>> rows, shape = flattened({"logits": np.zeros((2, 5, 3))})
        >>> rows["logits"].shape, shape
        ((10, 3), (2, 5))
    """
    shape = token_shape({kind: arrays[kind].shape for kind in KINDS if kind in arrays})
    return {
        name: array.reshape(flat_shape(array.shape)) if name in KINDS else array
        for name, array in arrays.items()
    }, shape


def for_each_token(name: str, column: Any, shape: tuple[int, ...]) -> Vector:
    """A value for each flattened row, from one for each token or one for each sequence."""
    values = np.array(column, object) if isinstance(column, list | tuple) else np.asarray(column)
    if values.shape == shape[:1]:
        return values.repeat(math.prod(shape[1:]))
    if values.shape not in (shape, (math.prod(shape),)):
        cause = f"`{name}` has shape {values.shape}, but the outputs' rows have shape {shape}."
        raise InputError("length_mismatch", cause, "Send a value for each token, or each sequence.")
    return values.reshape(-1)


def check_shapes(
    shapes: Mapping[Kind, tuple[int, ...]],
    classes: int,
    feature_width: int | None = None,
    task: Task = "multiclass",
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
        _check_shape(kind, shape, feature_width if kind == "features" else classes, task)
    check_same_rows(dict(shapes.items()))


def check_same_rows(shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Refuse arrays, given by their shapes, that differ in length."""
    if len({shape[:1] for shape in shapes.values()}) > 1:
        raise _length_mismatch(shapes)


def _length_mismatch(shapes: Mapping[str, tuple[int, ...]]) -> InputError:
    found = " and ".join(f"`{name}` has shape {shape}" for name, shape in shapes.items())
    return InputError(
        code="length_mismatch",
        cause=f"The arrays differ in length: {found}.",
        remedy="Send one row of each for every input, in the same order.",
    )


def _check_shape(kind: Kind, shape: tuple[int, ...], width: int | None, task: Task) -> None:
    if shape[:1] == (0,):
        raise InputError("no_rows", f"`{kind}` has no rows.", "Send at least one.")
    if kind != "features" and (width, task) == (2, "multiclass") and shape and _is_lone(shape):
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


def checked(kind: Kind, rows: Vector, first_row: int = 0, task: Task = "multiclass") -> Vector:
    """Rows of a checked shape as float32; one score a row becomes a binary model's two."""
    values = as_float32(kind, rows).reshape(len(rows), -1)
    low, high = _extremes(values)
    if not high < LARGEST:  # NaN fails every comparison.
        raise _bad_value(kind, values, ~(values < LARGEST), first_row)
    if kind == "features":
        if low <= MASKED_BELOW:
            raise _bad_value(kind, values, values <= MASKED_BELOW, first_row)
        return values
    if kind == "probabilities" and (low < -_ROUNDING or high > 1 + _ROUNDING):
        raise _not_probabilities(values, first_row)
    if task == "multilabel":
        return values
    if values.shape[1] == 1:
        pair = np.empty((2, len(values)), np.float32)  # Predicting reads a column at a time.
        pair[0], pair[1] = 0 if kind == "logits" else 1 - values[:, 0], values[:, 0]
        return pair.T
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


def _is_lone(shape: tuple[int, ...]) -> bool:
    """Whether there is one score a row."""
    return shape[1:] in ((), (1,))


def _sums_to_one(shape: tuple[int, ...], task: Task) -> bool:
    """Whether each row of probabilities of this shape must."""
    return task == "multiclass" and not _is_lone(shape)


def _row_sums(values: Vector) -> Vector:
    if values.shape[1] == 2:
        return np.asarray(values[:, 0] + values[:, 1])
    return np.asarray(values @ np.ones(values.shape[1], np.float32))


def _sum_tolerance(classes: int) -> float:
    """The gap from 1 that rounding each probability to two decimals can leave."""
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
    sums, tolerance = _row_sums(values), _sum_tolerance(values.shape[1])
    if sums.min() < 1 - tolerance or sums.max() > 1 + tolerance:
        row = int(((sums < 1 - tolerance) | (sums > 1 + tolerance)).argmax())
        raise InputError(
            code="not_probabilities",
            cause=f"{row_name(first_row + row)} of `probabilities` sums to "
            f"{values[row].sum():.4g}, not 1.",
            remedy="Send every class's probability, unrounded, or send the scores as `logits`. "
            "If a row can have several classes, register the model with the task `multilabel`.",
        )


def _check_masks(values: Vector, first_row: int) -> None:
    hopeless = values.max(axis=1) <= MASKED_BELOW
    if hopeless.any():
        raise InputError(
            code="masked_row",
            cause=f"{row_name(first_row + int(hopeless.argmax()))} of `logits` masks every class.",
            remedy=f"Drop that row, or leave one of its logits above {MASKED_BELOW:g}.",
        )


@dataclass(slots=True)
class _Extent:
    """The range of some scores and of their rows' sums, which tells probabilities from logits."""

    shape: tuple[int, ...]
    task: Task
    low: float = math.inf
    high: float = -math.inf
    least_sum: float = math.inf
    most_sum: float = -math.inf

    def note(self, values: Vector) -> None:
        self.low = min(self.low, float(values.min()))
        self.high = max(self.high, float(values.max()))
        if self.low >= -_ROUNDING and _sums_to_one(self.shape, self.task):
            sums = _row_sums(values)
            self.least_sum = min(self.least_sum, float(sums.min()))
            self.most_sum = max(self.most_sum, float(sums.max()))

    def gap(self, total: float) -> float:
        """How far a row's sum is from `total` at most, as a share of it."""
        return max(self.most_sum / total - 1, 1 - self.least_sum / total, 0.0)

    def are_shares_of(self, total: float) -> bool:
        tolerance = _sum_tolerance(self.shape[-1])
        return self.low >= 0 and self.high <= total and self.gap(total) <= tolerance

    def refuse_probabilities(self) -> None:
        rows = f"All {self.shape[0]:,} rows" if self.shape[0] > 1 else "The values"
        has_sums = _sums_to_one(self.shape, self.task)
        if self.are_shares_of(1):
            raise InputError(
                code="probabilities_as_logits",
                cause=f"{rows} of `logits` lie between 0 and 1{' and sum to 1' * has_sums}, so "
                "they are probabilities.",
                remedy="Send them as `probabilities` (input=probabilities for a table or an npy).",
            )
        # A logit of 20 is a probability within 2e-9 of 1: no model gives that and none below 0.
        if self.are_shares_of(100) and (self.gap(100) < 0.03 if has_sums else self.high > 20):
            raise InputError(
                code="percentages_as_logits",
                cause=f"{rows} of `logits` lie between 0 and 100{' and sum to 100' * has_sums}, "
                "so they are percentages.",
                remedy="Divide them by 100, and send them as `probabilities`.",
            )


_HALF_EXPONENT = 0x7C00
_MOST_DECIMALS = 7
_MOST_LEVELS = 4096
"""The finest step, other than a power of ten, that is looked for is 1/4096."""


class DatasetValidator:
    """Checks one array of a dataset a block at a time, in order.

    Args:
        kind: What the array holds.
        shape: Its shape, already checked. The attribute is the shape that is stored.
        dtype: Its type. The attribute is the type that is stored.
        task: In a multi-label model each probability stands alone.
    """

    def __init__(
        self,
        kind: Kind,
        shape: tuple[int, ...],
        dtype: np.dtype[np.generic],
        task: Task = "multiclass",
    ) -> None:
        self.kind, self._task = kind, task
        self._is_lone = kind != "features" and _is_lone(shape)
        is_half = dtype.kind == "f" and dtype.itemsize == 2
        self.shape = (shape[0], 2) if self._is_lone else shape
        self.dtype = np.dtype(np.float16 if is_half and not self._is_lone else np.float32)
        self._rows = 0
        self._extent = _Extent(shape, task)
        self._precision = _Precision(np.float16 if is_half else np.float32)

    def checked(self, block: Vector) -> Vector:
        """The block as it is stored."""
        first_row, self._rows = self._rows, self._rows + len(block)
        is_settled = self.kind == "features" or (self.kind == "logits" and self._extent.low < 0)
        if block.dtype == self.dtype == np.float16 and is_settled and _finite(block):
            return block
        values = checked(self.kind, block, first_row, self._task)
        given = values[:, 1:] if self._is_lone else values
        if not is_settled:
            self._extent.note(given)
        if self.kind == "probabilities":
            self._precision.note(given)
        return block if self.dtype == np.float16 else values

    def conclude(self) -> list[str]:
        """Refuse probabilities that were sent as logits, and warn of what is only doubtful."""
        rows, extent = self.shape[0], self._extent
        if self.kind == "probabilities" and extent.gap(1) > 0.05:
            return [
                f"Some rows of probabilities miss a sum of 1 by as much as {extent.gap(1):.2f}. "
                "They are rescaled; send every class, with more decimals, if you can."
            ]
        if self.kind != "logits" or extent.low < 0:
            return []
        has_sums = _sums_to_one(extent.shape, self._task)
        if rows > 1 if has_sums else math.prod(extent.shape) >= _ENOUGH_SCORES:
            extent.refuse_probabilities()
        if extent.high <= 1 and rows >= _ENOUGH_SCORES:
            return [
                "Every logit lies between 0 and 1. If they came through a sigmoid, send its inputs."
            ]
        if not has_sums and extent.high <= 100 and rows >= _ENOUGH_SCORES:
            return ["No logit is negative. If they are percentages, send them as probabilities."]
        return []

    @property
    def floor(self) -> float:
        """What a probability of 0 stands for: a tenth of the least step that the data can show.

        Half a step is the most that it can have been, and most small probabilities are far smaller.
        """
        if self.kind != "probabilities":
            return DEFAULT_FLOOR
        step = self._precision.type_step
        if self._rows >= _ENOUGH_SCORES and (levels := self._precision.levels):
            # However coarse the step, a row's zeros together stand for little.
            step = min(1 / levels, max(1 / self.shape[1], 0.01))
        return max(step / 10, DEFAULT_FLOOR)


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
    distinct: Vector | None = field(default_factory=lambda: np.zeros(0, np.float32))
    """The different values, until there are too many to be multiples of a coarse step."""

    @property
    def type_step(self) -> float:
        """The step of the decimals or the number type that the values were kept in."""
        if self.decimals <= _MOST_DECIMALS:
            return 10.0**-self.decimals
        if self.saturates:
            return float(np.finfo(np.float16 if self.fits_half else np.float32).epsneg)
        if self.fits_half:
            return float(np.finfo(np.float16).smallest_subnormal)
        return min(self.least, 0.01) if self.has_zeros else 0.0

    @property
    def levels(self) -> int | None:
        """The least n such that all are multiples of 1/n: 256 for 8 bits, k for k neighbours."""
        if self.distinct is None:
            return None
        values = self.distinct[(self.distinct > 0) & (self.distinct < 1)].astype(np.float64)
        rounding = 0.5 * 10.0**-self.decimals + self.fits_half * 2.0**-11 * values + 2e-7
        levels = np.arange(1, _MOST_LEVELS + 1)
        errors = np.full(len(levels), 1e-7)
        for value, allowed in zip(values, rounding, strict=True):
            error = np.abs(np.maximum(np.round(value * levels), 1) / levels - value)
            levels, errors = levels[error <= allowed], np.maximum(errors, error)[error <= allowed]
            if not len(levels):
                return None
        chance = 2 * errors * levels  # That one value fits so well by accident.
        levels = levels[(chance < 0.3) & (chance ** len(values) < 1e-6) | (len(values) == 0)]
        return int(levels[0]) if len(levels) else None

    def note(self, values: Vector) -> None:
        positive = values > 0
        self.has_zeros |= not positive.all()
        self.saturates |= values.shape[1] == 1 and bool(values.max() >= 1)
        self.least = min(self.least, float(np.where(positive, values, 1).min()))
        if self.fits_half and self.dtype != np.float16:
            self.fits_half = np.array_equal(values.astype(np.float16), values)
        while self.decimals <= _MOST_DECIMALS and not self._is_rounded(values):
            self.decimals += 1
        if self.distinct is not None:
            is_coarse = self.least >= 0.9 / _MOST_LEVELS
            found = np.union1d(self.distinct, values) if is_coarse else None
            self.distinct = found if found is not None and len(found) <= 4 * _MOST_LEVELS else None

    def _is_rounded(self, values: Vector) -> bool:
        rounded = np.round(values.astype(np.float64), self.decimals)
        return np.array_equal(rounded.astype(self.dtype), values)


def _finite(halves: Vector) -> bool:
    """By their bits, which is twenty times faster than arithmetic on float16."""
    return bool((halves.view(np.uint16) & _HALF_EXPONENT).max() < _HALF_EXPONENT)
