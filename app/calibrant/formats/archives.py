"""Files that hold arrays by name."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from calibrant import limits
from calibrant.errors import InputError
from calibrant.formats.json_arrays import parse_document, to_array
from calibrant.formats.lazy import LazyArray
from calibrant.formats.npy import read_npy, read_npz
from calibrant.formats.source import Source
from calibrant.formats.tensors import read_safetensors

Arrays: TypeAlias = dict[str, Callable[[], LazyArray]]
FORMATS = ("npz", "safetensors", "json")


def read_archive(source: Source) -> Arrays:
    if source.format == "npz":
        return read_npz(source)
    if source.format == "safetensors":
        return read_safetensors(source)
    with source.text(limits.JSON_BYTES) as text:
        document = parse_document(text.read().encode(), source.name)
    if not hasattr(document, "keys"):
        raise InputError("not_an_object", f"{source.name} is not an object.", "Name the arrays.")
    return {
        key: partial(_json, document[key], key) for key in document if document[key] is not None
    }


def _json(value: Any, name: str) -> LazyArray:
    return LazyArray.of(to_array(value, name))


def read_single(source: Source, name: str) -> Callable[[], LazyArray]:
    source.expect("npy")
    return partial(read_npy, source)
