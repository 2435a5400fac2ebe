"""Arrays in JSON, read without making a Python object of each number."""

import re
from typing import Any

import numpy as np
import simdjson

from calibrant.core.arrays import Vector
from calibrant.core.values import as_float32, row_name
from calibrant.errors import InputError
from calibrant.formats.documents import invalid_json, too_deep

# What Python's json module writes for numbers that JSON lacks, and what reads the same as float32.
_STAND_INS = {b"Infinity": b"1e308", b"NaN": b"null"}
_STRING = re.compile(rb'("(?:[^"\\]++|\\.)*+"?)', re.DOTALL)


def parse_document(data: bytes, subject: str = "the request body") -> Any:
    """A lazy simdjson value. `NaN` and `Infinity` are taken, since masks are written so."""
    try:
        try:
            return simdjson.Parser().parse(data)
        except ValueError:
            return simdjson.Parser().parse(_with_stand_ins(data))
    except (ValueError, RuntimeError) as error:
        if str(error).startswith("DEPTH_ERROR"):
            raise too_deep(subject) from None
        raise invalid_json(subject, str(error).split(": ", 1)[-1]) from None


def parse_object(data: bytes, subject: str = "the request body") -> simdjson.Object:
    document = parse_document(data, subject)
    if not isinstance(document, simdjson.Object):
        raise InputError(
            code="missing_outputs",
            cause=f"The JSON in {subject} is not an object.",
            remedy='Send arrays by name, as in {"logits": [[2.0, 0.5, -1.0]]}.',
        )
    return document


def to_array(value: Any, name: str) -> Vector:
    """A list of numbers, or of equally long lists of them, as float32."""
    if not isinstance(value, simdjson.Array):
        raise InputError("wrong_type", f"`{name}` is not a list.", "Send a list of rows.")
    shape: tuple[int, ...] = (len(value),)
    if shape[0] and isinstance(first := value[0], simdjson.Array):
        shape += (len(first),)
        if shape[0] > 1:
            _check_widths(value, shape[1], name)
        if shape[1] and isinstance(first[0], simdjson.Array):
            raise _nested(name)
    try:
        numbers = np.frombuffer(value.as_buffer(of_type="d"))
    except TypeError:
        raise _bad_entry(value, name) from None
    try:
        return as_float32(name, numbers.reshape(shape))
    except ValueError:
        raise _nested(name) from None


def _with_stand_ins(data: bytes) -> bytes:
    if not any(word in data for word in _STAND_INS):
        return data
    written, start = bytearray(), 0
    for string in _STRING.finditer(data):
        written += _replaced(data[start : string.start()]) + string[0]
        start = string.end()
    return bytes(written + _replaced(data[start:]))


def _replaced(data: bytes) -> bytes:
    for word, stand_in in _STAND_INS.items():
        data = data.replace(word, stand_in)
    return data


def _check_widths(rows: simdjson.Array, width: int, name: str) -> None:
    for number, row in enumerate(rows):
        if not isinstance(row, simdjson.Array) or len(row) != width:
            found = f"has {len(row)} values" if isinstance(row, simdjson.Array) else "is not a list"
            cause = f"{row_name(number)} of `{name}` {found}, but row 0 has {width} values."
            raise InputError("wrong_width", cause, "Give every row the same length.")


def _nested(name: str) -> InputError:
    cause = f"`{name}` has lists where there should be numbers."
    return InputError("wrong_shape", cause, "Send a list of rows, each a list of numbers.")


def _bad_entry(rows: simdjson.Array, name: str) -> InputError:
    for number, row in enumerate(rows):
        for column, entry in enumerate(row if isinstance(row, simdjson.Array) else [row]):
            if type(entry) not in (int, float):
                shown = repr(entry)[:40] if isinstance(entry, str | bool) else "no number"
                return InputError(
                    code="not_finite" if entry is None else "wrong_type",
                    cause=f"{row_name(number)} of `{name}` has "
                    f"{'NaN or null' if entry is None else shown} in column {column}.",
                    remedy="Send a number there, or drop the row. A logit of -1e9 masks its class.",
                )
    return _nested(name)
