"""A model's classes and their training counts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.errors import InputError
from calibrant.formats.documents import read_json
from calibrant.formats.names import Names, heading, listed, quoted, tidy
from calibrant.formats.source import Source
from calibrant.formats.tables.table import Table, read_table, table_of

_NAME = ("name", "class_name", "class", "label", "category", "classes", "names", "labels")
_COUNT = (
    *("count", "counts", "train_count", "training_count", "n_samples", "num_samples"),
    *("samples", "examples", "frequency", "freq", "support", "n"),
)
_INDEX = ("class_index", "class_id", "label_id", "index", "idx", "id")
_TOTAL = ("total", "totals", "grandtotal", "sum", "all")
_CONTROL = re.compile("[\x00-\x1f\x7f]")
_LARGEST_COUNT = 2**53


def read_classes(source: Source) -> tuple[tuple[str, ...], Vector | None]:
    """The classes in the order given, and their counts if there are any."""
    found = _read(source)
    if isinstance(found, Table):
        found = _without_total(found, ())
        is_plain_list = source.format == "txt" and not found.header and len(found.rows[0]) == 1
        classes = _table_classes(found, 0 if is_plain_list else found.require(*_NAME))
        has_counts = found.column(*_COUNT) is not None
        return classes, _table_counts(found, classes) if has_counts else None
    if isinstance(found, dict) and found.keys() == set(map(str, range(len(found)))):
        found = [found[str(index)] for index in range(len(found))]  # Hugging Face's id2label.
    fields = _fields(found) if isinstance(found, dict) else {"classes": found}
    if unknown := fields.keys() - {"classes", "counts", "name"}:
        cause = f"A model has no {listed(sorted(unknown))}."
        raise InputError("unknown_field", cause, "Send `classes`, and `counts` if you have them.")
    classes = checked_classes(fields.get("classes"))
    counts = fields.get("counts")
    return classes, None if counts is None else checked_counts(counts, classes)


def read_counts(source: Source, classes: Sequence[str]) -> Vector:
    """The count of each class: matched by name where names are given, and otherwise in order."""
    found = _read(source)
    if isinstance(found, Table):
        return _table_counts(_without_total(found, classes), classes)
    fields = _fields(found) if isinstance(found, dict) else {}
    if not isinstance(fields.get("counts"), list | dict):
        return checked_counts(found, classes)
    if "classes" not in fields:
        return checked_counts(fields["counts"], classes)
    names = checked_classes(fields["classes"])
    return _by_name(names, checked_counts(fields["counts"], names).tolist(), classes)


def checked_classes(names: Any) -> tuple[str, ...]:
    """A list of distinct names. Whole numbers, as scikit-learn's `classes_` often are, are text."""
    if not isinstance(names, list | tuple) or len(names) < 2:
        raise InputError(
            code="bad_classes",
            cause="`classes` is not a list of two or more names.",
            remedy="List every class, in the order of the classifier's outputs.",
        )
    limits.within(len(names), limits.CLASSES, "classes", "the model", "Register fewer.")
    classes = tuple(_checked_name(name, position) for position, name in enumerate(names))
    if repeated := [name for name, times in Counter(map(tidy, classes)).items() if times > 1]:
        cause = f"More than one class is called {listed(repeated)}."
        raise InputError("duplicate_class", cause, "Give each class a name of its own.")
    return classes


def checked_counts(counts: Any, classes: Sequence[str]) -> Vector:
    """A list in class order, or a mapping from class name, as int64."""
    if isinstance(counts, dict):
        return _by_name(list(counts), list(counts.values()), classes)
    if not isinstance(counts, list) or len(counts) != len(classes):
        found = f"are {len(counts)} counts" if isinstance(counts, list) else "is no list of counts"
        raise InputError(
            code="wrong_count_length",
            cause=f"There {found}, but there are {len(classes)} classes.",
            remedy="Send one count a class, in the order the classes were registered.",
        )
    for name, count in zip(classes, counts, strict=True):
        _check_count(count, quoted(name))
    return np.array(counts, np.int64)


def _read(source: Source) -> Any:
    """A `Table`, unless the file is JSON of another shape or a bare array."""
    if source.format == "npy":
        from calibrant.formats.arrays.npy import read_npy

        array = read_npy(source)
        limits.within(array.size, limits.CLASSES, "values", source.name, "Send one a class.")
        return array.whole().tolist()
    if source.format != "json":
        return read_table(source, (*_NAME, *_COUNT))
    document = read_json(source)
    is_table = isinstance(document, list) and document and isinstance(document[0], dict)
    return table_of(document, source.name) if is_table else document


