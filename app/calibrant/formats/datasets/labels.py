"""Labels as people have them (names, indices, booleans, one-hot rows) to column indices."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import row_name
from calibrant.core.outputs import UNLABELLED
from calibrant.errors import InputError
from calibrant.formats.arrays.lazy import LazyArray
from calibrant.formats.names import Names, listed, quoted
from calibrant.formats.tables.numbers import parse_number

LabelsAre: TypeAlias = Literal["names", "indices"]
Label: TypeAlias = str | float | None

_IGNORED = (-1, -100)
_ABSENT = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "null", "NULL", "None"}
_BOOLEANS = {"false": 0, "true": 1}


class RawLabels:
    """Labels as they were given, gathered a batch at a time. Each distinct one is read once.

    With `is_text` they come from a format such as CSV, in which 1 and "1" look alike.
    """

    def __init__(self, values: Iterable[Any] = (), *, is_text: bool = False) -> None:
        self.is_text = is_text
        self.distinct: dict[Label, int] = {}
        self._codes = array("i")
        self.extend(values)

    def __len__(self) -> int:
        return len(self._codes)

    @property
    def codes(self) -> Vector:
        """Each row's position in `distinct`."""
        return np.frombuffer(self._codes, np.intc)

    def extend(self, values: Iterable[Any]) -> None:
        for value in values:
            code = self.distinct.get(value) if type(value) in (str, int) else None
            self._codes.append(self._code(self._scalar(value)) if code is None else code)

    def extend_array(self, block: Vector) -> None:
        """A vector, a column, or one-hot rows."""
        if block.size != len(block):
            block = _hot_columns(block, len(self))
        values, inverse = np.unique(block.reshape(-1), return_inverse=True)
        codes = np.array([self._code(self._scalar(value)) for value in values.tolist()], np.intc)
        self._codes.frombytes(codes[inverse].tobytes())

    def _scalar(self, value: Any) -> Label:
        if isinstance(value, list) and value:
            if len(value) == 1 and not isinstance(value[0], list):
                return self._scalar(value[0])
            if all(isinstance(entry, int | float) for entry in value):
                return float(_hot_columns(np.array([value]), len(self))[0])
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, str):
            return value[: 2 * limits.CLASS_NAME_LENGTH]
        if value is None or isinstance(value, int | float):
            return value if value == value else None
        cause = f"{row_name(len(self))} of `labels` is neither a name nor a number."
        raise InputError("unknown_label", cause, "Give each row's class name or column index.")

    def _code(self, label: Label) -> int:
        code = self.distinct.setdefault(label, len(self.distinct))
        if code > 2 * limits.CLASSES:
            cause = f"`labels` has more than {code - 1:,} different values."
            raise InputError("unknown_label", cause, "Give each row's class, not its id or score.")
        return code


def labels_of(labels: LazyArray, classes: int) -> RawLabels:
    if not labels.shape or labels.shape[1:] not in ((), (1,), (classes,)):
        raise InputError(
            code="wrong_shape",
            cause=f"`labels` has shape {labels.shape}.",
            remedy=f"Send one label a row, or one-hot rows of {classes}.",
        )
    limits.within(labels.shape[0], limits.ROWS, "rows", "`labels`", "Send a sample of them.")
    found = RawLabels()
    for block in labels.blocks():
        found.extend_array(block)
    return found


def resolve_labels(
    labels: RawLabels, classes: Sequence[str], labels_are: LabelsAre | None = None
) -> Vector:
    """Column indices as int64, with UNLABELLED for -1, -100 and labels that are absent.

    Strings are names and numbers are indices. Numbers that could also be names must be declared.
    """
    reader = _Reader.of(classes)
    given = list(labels.distinct)
    by_name = [reader.as_name(label) for label in given]
    by_index = [reader.as_index(label) for label in given]
    if labels_are is not None:
        chosen = by_name if labels_are == "names" else by_index
    elif labels.is_text:
        chosen = by_index if all(map(reader.may_be_index, given)) else by_name
        if None in chosen and None not in by_name:
            chosen = by_name
    else:
        readings = zip(given, by_name, by_index, strict=True)
        chosen = [name if isinstance(label, str) else index for label, name, index in readings]
    if labels_are is None and None not in by_name and chosen != by_name:
        raise _ambiguous(next(x for x, a, b in zip(given, chosen, by_name, strict=True) if a != b))
    if None in chosen:
        is_numbered = labels_are != "names" and None not in by_index
        raise _unknown(labels, chosen, classes, is_numbered)
    return np.array(chosen, np.int64)[labels.codes]


