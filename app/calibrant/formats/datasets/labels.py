"""Labels as people have them (names, indices, booleans, flags, lists of names) as numbers."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any, Literal, TypeAlias

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import row_name
from calibrant.core.data.spec import ModelSpec
from calibrant.core.outputs import OUT_OF_SCOPE, UNLABELLED
from calibrant.errors import InputError
from calibrant.formats.arrays.binary import LazyArray
from calibrant.formats.names import Names, listed, quoted, split_list
from calibrant.formats.tables.delimited import parse_number

LabelsAre: TypeAlias = Literal["names", "indices", "signs"]
"""How to read numbers. As `signs`, -1 is a binary model's first class and +1 its second."""
Label: TypeAlias = str | float | None

PADDING = -100
"""PyTorch's `ignore_index`, with which Hugging Face marks padding."""

_ABSENT = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "null", "NULL", "None"}
_BOOLEANS = {"false": 0, "true": 1}
_AT_ONCE = 1 << 16


def in_batches(values: Iterable[Any], size: int = _AT_ONCE) -> Iterator[list[Any]]:
    """Lists of bounded length, so that no one call on them keeps other threads waiting."""
    rest = iter(values)
    return iter(lambda: list(islice(rest, size)), [])


class Codes(dict[Label, int]):
    """A column as a code a row, gathered in batches. The keys are its different values."""

    def __init__(self, name: str, most: int) -> None:
        self.name, self._most, self._codes = name, most, array("i")

    @property
    def codes(self) -> Vector:
        """The position of each value among the keys."""
        return np.frombuffer(self._codes, np.intc)

    def add(self, values: Sequence[Any] | Vector) -> None:
        if isinstance(values, np.ndarray) and values.dtype != object:
            distinct, inverse = np.unique(values.reshape(-1), return_inverse=True)
            codes = np.array([self[value] for value in distinct.tolist()], np.intc)
            self._codes.frombytes(codes[inverse].tobytes())
            return
        try:
            self._codes.extend(map(self.__getitem__, values))
        except TypeError:
            cause = f"{row_name(len(self._codes))} of `{self.name}` is not a name or a number."
            raise InputError("unknown_label", cause, "Give each row one.") from None

    def __missing__(self, value: Any) -> int:
        value = value.item() if isinstance(value, np.generic) else value
        value = value.decode(errors="replace") if isinstance(value, bytes) else value
        if isinstance(value, str):
            value = value[: 2 * limits.CLASS_NAME_LENGTH]
        elif not isinstance(value, int | float | None):
            value = str(value)[: limits.CLASS_NAME_LENGTH]  # Such as a date, or pandas' <NA>.
        code = self.setdefault(value if value == value else None, len(self))
        remedy = "Give each row's category, not its id or score."
        limits.within(code, self._most, "different values", f"`{self.name}`", remedy)
        return code


