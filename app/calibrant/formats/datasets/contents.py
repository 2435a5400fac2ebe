"""Finding a dataset's contents in one file or in parts named after them, and reading JSON rows."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import simdjson

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import row_name
from calibrant.core.outputs import KINDS, Kind
from calibrant.errors import InputError
from calibrant.formats.arrays import archives
from calibrant.formats.arrays.binary import LazyArray, read_npy, read_npz, read_safetensors
from calibrant.formats.arrays.json_arrays import list_entries, parse_document
from calibrant.formats.datasets.csv_frames import csv_frame, table_column
from calibrant.formats.datasets.frames import (
    Batch,
    Contents,
    Frame,
    RowColumn,
    gather,
    listed_outputs,
    names_a_class,
    no_rows,
    ragged,
)
from calibrant.formats.datasets.labels import RawLabels, in_batches
from calibrant.formats.datasets.layout import SEGMENT, Layouts, ReadOptions
from calibrant.formats.names import Column, filled_rows, listed, quoted, role_of
from calibrant.formats.source import TEXT, Source, parse_json

FORMATS = ("npz", "npy", "safetensors", "parquet", "arrow", "xlsx", *TEXT)
_COLUMNS = ("labels", "weights", "groups", "amounts")
_PARTS = (*KINDS, *_COLUMNS)
_OBJECT = re.compile(rb"\s*\{")
_LIST_OF_OBJECTS = re.compile(rb"(\s*\[){1,2}\s*\{")
_NEXT_OBJECT = re.compile(r"[}\]]\r?\n[{\[]")
_BATCH_CHARACTERS = limits.MIB
_NAME_KEYS = ("label", "token", "classes", "displayNames", "labels")
_SCORE_KEYS = ("score", "logprob", "scores", "confidences")


def find_contents(parts: Mapping[str, Source], layouts: Layouts, files: ExitStack) -> Contents:
    """What a dataset's files hold. Temporary files are closed with `files`."""
    options, found = layouts.options, Contents()
    roles = {name: role_of(name) or name for name in parts if name != "file"}
    known = {name for name, role in roles.items() if role in (*_PARTS, "segments")}
    if strays := [name for name in roles if name not in known and not name.startswith(SEGMENT)]:
        cause = f"A dataset has no part called {listed(strays)}."
        remedy = f"Send one `file`, or parts called {', '.join(_PARTS)} and segment_NAME."
        raise InputError("unknown_part", cause, remedy)
    if "file" in parts:
        # A column that is named for a part is sought in that part.
        in_parts = {role: None for role in roles.values() if role in _COLUMNS}
        layouts.options = replace(options, **in_parts)  # type: ignore[arg-type]
        found = _in_file(parts["file"], layouts, files)
        layouts.options = options
        if not roles and parts["file"].format == "npy":
            _refuse_labels(found, layouts)
    if {"logits", "probabilities"} <= set(roles.values()):
        spare = "logits" if options.kind == "probabilities" else "probabilities"
        roles = {name: role for name, role in roles.items() if role != spare}
    for name, role in roles.items():
        if role in (*found.outputs, *found.columns) or (role == "labels" and found.labels):
            cause = f"There are {role} twice: in the part {quoted(name)}, and in another."
            raise InputError("conflicting_outputs", cause, "Send them once.")
        layouts.columns.append(Column(parts[name].name, role))
        if role in KINDS:
            own = Layouts(layouts.classes, ReadOptions(role, outputs=options.outputs), layouts.task)
            found.outputs[role] = _in_part(parts[name], role, own, files)
        else:
            _add(found, role, _column_in(parts[name], role, layouts), layouts)
    return found


def labels_in(source: Source, layouts: Layouts) -> Any:
    """The labels in a file of their own, as `read_labels` takes them."""
    _add(found := Contents(), "labels", _column_in(source, "labels", layouts), layouts)
    return found.labels


