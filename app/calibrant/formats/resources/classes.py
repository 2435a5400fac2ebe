"""A model's classes and their training counts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.outputs import Task
from calibrant.errors import InputError
from calibrant.formats.arrays.binary import read_npy
from calibrant.formats.names import KEY, Column, Names, heading, listed, quoted, tidy
from calibrant.formats.source import Source
from calibrant.formats.tables.table import Table, filled, read_document

_NAME = (
    *("name", "class_name", "display_name", "class", "label", "category", "label_name"),
    *("classes", "names", "labels", "class_names"),
)
COUNT_HEADINGS = (
    *("count", "counts", "train_count", "training_count", "n_samples", "num_samples"),
    *("samples", "examples", "frequency", "freq", "support", "n"),
)
_INDEX = ("class_index", "class_id", "label_id", "index", "idx", "id")
_TOTAL = ("total", "totals", "grandtotal", "sum", "all")
_CONTROL = re.compile("[\x00-\x1f\x7f]")
_KEYED_LINE = re.compile(rf"""\{{?\s*({KEY.pattern})[\s:,]+(['"]?)(.+?)\2,?\}}?""")
"""`0 cat`, `0:cat`, `n02123045 tabby, tabby cat`, or a line of a printed Python dict."""
_LARGEST_COUNT = 2**53


@dataclass(frozen=True, slots=True)
class ClassList:
    """What a file says of a model. `columns` are those of a table, with their roles."""

    classes: tuple[str, ...]
    counts: Vector | None = None
    task: Task | None = None
    warnings: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()


def read_model(source: Source, task: Task | None = None, column: str | None = None) -> ClassList:
    """Read a class list: a table, a name a line, or JSON such as Hugging Face's config.json.

    Args:
        source: The file.
        task: The model's task, unless the file gives one.
        column: The column of a table that holds the names, whatever its heading.

    Example:
        read_model(Source.of("labels.txt")).classes
    """
    found = _read(source, column)
    if source.format == "txt" and len(found.header) < 2 and found.delimiter != " ":
        return replace(_from_lines(source, found.header), task=task)
    return _from_table(found, task, column) if isinstance(found, Table) else model_of(found, task)


def model_of(document: Any, task: Task | None = None) -> ClassList:
    """A class list from parsed JSON: names, {"classes": ...}, or a mapping to or from indices."""
    fields = _fields(document) if isinstance(document, dict) else {"classes": document}
    mapping = fields.get("id2label") or fields.get("label2id") or document
    if isinstance(mapping, dict) and mapping:
        limits.within(len(mapping), limits.CLASSES, "classes", "the model", "Register fewer.")
        indices = list(map(str, range(len(mapping))))
        if set(map(str, mapping.values())) == set(indices) != set(mapping):
            mapping = {str(index): name for name, index in mapping.items()}
        if set(mapping) == set(indices):
            entries = [mapping[index] for index in indices]
            if all(isinstance(entry, list) and len(entry) == 2 for entry in entries):
                keys, entries = zip(*entries, strict=True)  # type: ignore[assignment]
                return replace(_told_apart(entries, keys), task=task)  # Keras' ImageNet index.
            return replace(_told_apart(entries), task=task)
    if unknown := [key for key in fields if key not in ("classes", "counts", "name", "task")]:
        cause = f"A model has no {listed(unknown)}."
        remedy = "Send `classes`, with `counts` if you have them, or indices that count from 0."
        raise InputError("unknown_field", cause, remedy)
    if (stated := fields.get("task") or task) not in ((task,) if task else (None, *get_args(Task))):
        cause = f"The task is given as {stated!r:.40}" + (f" and as {task!r}." if task else ".")
        raise InputError("bad_task", cause, "Say `multiclass` or `multilabel`.")
    classes, counts = checked_classes(fields.get("classes")), fields.get("counts")
    return ClassList(
        classes, None if counts is None else checked_counts(counts, classes, stated), stated
    )


def read_counts(source: Source, classes: Sequence[str], task: Task | None = None) -> Vector:
    """The count of each class: matched by name where names are given, and otherwise in order."""
    found = _read(source)
    if isinstance(found, Table):
        return _table_counts(_without_total(found, classes), classes, task)
    fields = _fields(found) if isinstance(found, dict) else {}
    if not isinstance(fields.get("counts"), list | dict):
        return checked_counts(found, classes, task)
    names = checked_classes(fields.get("classes", classes))
    return _by_name(names, checked_counts(fields["counts"], names, task).tolist(), classes, task)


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


def checked_counts(counts: Any, classes: Sequence[str], task: Task | None = None) -> Vector:
    """A list in class order, or a mapping from class name, as int64. Only a tag may have none."""
    if isinstance(counts, dict) and {list, dict}.isdisjoint(map(type, counts.values())):
        return _by_name(list(counts), list(counts.values()), classes, task)
    if not isinstance(counts, list) or len(counts) != len(classes):
        found = f"are {len(counts)} counts" if isinstance(counts, list) else "is no list of counts"
        raise InputError(
            code="wrong_count_length",
            cause=f"There {found}, but there are {len(classes)} classes.",
            remedy="Send one count a class, in the order the classes were registered.",
        )
    for name, count in zip(classes, counts, strict=True):
        _check_count(count, quoted(name), task)
    return np.array(counts, np.int64)


def _read(source: Source, column: str | None = None) -> Any:
    if source.format != "npy":
        return read_document(source, (*_NAME, *COUNT_HEADINGS, *filter(None, [column])))
    array = read_npy(source)
    limits.within(array.size, limits.CLASSES, "values", source.name, "Send one a class.")
    return array.whole().tolist()


def _fields(document: dict[str, Any]) -> dict[str, Any]:
    return {heading(key): value for key, value in document.items()}


def _from_lines(source: Source, like_a_heading: list[str]) -> ClassList:
    """A name a line, perhaps after its index or id. Such a file has no heading."""
    lines = [text for line in source.lines(limits.TABLE_BYTES) if (text := tidy(line))]
    limits.within(len(lines), limits.CLASSES, "classes", source.name, "Register fewer.")
    if all(keyed := [_KEYED_LINE.fullmatch(line[:1000]) for line in lines]):
        rows = [(n, [found[1], found[3]]) for n, found in enumerate(keyed, 1) if found]
        first, names = rows[0][1][0], {name for _, (_, name) in rows}
        # In "1 star", "2 stars", "3 stars" or "30 zone", "50 limit", the number is in the name.
        is_index = not first.isdigit() or any(key in ("0", "1") for _, (key, _) in rows)
        if is_index and len(names) > 0.8 * len(rows):
            return _from_table(filled(source.name, [], rows, " "), None, "column2")
    found = _told_apart(lines)
    notes = [
        f"The line {quoted(text)} is read as a class, not a heading." for text in like_a_heading
    ]
    return replace(found, warnings=(*notes, *found.warnings))


def _from_table(table: Table, task: Task | None, named: str | None) -> ClassList:
    table, width = _without_total(table, ()), len(table.rows[0])
    rest = table.rows[not table.header :]
    keys = [c for c in range(width) if all(KEY.fullmatch(row[c].replace(".", "")) for row in rest)]
    if not table.header:  # A column of numbers or ids shows whether the first row is a heading.
        table = table.headed(not all(KEY.fullmatch(table.rows[0][column]) for column in keys))
    column = table.require(named) if named else table.column(*_NAME)
    if column is None and keys and len(keys) == width - 1:
        [column] = set(range(width)) - set(keys)
    if column is None:
        raise InputError(
            code="missing_column",
            cause=f"No column of {table.name} is headed `name`, and it cannot be told which holds "
            f"the classes, or whether {listed(table.rows[0])} is a heading or a class.",
            remedy="Head that column `name`, or send a .txt file with only a name a line.",
        )
    for row in (row for row, cells in enumerate(table.rows) if not cells[column]):
        cause = f"There is no class name at {table.where(row, column)}."
        raise InputError("bad_class_name", cause, "Name the class, or remove the row.")
    count, index = table.column(*COUNT_HEADINGS), table.column(*_INDEX)
    others = [key for key in keys if key not in (column, count)]
    for index in [index] if index is not None else others[:1]:  # noqa: B020
        given, in_order = [row[index] for row in table.rows], list(map(str, range(len(table.rows))))
        if given != in_order and set(given) == set(in_order):
            raise InputError(
                code="ambiguous_order",
                cause=f"The rows of {table.name} are not in the order of its column "
                f"{quoted(table.header[index])}, and either could be that of the outputs.",
                remedy="Sort the rows by that column, or remove it.",
            )
    names = [cells[column].replace("\xa0", " ") for cells in table.rows]
    ids = [[row[c] for row in table.rows] for c in others if table.rows[0][c][0] in "n/"]
    found = _told_apart(names, *ids[:1])
    roles = {column: "names", count: "counts"}
    return ClassList(
        found.classes,
        None if count is None else _table_counts(table, found.classes, task, in_order=True),
        task,
        (*table.warnings, *found.warnings),
        tuple(Column(name, roles.get(c)) for c, name in enumerate(table.header)),
    )


def _told_apart(names: Sequence[Any], ids: Sequence[Any] = ()) -> ClassList:
    """Published lists repeat a few names, as ImageNet does `crane`. Those get their id or index."""
    times = Counter(map(str, names))
    repeated = [name for name, count in times.items() if count > 1]
    if not repeated or not (ids or len(repeated) <= len(times) // 50):
        return ClassList(checked_classes(names))
    pairs = zip(names, ids or range(len(names)), strict=True)
    classes = [f"{name} ({key})" if times[str(name)] > 1 else name for name, key in pairs]
    warning = f"These names are repeated, so each is followed by its id: {listed(repeated)}."
    return ClassList(checked_classes(classes), warnings=(warning,))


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


def _check_count(count: Any, subject: str, task: Task | None) -> None:
    least = int(task != "multilabel")
    if type(count) in (int, float) and least <= count <= _LARGEST_COUNT and count == int(count):
        return
    found = f"the text {quoted(count)}" if isinstance(count, str) else f"{count!r:.40}"
    is_missing = count is None or count != count
    raise InputError(
        code="bad_count",
        cause=f"The count of {subject} is {'missing' if is_missing else found}.",
        remedy=f"Give the number of training examples: a whole number, {least} or more.",
    )


def _without_total(table: Table, classes: Sequence[str]) -> Table:
    """The table without a last row that is called a total, and is one."""
    column, last = table.column(*COUNT_HEADINGS), table.rows[-1]
    is_called_so = any(heading(cell).rstrip(":") in _TOTAL and cell not in classes for cell in last)
    if column is None or len(table.rows) < 3 or not is_called_so:
        return table
    *counts, total = table.numbers([column], whole=True)[:, 0]
    return replace(table, rows=table.rows[:-1]) if sum(counts) == total else table


def _table_counts(
    table: Table, classes: Sequence[str], task: Task | None, *, in_order: bool = False
) -> Vector:
    """Without a header, the counts are the second of two columns, or the only one."""
    width, known = len(table.rows[0]), Names(classes)
    column = table.require(*COUNT_HEADINGS) if table.header or width > 2 else width - 1
    counts = table.numbers([column], whole=True)[:, 0].tolist()
    if in_order or width == 1:
        return checked_counts(counts, classes, task)
    # pandas' `value_counts` may give the column of names no heading.
    of_names = (c for c in range(width) if all(known.find(r[c]) is not None for r in table.rows))
    if (names := table.column(*_NAME) if table.header else 0) is None:
        names = next((c for c in of_names if c != column), None)
    names = table.require(*_NAME) if names is None else names
    for row, count in enumerate(counts):
        _check_count(
            count, f"{quoted(table.rows[row][names])}, at {table.where(row, column)},", task
        )
    return _by_name([cells[names] for cells in table.rows], counts, classes, task)


def _by_name(
    names: Sequence[str], counts: Sequence[Any], classes: Sequence[str], task: Task | None
) -> Vector:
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
    return checked_counts([found[position] for position in range(len(classes))], classes, task)