def _fields(document: dict[str, Any]) -> dict[str, Any]:
    return {heading(key): value for key, value in document.items()}


def _checked_name(name: Any, position: int) -> str:
    if isinstance(name, int | float):
        return str(name)
    if not isinstance(name, str) or not tidy(name):
        fault = "has no name"
    elif _CONTROL.search(name):
        fault = f"has a control character in its name, {quoted(name)}"
    elif len(name) > limits.CLASS_NAME_LENGTH:
        fault = f"has a name of {len(name):,} characters"
    else:
        return name
    raise InputError(
        code="bad_class_name",
        cause=f"Class {position} (counting from 0) {fault}.",
        remedy=f"Name it in one line of at most {limits.CLASS_NAME_LENGTH} characters.",
    )


def _check_count(count: Any, subject: str) -> None:
    if type(count) in (int, float) and 1 <= count <= _LARGEST_COUNT and count == int(count):
        return
    found = f"the text {quoted(count)}" if isinstance(count, str) else f"{count!r:.40}"
    is_missing = count is None or count != count
    raise InputError(
        code="bad_count",
        cause=f"The count of {subject} is {'missing' if is_missing else found}.",
        remedy="Give the number of training examples: a whole number, 1 or more.",
    )


def _table_classes(table: Table, column: int) -> tuple[str, ...]:
    for row, cells in enumerate(table.rows):
        if not cells[column]:
            cause = f"There is no class name at {table.where(row, column)}."
            raise InputError("bad_class_name", cause, "Name the class, or remove the row.")
    if (index := table.column(*_INDEX)) is not None:
        given, in_order = [row[index] for row in table.rows], list(map(str, range(len(table.rows))))
        if given != in_order and set(given) == set(in_order):
            raise InputError(
                code="ambiguous_order",
                cause=f"The rows of {table.name} are not in the order of its column "
                f"{quoted(table.header[index])}, and either could be that of the outputs.",
                remedy="Sort the rows by that column, or remove it.",
            )
    return checked_classes([cells[column].replace("\xa0", " ") for cells in table.rows])


def _without_total(table: Table, classes: Sequence[str]) -> Table:
    """The table without a last row that is called a total, and is one."""
    column, last = table.column(*_COUNT), table.rows[-1]
    is_called_so = any(heading(cell).rstrip(":") in _TOTAL and cell not in classes for cell in last)
    if column is None or len(table.rows) < 3 or not is_called_so:
        return table
    *counts, total = table.numbers([column], whole=True)[:, 0]
    return replace(table, rows=table.rows[:-1]) if sum(counts) == total else table


def _table_counts(table: Table, classes: Sequence[str]) -> Vector:
    column, names = table.require(*_COUNT), table.column(*_NAME)
    counts = table.numbers([column], whole=True)[:, 0].tolist()
    if names is None and len(table.header) > 1:
        names = _class_column(table, column, classes)
    if names is None:
        return checked_counts(counts, classes)
    for row, count in enumerate(counts):
        _check_count(count, f"{quoted(table.rows[row][names])}, at {table.where(row, column)},")
    return _by_name([cells[names] for cells in table.rows], counts, classes)


def _class_column(table: Table, counts: int, classes: Sequence[str]) -> int:
    """The column of class names, whatever its heading: pandas' `value_counts` may give it none."""
    known = Names(classes)
    for column in range(len(table.header)):
        if column != counts and all(known.find(row[column]) is not None for row in table.rows):
            return column
    return table.require(*_NAME)


def _by_name(names: Sequence[str], counts: Sequence[Any], classes: Sequence[str]) -> Vector:
    known = Names(classes)
    found: dict[int, Any] = {}
    for name, count in zip(names, counts, strict=True):
        if (position := known.find(name)) is None:
            cause = f"There is a count for {quoted(name)}, which is not a class of the model."
            raise InputError("unknown_class", cause, f"Use the names {listed(classes)}.")
        if position in found:
            cause = f"There are two counts for {quoted(name)}."
            raise InputError("duplicate_class", cause, "Give each class once.")
        found[position] = count
    if missing := [name for position, name in enumerate(classes) if position not in found]:
        cause = f"There is no count for {listed(missing)}."
        raise InputError("missing_count", cause, "Give the training count of every class.")
    return checked_counts([found[position] for position in range(len(classes))], classes)