def _column_in(source: Source, role: str, layouts: Layouts) -> Any:
    """The labels or the row column in a file of their own."""
    match source.expect(*FORMATS):
        case "npy" | "npz" | "safetensors":
            return archives.read_array(source, role)
        case "json":
            return archives.JsonArchive.of_one(
                archives.read_json_bytes(source), source.name, "values"
            ).fields["values"]
    return table_column(source, role, layouts)


def _refuse_labels(found: Contents, layouts: Layouts) -> None:
    """A bare array that holds only class numbers is labels, whatever `input` says."""
    [array] = found.outputs.values()
    classes = np.arange(-1, len(layouts.classes))
    is_narrow = array.shape[1:] in ((), (1,)) and 1 < array.size <= limits.ROWS
    if is_narrow and (
        array.dtype.kind != "f" or all(np.isin(b, classes).all() for b in array.blocks())
    ):
        cause = "The array holds one class for each row, so it is labels, not outputs."
        remedy = "Send it together with the outputs, as the part `labels`."
        raise InputError("labels_as_outputs", cause, remedy)


def _in_file(source: Source, layouts: Layouts, files: ExitStack) -> Contents:
    kind, frame = layouts.options.kind or "logits", None
    match source.expect(*FORMATS):
        case "npy":
            layouts.columns = [Column(source.name, kind)]
            return Contents({kind: read_npy(source)})
        case "npz":
            return _by_name(read_npz(source), layouts)
        case "safetensors":
            arrays, metadata = read_safetensors(source)
            found = _by_name(arrays, layouts)
            for name in found.columns.keys() & metadata.keys():
                found.columns[name] = _decoded(found.columns[name], metadata[name], name)
            return found
        case "json" if not _has_a_value_a_line(source):
            data = archives.read_json_bytes(source)
            if _OBJECT.match(data):
                return _in_object(archives.JsonArchive(data, source.name), layouts)
            if not _LIST_OF_OBJECTS.match(data):
                return Contents(
                    {kind: archives.JsonArchive.of_one(data, source.name, kind).arrays[kind]()}
                )
            frame = _record_frame(list_entries(data, source.name), layouts)
        case "json" | "jsonl":
            frame = _record_frame(_json_lines(source), layouts)
        case "parquet" | "arrow":
            from calibrant.formats.datasets.columnar import columnar_frame

            frame = columnar_frame(source, layouts)
        case _:
            frame = csv_frame(source, layouts)
    if frame is None:
        raise no_rows(source)
    return gather(frame, layouts, source, files)


def _in_part(source: Source, kind: Kind, layouts: Layouts, files: ExitStack) -> LazyArray:
    if source.expect(*FORMATS) in ("npz", "safetensors"):
        return archives.read_array(source, kind)
    outputs = _in_file(source, layouts, files).outputs
    if kind not in outputs:
        cause = f"{source.name} was sent as `{kind}`, but it holds {' and '.join(outputs)}."
        raise InputError("missing_outputs", cause, "Send it as `file`.")
    return outputs[kind]


def _has_a_value_a_line(source: Source) -> bool:
    """Spark and Hugging Face call their JSON Lines `.json`."""
    with source.text(limits.DECOMPRESSED_BYTES) as text:
        return bool(_NEXT_OBJECT.search(text.readline(limits.LINE_BYTES) + text.read(1)))


def _holds_objects(value: Any) -> bool:
    is_filled = isinstance(value, simdjson.Array) and len(value) > 0
    return is_filled and isinstance(value[0], simdjson.Object)


def _in_object(archive: archives.JsonArchive, layouts: Layouts) -> Contents:
    segments = archive.fields.pop("segments", None)
    names = list(archive.fields)
    layout, found = layouts.find_arrays(names), Contents()
    for kind, [column, *_] in layout.outputs.items():
        value = archive.fields[names[column]]
        is_listed = _holds_objects(value) and kind != "features"
        found.outputs[kind] = (
            listed_outputs(value, kind, layouts) if is_listed else archive.arrays[names[column]]()
        )
    for role, [column] in layout.others.items():
        _add(found, role, archive.fields[names[column]], layouts)
    if segments is not None:
        _add(found, "segments", segments, layouts)
    return replace(found, warnings=layout.warnings)


