"""Files that hold one array, or several by name."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import simdjson

from calibrant import limits
from calibrant.errors import InputError
from calibrant.formats.json_arrays import parse_document, to_array
from calibrant.formats.lazy import LazyArray
from calibrant.formats.names import listed
from calibrant.formats.npy import read_npy, read_npz
from calibrant.formats.source import Source
from calibrant.formats.tensors import read_safetensors

Arrays: TypeAlias = dict[str, Callable[[], LazyArray]]
"""How to open each array of a file."""

ARCHIVES = ("npz", "safetensors", "json")


def read_archive(source: Source) -> Arrays:
    match source.expect(*ARCHIVES):
        case "npz":
            return read_npz(source)
        case "safetensors":
            return read_safetensors(source)
    fields = json_fields(read_document(source), source.name)
    return {name: partial(json_array, value, name) for name, value in fields.items()}


def read_array(source: Source, name: str) -> LazyArray:
    """The one array of a file, or its array called `name`."""
    match source.expect("npy", *ARCHIVES):
        case "npy":
            return read_npy(source)
        case "json":
            return json_array(read_document(source), name)
    arrays = read_archive(source)
    if name not in arrays and len(arrays) != 1:
        cause = f"There is no `{name}` among the arrays of {source.name} ({listed(arrays)})."
        raise InputError("missing_array", cause, "Send a file with one array, such as npy.")
    return arrays.get(name, next(iter(arrays.values())))()


def read_document(source: Source) -> Any:
    """A JSON document that may hold large arrays, as a lazy simdjson value."""
    data, values = bytearray(), 0
    with source.text(limits.JSON_BYTES) as text:
        while piece := text.read(limits.MIB):
            values += sum(map(piece.count, ",[{"))
            remedy = "Send JSON Lines, or a binary format such as npz."
            limits.within(values, limits.JSON_VALUES, "values", source.name, remedy)
            data += piece.encode()
    return parse_document(data, source.name)


def json_fields(document: Any, subject: str) -> dict[str, Any]:
    """The fields of a lazy JSON object that are not null."""
    if not isinstance(document, simdjson.Object):
        cause = f"The JSON in {subject} is not an object."
        raise InputError("not_an_object", cause, 'Send arrays by name: {"name": [[...], ...]}.')
    limits.within(len(document), limits.ARRAYS, "fields", subject, "Send the arrays alone.")
    names = list(document)
    if repeated := {name for name in names if names.count(name) > 1}:
        cause = f"{listed(repeated)} appears twice in {subject}."
        raise InputError("invalid_json", cause, "Send each array once.")
    return {name: value for name in names if (value := document.get(name)) is not None}


def json_array(value: Any, name: str) -> LazyArray:
    return LazyArray.of(to_array(value, name))
