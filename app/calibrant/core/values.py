"""The checks that a classifier's outputs pass on the way in: uploads, predict and the CLI alike.

Good values cost two vectorised passes. The row at fault is looked for only once one is known to be.
"""

from collections.abc import Mapping

import numpy as np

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
    return Outputs(**{kind: checked(kind, array) for kind, array in found.items()})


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