def _by_name(arrays: archives.Arrays, layouts: Layouts) -> Contents:
    layout, openers = layouts.find_arrays(list(arrays)), list(arrays.values())
    found = Contents({kind: openers[c[0]]() for kind, c in layout.outputs.items()})
    for role, [column] in layout.others.items():
        _add(found, role, openers[column](), layouts)
    return replace(found, warnings=layout.warnings)


def _add(found: Contents, role: str, values: Any, layouts: Layouts) -> None:
    """Add labels or a row column, from an array, a JSON list, or the cells of a table."""
    if role == "segments" and isinstance(values, simdjson.Object):
        limits.within(len(values), limits.SEGMENT_COLUMNS, "columns", "`segments`", "Send fewer.")
        for name in values:
            layouts.columns.append(Column(name, SEGMENT + name))
            _add(found, SEGMENT + name, values[name], layouts)
        return
    if role == "segments" or not isinstance(values, LazyArray | simdjson.Array | list):
        form = 'an object of lists: {"country": [...]}' if role == "segments" else "a list"
        raise InputError("wrong_type", f"`{role}` is not {form}.", "Send one value a row.")
    if role == "labels":
        tags = layouts.names if layouts.task == "multilabel" else None
        found.labels = values
        if not isinstance(values, LazyArray):
            found.labels = RawLabels(map(_plain, values), is_text=type(values) is list, tags=tags)
        return
    limits.within(
        len(found.columns), limits.SEGMENT_COLUMNS + 2, "row columns", "the file", "Send fewer."
    )
    column = RowColumn(role)
    if isinstance(values, LazyArray):
        limits.within(values.size, limits.ROWS, "values", f"`{role}`", "Send one a row.")
        blocks: Iterable[Any] = (b.reshape(-1) for b in values.blocks()) if values.shape else ()
    else:
        lists = (x if isinstance(x, simdjson.Array) else [x] for x in values)
        blocks = in_batches(map(_plain, chain.from_iterable(lists)))
    for block in blocks:
        column.add(block)
    found.columns[role] = column.whole()


def _plain(value: Any) -> Any:
    if isinstance(value, simdjson.Array):
        limits.within(len(value), limits.COLUMNS, "values", "a row of a list", "Send fewer.")
        return [_plain(entry) if isinstance(entry, simdjson.Object) else entry for entry in value]
    return {} if isinstance(value, simdjson.Object) else value


def _decoded(column: Any, metadata: str, name: str) -> Any:
    """A segment of a dataset that was downloaded, whose codes stand for values in the metadata."""
    values = parse_json(metadata, f"the metadata of `{name}`")
    if not name.startswith(SEGMENT) or not isinstance(values, list):
        return column
    names = {str(code): value for code, value in enumerate(values)}
    found = RowColumn(name)
    found.add(np.array([*map(names.get, column.values), None], object)[column.codes])
    return found.whole()


def _json_lines(source: Source) -> Iterator[Any]:
    for number, line in enumerate(source.lines(limits.DECOMPRESSED_BYTES), 1):
        if not line.isspace():
            yield parse_document(line.encode(), f"line {number} of {source.name}")


