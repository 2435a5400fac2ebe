"""Datasets as JSON with an object for each row: JSON Lines, or a list."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import simdjson

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import as_float32, row_name
from calibrant.core.outputs import Kind
from calibrant.errors import InputError
from calibrant.formats.arrays.json_arrays import parse_document
from calibrant.formats.datasets.frames import Batch, Frame, ragged
from calibrant.formats.datasets.layout import Layouts
from calibrant.formats.names import quoted, role_of
from calibrant.formats.source import Source

_BATCH_CHARACTERS = limits.MIB


def json_lines(source: Source) -> Iterator[Any]:
    for number, line in enumerate(source.lines(limits.DECOMPRESSED_BYTES), 1):
        if not line.isspace():
            yield parse_document(line.encode(), f"line {number} of {source.name}")


def record_frame(values: Iterable[Any], layouts: Layouts) -> Frame:
    """`values` are lazy JSON objects, or bare lists of outputs."""
    batches = _batched(values, layouts.kind or "logits")
    if not (first := next(batches)):
        return Frame(iter(()))
    keys = list(dict.fromkeys(chain(*first)))
    if not any(role_of(key) == "labels" for key in keys):
        keys.append("label")  # The first labelled row may come later.
    lists = {column for column, key in enumerate(keys) if isinstance(first[0].get(key), list)}
    layout = layouts.find(keys, lists)

    def read() -> Iterator[Batch]:
        start = 0
        for records in filter(None, chain([first], batches)):
            matrices = {
                kind: _matrix(kind, records, [keys[c] for c in columns], columns[0] in lists, start)
                for kind, columns in layout.outputs.items()
            }
            label = layout.labels
            yield matrices, [] if label is None else [row.get(keys[label]) for row in records]
            start += len(records)

    return Frame(read(), layout.warnings)


def _batched(values: Iterable[Any], kind: Kind) -> Iterator[list[dict[str, Any]]]:
    batch: list[dict[str, Any]] = []
    size = 0
    for number, value in enumerate(values):
        if not isinstance(value, simdjson.Object | simdjson.Array):
            cause = f"{row_name(number)} is not an object."
            raise InputError("bad_row", cause, 'Write rows as {"logits": [...], "label": ...}.')
        length = len(value.mini)
        limits.within(length, limits.LINE_BYTES, "bytes", f"row {number}", "Send a row an input.")
        if isinstance(value, simdjson.Array):
            batch.append({kind: value.as_list()})
        else:
            batch.append(_flat(value.as_dict()))
        if (size := size + length + 50) > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """{"prob": {"cat": 0.9}} as {"prob.cat": 0.9}."""
    for key in [key for key, value in record.items() if type(value) is dict]:
        record.update({f"{key}.{name}": value for name, value in record.pop(key).items()})
    return record


def _matrix(
    kind: Kind, records: list[dict[str, Any]], keys: list[str], is_list: bool, start: int
) -> Vector:
    rows: list[Any] = [r.get(keys[0]) if is_list else list(map(r.get, keys)) for r in records]
    for number, row in enumerate(rows, start):
        if not isinstance(row, list):
            cause = f"{row_name(number)} has no list under {quoted(keys[0])}."
            raise InputError("bad_row", cause, "Give every row its outputs, or drop the row.")
        if len(row) != len(rows[0]):
            raise ragged(kind, number, len(row), len(rows[0]))
        if not set(map(type, row)) <= {int, float}:
            column = next(c for c, value in enumerate(row) if type(value) not in (int, float))
            place = (
                f"in column {column} of `{kind}`" if is_list else f"under {quoted(keys[column])}"
            )
            found = "NaN, or no value," if row[column] is None else "something other than a number"
            cause = f"{row_name(number)} has {found} {place}."
            raise InputError("not_finite", cause, "Send a number there, or drop the row.")
    return as_float32(kind, np.array(rows, float))
