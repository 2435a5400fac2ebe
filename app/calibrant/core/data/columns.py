"""Row columns as callers give them, checked and encoded. Every way in comes through here."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.outputs import NO_COLUMNS, Categorical, RowColumns
from calibrant.errors import InputError

_LARGEST = 1e15


def checked_columns(
    rows: int,
    weights: Any = None,
    groups: Any = None,
    amounts: Any = None,
    segments: Mapping[str, Any] | None = None,
) -> RowColumns:
    """The row columns of `rows` rows, from lists or arrays with one value a row."""
    if weights is None and groups is None and amounts is None and not segments:
        return NO_COLUMNS
    return RowColumns(
        None if weights is None else _weights(weights, rows),
        None if groups is None else _groups(groups, rows),
        None if amounts is None else _numbers("amounts", amounts, rows),
        _segments(segments or {}, rows),
    )


def categorical(name: str, column: Any, rows: int) -> Categorical:
    """Values as text, so that 7, 7.0 and "7" are one category. None, NaN and "" are missing."""
    if isinstance(column, Categorical):
        _one_a_row(name, column.codes, rows)
        return column
    values = _one_a_row(name, column, rows)
    if values.dtype == object:
        found: dict[Any, int] = {}
        try:
            codes = np.array([found.setdefault(value, len(found)) for value in values.tolist()])
        except TypeError:
            raise _bad_column(name, "holds lists or objects", "a name or a number") from None
        distinct = list(found)
    else:
        unique, codes = np.unique(values, return_inverse=True)
        distinct = unique.tolist()
    texts = [_as_text(value) for value in distinct]
    names = sorted(set(texts) - {""})
    place = {text: at for at, text in enumerate(names)}
    recoded = np.array([place.get(text, -1) for text in texts], np.int32)
    return Categorical(recoded[codes], tuple(names))


def _as_text(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    return "" if value is None else str(value).strip()


def _segments(segments: Mapping[str, Any], rows: int) -> dict[str, Categorical]:
    remedy = "Leave out columns that identify rows, and merge rare values."
    limits.within(len(segments), limits.SEGMENT_COLUMNS, "columns", "`segments`", remedy)
    columns = {
        str(name): categorical(f"segments.{name}", column, rows)
        for name, column in segments.items()
    }
    values = sum(len(column.values) for column in columns.values())
    limits.within(values, limits.SEGMENT_VALUES, "different values", "`segments`", remedy)
    return columns


def _groups(column: Any, rows: int) -> Vector:
    """Numbered in order of appearance. A row without a group is a group of its own."""
    values = _one_a_row("groups", column, rows)
    if values.dtype.kind not in "iu":
        codes = categorical("groups", values, rows).codes
        values = np.where(codes < 0, -1 - np.arange(rows), codes)
    _, first, members = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[members]


def _weights(column: Any, rows: int) -> Vector:
    weights = _numbers("weights", column, rows)
    if not weights.any():
        raise _bad_column("weights", "is zero in every row", "how many rows it stands for")
    return weights


def _numbers(name: str, column: Any, rows: int) -> Vector:
    values, wanted = _one_a_row(name, column, rows), "a finite number of 0 or more"
    try:
        numbers = values.astype(np.float64)
    except (TypeError, ValueError, OverflowError):
        raise _bad_column(name, "holds values that are not numbers", wanted) from None
    if (bad := ~((numbers >= 0) & (numbers < _LARGEST))).any():
        row = int(bad.argmax())
        raise _bad_column(name, f"has {numbers[row]:g} in row {row} (counting from 0)", wanted)
    return numbers


def _one_a_row(name: str, column: Any, rows: int) -> Vector:
    values = np.array(column, object) if isinstance(column, list | tuple) else np.asarray(column)
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(
            code="length_mismatch",
            cause=f"`{name}` has shape {values.shape}, but there are {rows:,} rows.",
            remedy="Send one value for each row, in the same order.",
        )
    return values.reshape(rows)


def _bad_column(name: str, found: str, wanted: str) -> InputError:
    return InputError("bad_column", f"`{name}` {found}.", f"Give each row {wanted}.")
