"""Any `@stored` part to the bytes of a safetensors file, and back, without pickle.

Arrays become tensors. Everything else is described in JSON, in the file's metadata, under a
checksum that covers the tensors too. Reading needs nothing but numpy, because `calibrant.load`
promises so.
"""

import hashlib
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, overload

import numpy as np

from calibrant.core import version
from calibrant.core.adjuster import adjuster, costs, hierarchy, inputs, one_vs_one, pooled, steps
from calibrant.core.adjuster.base import STORED
from calibrant.core.arrays import Vector
from calibrant.core.data import spec
from calibrant.core.uncertainty import abstention, ood, sets
from calibrant.errors import InputError
from calibrant.formats.arrays.binary import (
    parse_tensors,
    read_safetensors,
    tensor_header,
    write_tensors,
)
from calibrant.formats.source import Source

T = TypeVar("T")

FORMAT = 2
"""Raised when a release writes what an earlier one would misread. Every earlier format is read."""

STORED_IN = (
    *(adjuster, costs, hierarchy, inputs, one_vs_one, pooled, steps),
    *(abstention, ood, sets),
    *(spec, version),
)
"""The modules that define `@stored` parts, which importing them registers."""

_KEY = "calibrant"
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


def dump(part: object, metadata: Mapping[str, Any] | None = None) -> bytes:
    """The file for `part`, with any JSON `metadata`. Equal parts give equal bytes."""
    tensors: dict[str, Vector] = {}
    content = {"part": _describe(part, "part", tensors), "metadata": dict(metadata or {})}
    envelope = {"format": FORMAT, "sha256": _checksum(content, tensors), **content}
    write_tensors(tensors, file := io.BytesIO(), {_KEY: json.dumps(envelope, allow_nan=False)})
    return file.getvalue()


@overload
def parse(data: bytes) -> Any: ...
@overload
def parse(data: bytes, expected: type[T]) -> T: ...
def parse(data: bytes, expected: type[Any] = object) -> Any:
    """The part in `data`."""
    return parse_with_metadata(data, expected)[0]


def is_stored_part(source: Source) -> bool:
    """Whether a safetensors file was written by `dump`, by its header alone."""
    try:
        return _KEY in read_safetensors(source)[1]
    except InputError:
        return False


def parse_with_metadata(data: bytes, expected: type[T]) -> tuple[T, dict[str, Any]]:
    try:
        text = tensor_header(data)[2][_KEY]
    except _MALFORMED as error:
        raise _foreign("was not written by Calibrant, or its start is damaged") from error
    try:
        envelope = json.loads(text)
        if envelope["format"] > FORMAT:
            raise _too_new(f"is in format {envelope['format']}, and this release reads {FORMAT}")
        tensors = parse_tensors(bytearray(data))[0]  # torch warns of read-only arrays.
        content = {"part": envelope["part"], "metadata": envelope["metadata"]}
        if envelope["sha256"] != _checksum(content, tensors):
            raise ValueError("its checksum does not match")
    except InputError:
        raise
    except _MALFORMED as error:
        raise InputError(
            code="damaged_file",
            cause=f"The file is damaged or cut short ({error}).",
            remedy="Export it again, and copy it as binary.",
        ) from error
    with trial("be read"):
        part, metadata = _build(content["part"], tensors), dict(content["metadata"])
    if not isinstance(part, expected):
        raise _foreign(f"holds a {type(part).__name__}, where a {expected.__name__} belongs")
    return part, metadata


@contextmanager
def trial(action: str) -> Iterator[None]:
    """Report a failure to use a file whose checksum is right, which is therefore not damaged."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Parts that do not fit together can fail in any way.
        raise InputError(
            code="unusable_file",
            cause=f"The file is whole, but its contents cannot {action} ({error!r:.200}).",
            remedy="If Calibrant wrote this file, the fault is Calibrant's: please report it, "
            f"with the version of numpy ({np.__version__}).",
        ) from error


def contents(part: object) -> Iterator[object]:
    """`part` and each thing inside it, once: what is stored, and what it has worked out since."""
    waiting, seen = [part], set()
    while waiting:
        if id(value := waiting.pop()) in seen:
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, tuple | list):
            waiting += value
        elif isinstance(value, Mapping):
            waiting += value.values()
        elif is_dataclass(value):
            waiting += [getattr(value, field.name) for field in fields(value)]
            waiting += getattr(value, "__dict__", {}).values()


def _describe(value: Any, path: str, tensors: dict[str, Vector]) -> Any:
    """`value` as JSON, with its arrays moved to `tensors`."""
    if isinstance(value, np.ndarray):
        tensors[path] = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        return {"array": path}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, tuple | list):
        return [_describe(item, f"{path}.{at}", tensors) for at, item in enumerate(value)]
    if isinstance(value, Mapping):
        return {"dict": {k: _describe(item, f"{path}.{k}", tensors) for k, item in value.items()}}
    names = {cls: name for name, cls in STORED.items()}
    if not is_dataclass(value) or type(value) not in names:
        raise TypeError(f"{path} is a {type(value).__name__}, which is not @stored")
    given = {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    return {"type": names[type(value)], "fields": _describe(given, path, tensors)["dict"]}


def _build(description: Any, tensors: Mapping[str, Vector]) -> Any:
    match description:
        case list():
            return tuple(_build(item, tensors) for item in description)
        case {"array": name}:
            return tensors[name]
        case {"float": text}:
            return float(text)
        case {"dict": items}:
            return {key: _build(item, tensors) for key, item in items.items()}
        case {"type": name, "fields": items}:
            return _stored_type(name, items)(**_build({"dict": items}, tensors))
    return description


def _stored_type(name: str, given: Iterable[str]) -> type:
    if name not in STORED:
        raise _too_new(f"holds a part called {name!r}, which this release does not know")
    if unknown := set(given) - {field.name for field in fields(STORED[name])}:
        raise _too_new(f"gives {name!r} a field {min(unknown)!r}, which this release does not know")
    return STORED[name]


def _checksum(content: Mapping[str, Any], tensors: Mapping[str, Vector]) -> str:
    digest = hashlib.sha256(json.dumps(content).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.str} {tensor.shape}".encode())
        digest.update(tensor.reshape(-1).data)
    return digest.hexdigest()


def _foreign(fact: str) -> InputError:
    return InputError(
        code="foreign_file",
        cause=f"The file {fact}.",
        remedy="Give the .safetensors file that `calibrant export` or `calibrant fit --out` wrote.",
    )


def _too_new(fact: str) -> InputError:
    return InputError(code="newer_file", cause=f"The file {fact}.", remedy="Upgrade Calibrant.")
