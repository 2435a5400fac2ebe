"""Finding a dataset's outputs and labels in one file, or in parts named after them."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import simdjson

from calibrant import limits
from calibrant.core.outputs import Kind
from calibrant.errors import InputError
from calibrant.formats.arrays import archives
from calibrant.formats.arrays.json_arrays import parse_document, to_array
from calibrant.formats.arrays.lazy import LazyArray
from calibrant.formats.arrays.npy import read_npy
from calibrant.formats.datasets.csv_frames import csv_frame, table_labels
from calibrant.formats.datasets.frames import Contents, Frame, gather
from calibrant.formats.datasets.labels import RawLabels
from calibrant.formats.datasets.layout import Layouts
from calibrant.formats.datasets.record_frames import json_lines, record_frame
from calibrant.formats.names import assign_roles, ignored, is_id, listed, role_of, wanted
from calibrant.formats.source import TEXT, Source

FORMATS = ("npz", "npy", "safetensors", "parquet", "arrow", *TEXT)
_OBJECT = re.compile(rb"\s*\{")
_NEXT_OBJECT = re.compile(r"\}\r?\n\{")


def find_contents(
    parts: Mapping[str, Source], classes: Sequence[str], kind: Kind | None, files: ExitStack
) -> Contents:
    """`kind` is that of outputs which have no name. Temporary files are closed with `files`."""
    roles = assign_roles(parts)
    if strays := [name for name in parts if name != "file" and name not in roles.values()]:
        cause = f"A dataset has no part called {listed(strays)}."
        remedy = "Send one `file`, or parts called logits, probabilities, features and labels."
        raise InputError("unknown_part", cause, remedy)
    found = (
        _in_file(parts["file"], Layouts(classes, kind), files) if "file" in parts else Contents()
    )
    for role in wanted(roles, kind):
        if role in found.outputs:
            raise _twice(role)
        found.outputs[role] = _in_part(parts[roles[role]], role, classes, files)
    if "labels" in roles:
        if found.labels is not None:
            raise _twice("labels")
        found.labels = _labels_in_part(parts[roles["labels"]])
    return found


def _twice(role: str) -> InputError:
    cause = f"There are {role} both in `file` and in a part of their own."
    return InputError("conflicting_outputs", cause, "Send them once.")


def _in_file(source: Source, layouts: Layouts, files: ExitStack) -> Contents:
    match source.expect(*FORMATS):
        case "npy":
            return Contents({layouts.kind or "logits": read_npy(source)})
        case "npz" | "safetensors":
            return _by_name(archives.read_archive(source), layouts.kind)
        case "json" if not _has_an_object_a_line(source):
            return _in_json(source, layouts, files)
    return gather(_frame(source, layouts), source, files)


def _has_an_object_a_line(source: Source) -> bool:
    """Spark and Hugging Face call JSON Lines `.json`. No JSON document can be taken for it."""
    with source.text(limits.DECOMPRESSED_BYTES) as text:
        return bool(_NEXT_OBJECT.search(text.readline(limits.LINE_BYTES) + text.read(1)))


def _in_json(source: Source, layouts: Layouts, files: ExitStack) -> Contents:
    data = archives.read_json_bytes(source)
    if _OBJECT.match(data):
        archive = archives.JsonArchive(data, source.name)
        names = [name for name in archive.fields if role_of(name) == "labels"]
        labels = {name: partial(_json_labels, archive.fields[name]) for name in names}
        return _by_name({**archive.arrays, **labels}, layouts.kind)
    rows, kind = parse_document(data, source.name), layouts.kind or "logits"
    if isinstance(rows, simdjson.Array) and len(rows) and isinstance(rows[0], simdjson.Object):
        return gather(record_frame(rows, layouts), source, files)
    return Contents({kind: LazyArray.of(to_array(rows, kind))})


def _frame(source: Source, layouts: Layouts) -> Frame:
    if source.format in ("parquet", "arrow"):
        from calibrant.formats.datasets.columnar import columnar_frame

        return columnar_frame(source, layouts)
    if source.format in ("json", "jsonl"):
        return record_frame(json_lines(source), layouts)
    return csv_frame(source, layouts)


def _by_name(arrays: Mapping[str, Callable[[], Any]], kind: Kind | None) -> Contents:
    roles = assign_roles(arrays)
    unnamed = [name for name in arrays if not role_of(name) and not is_id(name)]
    if kind is not None and len(unnamed) == 1 and not wanted(roles, kind):
        roles[kind] = unnamed[0]
    if not (kinds := wanted(roles, kind)):
        raise InputError(
            code="missing_outputs",
            cause="There are no `logits`, `probabilities` or `features`"
            + (f" among {listed(arrays)}." if arrays else "."),
            remedy="Name the arrays, as in np.savez(path, logits=z, labels=y).",
        )
    return Contents(
        {each: arrays[roles[each]]() for each in kinds},
        arrays[roles["labels"]]() if "labels" in roles else None,
        ignored((name for name in arrays if name not in roles.values()), "arrays"),
    )


def _json_labels(value: Any) -> RawLabels:
    if not isinstance(value, simdjson.Array):
        raise InputError("wrong_type", "`labels` is not a list.", "Send one label a row.")
    return RawLabels(x.as_list() if isinstance(x, simdjson.Array) else x for x in value)


def _in_part(source: Source, kind: Kind, classes: Sequence[str], files: ExitStack) -> LazyArray:
    if source.expect(*FORMATS) in ("npz", "safetensors"):
        return archives.read_array(source, kind)
    outputs = _in_file(source, Layouts(classes, kind), files).outputs
    if kind not in outputs:
        cause = f"{source.name} was sent as `{kind}`, but it holds {' and '.join(outputs)}."
        raise InputError("missing_outputs", cause, "Send it as `file`.")
    return outputs[kind]


def _labels_in_part(source: Source) -> LazyArray | RawLabels:
    match source.expect(*FORMATS):
        case "npy" | "npz" | "safetensors":
            return archives.read_array(source, "labels")
        case "json":
            return _json_labels(parse_document(archives.read_json_bytes(source), source.name))
    return table_labels(source)