@dataclass(frozen=True, slots=True)
class _Reader:
    """The two readings of a label: a column, UNLABELLED, or None if it cannot be read so."""

    classes: int
    names: Names
    numbered: dict[float, int | None]
    """The class whose name is each number; None where two are, such as "1" and "1.0"."""

    @classmethod
    def of(cls, classes: Sequence[str]) -> "_Reader":
        numbered: dict[float, int | None] = {}
        for column, name in enumerate(classes):
            if (number := _number(name)) is not None:
                numbered[number] = None if number in numbered else column
        return cls(len(classes), Names(classes), numbered)

    def as_name(self, label: Label) -> int | None:
        if isinstance(label, str) and (column := self.names.find(label)) is not None:
            return column
        if (number := _number(label)) in self.numbered:
            return self.numbered[number]
        return UNLABELLED if _is_absent(label) or number in _IGNORED else None

    def as_index(self, label: Label) -> int | None:
        number = _number(label)
        if _is_absent(label) or number in _IGNORED:
            return UNLABELLED
        is_index = number is not None and 0 <= number < self.classes and number == int(number)
        return int(number) if number is not None and is_index else None

    def may_be_index(self, label: Label) -> bool:
        """Whether text is a number, and not a class's own odd spelling of one, such as 001."""
        if isinstance(label, str) and self.names.find(label) is not None:
            number = _number(label)
            return number is not None and f"{number:.0f}" == label.strip()
        return _is_absent(label) or _number(label) is not None


def _is_absent(label: Label) -> bool:
    return label is None or (isinstance(label, str) and label.strip() in _ABSENT)


def _number(label: Label) -> float | None:
    if not isinstance(label, str):
        return label
    number = _BOOLEANS.get(label.strip().lower(), parse_number(label, "."))
    number = parse_number(label, ",") if number is None else number
    return number if number == number else None


def _hot_columns(rows: Vector, first_row: int) -> Vector:
    """Where the 1 is in each row; NaN for a row of zeros."""
    ones = rows == 1
    count = ones.sum(axis=1)
    bad = (count > 1) | ~(ones | (rows == 0)).all(axis=1)
    if bad.any():
        raise InputError(
            code="not_one_hot",
            cause=f"{row_name(first_row + int(bad.argmax()))} of `labels` is not one-hot.",
            remedy="Give each row one class. For soft labels, send labels.argmax(axis=1).",
        )
    return np.where(count == 1, ones.argmax(axis=1), np.nan)


def _shown(label: Label) -> str:
    return quoted(label) if isinstance(label, str) else str(label).removesuffix(".0")


def _ambiguous(label: Label) -> InputError:
    return InputError(
        code="ambiguous_labels",
        cause=f"The label {_shown(label)} is the name of a class, but numbers stand for columns.",
        remedy="Say which with labels_are=names or labels_are=indices.",
    )


def _unknown(
    labels: RawLabels, columns: list[int | None], classes: Sequence[str], is_numbered: bool
) -> InputError:
    given, count = list(labels.distinct), len(classes)
    numbers = [_number(x) for x, c in zip(given, columns, strict=True) if c != UNLABELLED]
    if count in numbers and all(n is not None and n % 1 == 0 and 1 <= n <= count for n in numbers):
        return InputError(
            code="one_based_labels",
            cause=f"The labels lie between 1 and {count}, so they look one-based.",
            remedy=f"Subtract 1 from each: column indices run from 0 to {count - 1}.",
        )
    bad = np.array([column is None for column in columns])[labels.codes]
    row = int(bad.argmax())
    return InputError(
        code="unknown_label",
        cause=f"{row_name(row)} has the label {_shown(given[labels.codes[row]])}, which is not a "
        f"class; {bad.sum():,} of {len(bad):,} rows have such a label.",
        remedy="If these strings are column indices, say labels_are=indices."
        if is_numbered
        else f"Use the names {listed(classes)}, or the indices 0 to {count - 1}; -1 if unlabelled.",
    )