def _record_frame(values: Iterable[Any], layouts: Layouts) -> Frame | None:
    """`values` are lazy JSON objects, or bare lists of outputs."""
    batches = _records(values, layouts)
    if not (first := next(batches)):
        return None
    maps = {
        key
        for key in dict.fromkeys(chain(*first))
        if role_of(key) in ("logits", "probabilities")
        and names_a_class([r[key] for r in first if type(r.get(key)) is dict], layouts)
    }
    keys = list(dict.fromkeys(chain(*(_flat(record, maps) for record in first))))
    limits.within(len(keys), limits.COLUMNS, "keys", "the rows", "Send a row for each input.")
    lists = {c for c, key in enumerate(keys) if key in maps or type(first[0].get(key)) is list}
    layout = layouts.find(keys, lists)
    if "labels" not in layout.others:  # The first labelled row may come later.
        layout.others["labels"] = [len(keys)]
        keys.append("label")

    def matrix(role: str, columns: list[int], records: list[dict[str, Any]], start: int) -> Vector:
        names = [keys[column] for column in columns]
        if names[0] in maps:
            rows = [record.get(names[0]) for record in records]
            return filled_rows(rows, layouts.names, role, layouts.task, start)
        return _matrix(role, records, names, columns[0] in lists, start)

    def read() -> Iterator[Batch]:
        start = 0
        for batch in filter(None, chain([first], batches)):
            records = [_flat(record, maps) for record in batch]
            matrices = {role: matrix(role, c, records, start) for role, c in layout.numbers.items()}
            yield matrices, {c: [row.get(keys[c]) for row in records] for c in layout.categories}
            start += len(records)

    return layout, read()


def _records(values: Iterable[Any], layouts: Layouts) -> Iterator[list[dict[str, Any]]]:
    batch: list[dict[str, Any]] = []
    size = 0
    for number, value in enumerate(values):
        if not isinstance(value, simdjson.Object | simdjson.Array):
            cause = f"{row_name(number)} is not an object."
            raise InputError("bad_row", cause, 'Write rows as {"logits": [...], "label": ...}.')
        length = len(value.mini)
        limits.within(length, limits.LINE_BYTES, "bytes", f"row {number}", "Send a row an input.")
        if isinstance(value, simdjson.Object):
            record = value.as_dict()
        else:
            name = "scores" if _holds_objects(value) else "logits"
            record = {layouts.options.kind or name: value.as_list()}
        for key, entry in record.items():
            if type(entry) in (list, dict):
                record[key] = _by_label(entry)
        batch.append(record)
        if (size := size + length + 50 + len(layouts.classes)) > _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def _by_label(value: Any) -> Any:
    """Scores that carry their labels, as Hugging Face, OpenAI and Vertex AI give them, by label."""
    is_list = type(value) is list and value and type(value[0]) is dict
    if type(sample := value[0] if is_list else value) is not dict:
        return value
    name, score = (next((k for k in keys if k in sample), "") for keys in (_NAME_KEYS, _SCORE_KEYS))
    if name and score and is_list and all(type(entry) is dict for entry in value):
        return {str(entry.get(name)): entry.get(score) for entry in value}
    if name and score and not is_list and type(value[name]) is type(value[score]) is list:
        return dict(zip(map(str, value[name]), value[score], strict=False))
    return value


def _flat(record: dict[str, Any], maps: set[str]) -> dict[str, Any]:
    """{"prob": {"cat": 0.9}} as {"prob.cat": 0.9}, in place, except under the keys `maps`."""
    for key in [key for key, value in record.items() if type(value) is dict and key not in maps]:
        record.update({f"{key}.{name}": value for name, value in record.pop(key).items()})
    return record


def _matrix(
    role: str, records: list[dict[str, Any]], keys: list[str], is_list: bool, start: int
) -> Vector:
    rows: list[Any] = [r.get(keys[0]) if is_list else list(map(r.get, keys)) for r in records]
    for number, row in enumerate(rows, start):
        if not isinstance(row, list):
            cause = f"{row_name(number)} has no list under {quoted(keys[0])}."
            raise InputError("bad_row", cause, "Give every row its outputs, or drop the row.")
        if len(row) != len(rows[0]):
            raise ragged(role, number, len(row), len(rows[0]))
        if not set(map(type, row)) <= {int, float}:
            column = next(c for c, value in enumerate(row) if type(value) not in (int, float))
            place = (
                f"in column {column} of `{role}`" if is_list else f"under {quoted(keys[column])}"
            )
            found = "NaN, or no value," if row[column] is None else "something other than a number"
            cause = f"{row_name(number)} has {found} {place}."
            raise InputError("not_finite", cause, "Send a number there, or drop the row.")
    return np.array(rows, float)