class RawLabels:
    """Labels as they were given, one or a list for each row. Each distinct one is read once.

    Args:
        values: The first rows.
        is_text: Whether they come from a format such as CSV, in which 1 and "1" look alike.
        tags: The classes of a multi-label model, for which text such as `a|b` is a list.
    """

    def __init__(
        self, values: Iterable[Any] = (), *, is_text: bool = False, tags: Names | None = None
    ) -> None:
        self.is_text, self._tags = is_text, tags
        self.entries = Codes("labels", 2 * limits.CLASSES)
        self._lengths = array("i")
        self.extend(values)

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def lengths(self) -> Vector:
        """How many of the `entries` each row has."""
        return np.frombuffer(self._lengths, np.intc)

    def extend(self, values: Iterable[Any]) -> None:
        for batch in in_batches(values, _AT_ONCE // 16):
            if self._tags is None and set(map(type, batch)) <= {str, int, float, bool, type(None)}:
                self.extend_array(np.array(batch, object))
                continue
            rows = list(map(self._entries_of, batch))
            self._lengths.extend(map(len, rows))
            for entries in in_batches(chain.from_iterable(rows)):
                self.entries.add(entries)
                _check_size(len(self.entries.codes))

    def extend_array(self, block: Vector) -> None:
        self.entries.add(block.reshape(-1))
        self._lengths.frombytes(np.full(len(block), block[:1].size, np.intc).tobytes())

    def flags(self, classes: int) -> LazyArray | None:
        """The rows as numbers [rows, classes], if each is that many flags or is absent."""
        numbers = [np.nan if _is_absent(label) else _number(label) for label in self.entries]
        is_full = self.lengths == classes
        if not is_full.any() or not all(n is not None and not abs(n) > 100 for n in numbers):
            return None
        if ((values := np.array(numbers, np.float16)) > 1).any():
            return None
        if not is_full.all():
            starts = (self.lengths.cumsum() - 1)[~is_full]
            if (self.lengths[~is_full] != 1).any() or (
                values[self.entries.codes[starts]] >= 0
            ).any():
                return None
        _check_size(len(self) * classes)
        flags = np.full((len(self), classes), np.nan, np.float16)
        flags[is_full] = values[self.entries.codes[is_full.repeat(self.lengths)]].reshape(
            -1, classes
        )
        return LazyArray.of(flags)

    def _entries_of(self, row: Any) -> Sequence[Any]:
        if isinstance(row, str) and self._tags is not None and self._tags.find(row) is None:
            found = split_list(row)
            is_spaced = len(found) == 1 and self._tags.find(found[0]) is None
            return found[0].split() if is_spaced else found
        if isinstance(row, np.ndarray):
            return list(row.reshape(-1).tolist())
        return list(row) if isinstance(row, list | tuple | set | frozenset) else [row]


def read_labels(
    given: RawLabels | LazyArray | Vector | Iterable[Any],
    spec: ModelSpec,
    labels_are: LabelsAre | None = None,
    out_of_scope: str | int | None = None,
    *,
    tokens: bool = False,
) -> Vector:
    """Read the labels of some rows.

    Args:
        given: A name, an index, a row of flags or a list of names for each row.
        spec: The model.
        labels_are: How to read numbers, where they could be read in two ways.
        out_of_scope: The label of rows that belong to no class.
        tokens: Whether each row holds a label for each token. The result then keeps PADDING.

    Returns:
        A column index, UNLABELLED or OUT_OF_SCOPE for each row. For a multi-label model, int8
        [rows, classes] of 1, 0 and UNLABELLED.

    Example:
        >>> read_labels(["dog", 0.0, None], ModelSpec(("cat", "dog"))).tolist()
        [1, 0, -1]
    """
    classes, is_multilabel = len(spec.classes), spec.task == "multilabel"
    if is_multilabel and out_of_scope is not None:
        cause = "`out_of_scope` has no meaning for a multi-label model."
        raise InputError("not_for_multilabel", cause, "Give such rows an empty list of labels.")
    if isinstance(given, np.ndarray) and given.dtype != object:
        given = LazyArray.of(given)
    if not isinstance(given, RawLabels | LazyArray):
        given = RawLabels(given, tags=Names(spec.classes) if is_multilabel else None)
    if isinstance(given, RawLabels) and not tokens and labels_are != "names":
        given = given.flags(classes) or given
    if isinstance(given, LazyArray):
        is_flags = given.shape[1:] == (classes,) and given.dtype.kind not in "SU" and not tokens
        if not (is_flags or tokens or (given.shape and given.shape[1:] in ((), (1,)))):
            cause = f"`labels` has shape {given.shape}."
            raise InputError("wrong_shape", cause, f"Send one label a row, or {classes} flags.")
        if is_flags:
            return _read_flags(given, is_multilabel, labels_are)
        if given.dtype.kind == "i" and given.size and not is_multilabel and not tokens:
            with suppress(InputError):  # The slower way below names the row at fault.
                return _by_table(given.whole().reshape(-1), spec, labels_are, out_of_scope)
        blocks, given = given.blocks(), RawLabels()
        for block in blocks:
            given.extend_array(block)
    if is_multilabel:
        return _tags(given, resolve_labels(given, spec.classes, labels_are), classes)
    if not tokens and (given.lengths != 1).any():
        raise _several_classes(int((given.lengths != 1).argmax()))
    labels = _resolved(given, spec.classes, labels_are, out_of_scope)
    return labels if tokens else np.where(labels == PADDING, UNLABELLED, labels)


def _by_table(
    labels: Vector, spec: ModelSpec, labels_are: LabelsAre | None, out_of_scope: str | int | None
) -> Vector:
    """Small integers are counted and looked up, which is five times as fast as sorting them."""
    low, high = int(labels.min()), int(labels.max())
    limits.within(high - low, 2 * limits.CLASSES, "numbers", "the range of `labels`", "")
    offsets = labels.astype(np.int64, copy=False) - low
    table = np.bincount(offsets)
    present = np.flatnonzero(table)
    table[present] = read_labels((present + low).tolist(), spec, labels_are, out_of_scope)
    return np.asarray(table[offsets])


def resolve_labels(
    labels: RawLabels, classes: Sequence[str], labels_are: LabelsAre | None = None
) -> Vector:
    """The column index of each entry, with UNLABELLED for -1, -100 and labels that are absent."""
    return np.maximum(_resolved(labels, classes, labels_are, None), UNLABELLED)


def _resolved(
    labels: RawLabels,
    classes: Sequence[str],
    labels_are: LabelsAre | None,
    out_of_scope: str | int | None,
) -> Vector:
    """Strings are names and numbers are indices. Numbers that could be names must be declared."""
    reader, given = _Reader(classes, out_of_scope), list(labels.entries)
    by_name = [reader.as_name(label) for label in given]
    by_index = [reader.as_index(label, labels_are == "signs") for label in given]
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
        label = next(x for x, a, b in zip(given, chosen, by_name, strict=True) if a != b)
        cause = f"The label {_shown(label)} is the name of a class, but numbers stand for columns."
        raise InputError("ambiguous_labels", cause, "Say labels_are=names or labels_are=indices.")
    if None in chosen:
        raise _unknown(labels, chosen, classes, labels_are != "names" and None not in by_index)
    numbers = {(_number(x), c) for x, c in zip(given, chosen, strict=True) if not _is_absent(x)}
    if labels_are is None and len(classes) == 2 and numbers == {(-1, UNLABELLED), (1, 1)}:
        raise _plus_or_minus_one()
    return np.array(chosen, np.int64)[labels.entries.codes]


class _Reader:
    """The two readings of a label. Each is None if the label cannot be read so."""

    def __init__(self, classes: Sequence[str], out_of_scope: str | int | None) -> None:
        self._classes, self._names = len(classes), Names(classes)
        self._numbered: dict[float | None, int | None] = {}
        """The class whose name is each number; None where two are, such as "1" and "1.0"."""
        for column, number in enumerate(map(_number, classes)):
            if number is not None:
                self._numbered[number] = None if number in self._numbered else column
        outside = [] if out_of_scope is None else [str(out_of_scope)]
        self._outside, self._outside_numbers = Names(outside), set(map(_number, outside)) - {None}
        if outside and self._names.find(outside[0]) is not None:
            cause = f"`out_of_scope` is {quoted(outside[0])}, which is one of the model's classes."
            raise InputError("bad_out_of_scope", cause, "Name the label that is not a class.")

    def as_name(self, label: Label) -> int | None:
        if isinstance(label, str) and (column := self._names.find(label)) is not None:
            return column
        return self._numbered.get(_number(label), self._marker(label))

    def as_index(self, label: Label, is_sign: bool) -> int | None:
        number, marker = _number(label), self._marker(label)
        if is_sign and marker != OUT_OF_SCOPE and number is not None:
            return {-1.0: 0, 1.0: 1}.get(number, marker) if self._classes == 2 else None
        if marker is None and number is not None and 0 <= number < self._classes:
            return int(number) if number == int(number) else None
        return marker

    def may_be_index(self, label: Label) -> bool:
        """Whether text is a number, and not a class's own odd spelling of one, such as 001."""
        number = _number(label)
        if isinstance(label, str) and self._names.find(label) is not None:
            return number is not None and f"{number:.0f}" == label.strip()
        return number is not None or self._marker(label) is not None

    def _marker(self, label: Label) -> int | None:
        is_named = isinstance(label, str) and self._outside.find(label) is not None
        if is_named or (number := _number(label)) in self._outside_numbers:
            return OUT_OF_SCOPE
        if number == PADDING:
            return PADDING
        return UNLABELLED if _is_absent(label) or number == UNLABELLED else None


def _check_size(entries: int) -> None:
    """Labels that come as lists take several bytes an entry while they are read."""
    limits.within(entries, limits.TAG_FLAGS // 8, "entries", "`labels`", "Send flags in an npz.")


def _is_absent(label: Label) -> bool:
    return label is None or (isinstance(label, str) and label.strip() in _ABSENT)


def _number(label: Label) -> float | None:
    if not isinstance(label, str):
        return label
    number = _BOOLEANS.get(label.strip().lower(), parse_number(label, "."))
    number = parse_number(label, ",") if number is None else number
    return number if number == number else None


def _read_flags(given: LazyArray, is_multilabel: bool, labels_are: LabelsAre | None) -> Vector:
    """Rows of flags as int8, or where the 1 is in each. -1, -100 and NaN are UNLABELLED."""
    found = np.empty(given.shape, np.int8) if is_multilabel else np.empty(given.shape[0], np.int64)
    start = 0
    for block in given.blocks():
        is_one, is_zero = block == 1, block == (-1 if labels_are == "signs" else 0)
        if not (is_known := is_one | is_zero).all():
            values = block.astype(np.float32)
            bad = ~(is_known | np.isin(values, (UNLABELLED, PADDING)) | np.isnan(values))
            for row in np.flatnonzero(bad.any(axis=1))[:1].tolist():
                remedy = "Round soft labels" if is_multilabel else "Send the argmax of soft labels"
                cause = f"{row_name(start + row)} of `labels` has flags other than 0 and 1."
                raise InputError("not_one_hot", cause, f"{remedy}, or -1 where they are unknown.")
        if is_multilabel:
            rows = is_one.view(np.int8) - ~is_known
        elif (counts := is_one.sum(axis=1)).max() > 1:
            raise _several_classes(start + int((counts > 1).argmax()))
        else:
            rows = np.where(counts == 1, is_one.argmax(axis=1), UNLABELLED)
        found[start : (start := start + len(block))] = rows
    if is_multilabel and labels_are is None and found.all() and found.min() < 0 < found.max():
        raise _plus_or_minus_one()
    return found


def _tags(labels: RawLabels, columns: Vector, classes: int) -> Vector:
    """Flags from each row's list of classes. A row whose list holds only absent ones is unknown."""
    rows, is_known = np.arange(len(labels)).repeat(labels.lengths), columns >= 0
    flags = np.zeros((len(labels), classes), np.int8)
    flags[np.setdiff1d(rows[~is_known], rows[is_known])] = UNLABELLED
    flags[rows[is_known], columns[is_known]] = 1
    return flags


def _shown(label: Label) -> str:
    return quoted(label) if isinstance(label, str) else str(label).removesuffix(".0")


def _several_classes(row: int) -> InputError:
    return InputError(
        code="not_one_hot",
        cause=f"{row_name(row)} of `labels` does not give one class, as this model's rows must.",
        remedy="If a row can have several, register the model with the task `multilabel`.",
    )


def _plus_or_minus_one() -> InputError:
    return InputError(
        code="ambiguous_labels",
        cause="The labels are ±1 (-1 and +1, and never 0), but -1 usually means unlabelled.",
        remedy="Say labels_are=signs if -1 is the negative class, or else labels_are=indices.",
    )


def _unknown(
    labels: RawLabels, columns: list[int | None], classes: Sequence[str], is_numbered: bool
) -> InputError:
    given, count, codes = list(labels.entries), len(classes), labels.entries.codes
    numbers = [_number(x) for x, c in zip(given, columns, strict=True) if c is None or c >= 0]
    if count in numbers and all(n is not None and n % 1 == 0 and 1 <= n <= count for n in numbers):
        return InputError(
            code="one_based_labels",
            cause=f"The labels lie between 1 and {count}, so they look one-based.",
            remedy=f"Subtract 1 from each: column indices run from 0 to {count - 1}.",
        )
    bad = np.array([column is None for column in columns])[codes]
    rows, label = np.arange(len(labels)).repeat(labels.lengths)[bad], given[codes[bad.argmax()]]
    return InputError(
        code="unknown_label",
        cause=f"{row_name(rows[0])} has the label {_shown(label)}, which is not a class; "
        f"{len(np.unique(rows)):,} of {len(labels):,} rows have such a label.",
        remedy="If these strings are column indices, say labels_are=indices."
        if is_numbered
        else f"Use the names {listed(classes)}, or the indices 0 to {count - 1}; -1 if unlabelled. "
        "If the label marks rows of no class, name it with out_of_scope=LABEL.",
    )
