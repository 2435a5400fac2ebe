"""Arrays in JSON, read without making a Python object of each number.

simdjson holds the interpreter's lock while it parses, which would stall every other request, and
takes several times the document's size in memory. So in a large request, long arrays of numbers are
cut out of the text and parsed in slices.
"""

import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import simdjson

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import as_float32, row_name
from calibrant.errors import InputError
from calibrant.formats.source import invalid_json, too_deep

# What Python's json module writes for numbers that JSON lacks, and what reads the same as float32.
_STAND_INS = {b"Infinity": b"1e308", b"NaN": b"null"}
_MOST_AXES = 8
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
    """A list of numbers, or of equally long lists at any depth, as float32."""
    if not isinstance(value, simdjson.Array):
        raise InputError("wrong_type", f"`{name}` is not a list.", "Send a list of rows.")
    shape, first = [len(value)], value
    while shape[-1] and isinstance(first := first[0], simdjson.Array):
        shape.append(len(first))
        if len(shape) > _MOST_AXES:
            raise _nested(name)
    if len(shape) > 2 or (len(shape) == 2 and shape[0] > 1):
        _check_widths(value, shape[1:], name)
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


def _check_widths(rows: Any, shape: list[int], name: str) -> None:
    with suppress(TypeError):  # Text of the right length passes here, and is refused as a number.
        if len(shape) == 1 and len(rows) < SLICE_BYTES and set(map(len, rows)) == {shape[0]}:
            return
    for number, row in enumerate(rows):
        if not isinstance(row, simdjson.Array) or len(row) != shape[0]:
            found = f"has {len(row)} values" if isinstance(row, simdjson.Array) else "is not a list"
            cause = f"{row_name(number)} of `{name}` {found}, but row 0 has {shape[0]} values."
            raise InputError("wrong_width", cause, "Give every row the same length.")
        if len(shape) > 1:
            _check_widths(row, shape[1:], f"{name}[{number}]")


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


SLICE_BYTES = 1 << 19
"""A slice must outlast the interpreter's switch interval. A thread that lets go of the lock more
often than that, and takes it straight back, is never made to hand it over."""

_BETWEEN_OBJECTS = re.compile(rb"\}\s*+\]?\s*+(,)\s*+\[?\s*+\{")
_ARRAY = re.compile(
    rb'"(?:logits|probabilities|probs|features|embeddings|predictions|data)"\s*:\s*(\[)((?:\s*+\[){0,7})'
)


class JsonRequest:
    """A JSON object. Its `fields` are simdjson's; read those that hold numbers with `array`."""

    __slots__ = ("_lifted", "fields")

    def __init__(
        self,
        data: bytes,
        subject: str = "the request body",
        most_values: int = limits.PREDICT_JSON_VALUES,
    ) -> None:
        self._lifted: dict[str, tuple[Vector, memoryview]] = {}
        if len(data) > min(SLICE_BYTES, most_values):
            data = _within_limits(self._lift(data), subject, most_values)
        self.fields: Any = parse_object(data, subject)

    def array(self, value: Any, name: str) -> Vector:
        if isinstance(value, str) and value in self._lifted:
            return self._lifted[value][0]
        return to_array(value, name)

    def value(self, value: Any) -> Any:
        """A field as simdjson gives it, for a list that float32 would spoil, such as ids."""
        is_lifted = isinstance(value, str) and value in self._lifted
        return parse_document(bytes(self._lifted[value][1])) if is_lifted else value

    def _lift(self, data: bytes) -> bytes:
        """`data` with a token in place of each array that has been read."""
        kept, position = [], 0
        while match := _ARRAY.search(data, position):
            start = match.start(1)
            stop = _end_of_numbers(data, start)
            if stop - start <= SLICE_BYTES:
                kept.append(data[position : match.end()])
                position = match.end()
                continue
            try:
                slices = _slices(data, start + 1, stop, depth=match[2].count(b"["))
                array = np.concatenate([_numbers(text) for text in slices])
            except ValueError:
                break  # Reading what is left whole names the row at fault.
            token = secrets.token_hex(16)
            self._lifted[token] = array, memoryview(data)[start : stop + 1]
            kept += [data[position:start], f'"{token}"'.encode()]
            position = stop + 1
        return b"".join([*kept, data[position:]])


def _within_limits(data: bytes, subject: str, most_values: int) -> bytes:
    remedy = "Check that each row is a list of as many numbers as the others, or send fewer."
    limits.within(len(data), limits.JSON_BYTES, "bytes of other JSON", subject, remedy)
    if len(data) > most_values:
        pieces = (data[at : at + SLICE_BYTES] for at in range(0, len(data), SLICE_BYTES))
        values = sum(piece.count(mark) for piece in pieces for mark in b",[{")
        limits.within(values, most_values, "values of other JSON", subject, remedy)
    return data


def list_entries(data: bytes, subject: str) -> Iterator[Any]:
    """The entries of a JSON list of objects, parsed a slice at a time.

    A slice that is cut inside a string or an entry does not parse, so a longer one is tried.
    """
    start, size = data.index(b"[") + 1, SLICE_BYTES
    while cut := _BETWEEN_OBJECTS.search(data, start + size):
        try:
            entries = parse_document(b"[" + data[start : cut.start(1)] + b"]", subject)
        except InputError:
            size = cut.end() - start + (size - SLICE_BYTES) // 2
            continue
        yield from entries
        start, size = cut.end(1), SLICE_BYTES
    yield from parse_document(b"[" + data[start:], subject)


def _end_of_numbers(data: bytes, start: int) -> int:
    """The last `]` before the next key or the object's end. Numbers hold no `"` or `}`."""
    for at in range(start, len(data), SLICE_BYTES):
        quote = data.find(b'"', at, at + SLICE_BYTES)
        brace = data.find(b"}", at, at + SLICE_BYTES if quote < 0 else quote)
        if quote >= 0 or brace >= 0:
            return data.rfind(b"]", start, quote if brace < 0 else brace)
    return start


def _slices(data: bytes, start: int, stop: int, depth: int) -> Iterator[memoryview]:
    """The entries of a list, each `depth` lists deep, cut at the commas between them."""
    view, entry_end = memoryview(data), re.compile(rb"\]\s*+" * depth + b",")
    while found := entry_end.search(data, start + SLICE_BYTES, stop):
        comma = found.end() - 1
        yield view[start:comma]
        start = comma + 1
    yield view[start:stop]


def _numbers(entries: memoryview) -> Vector:
    array = to_array(parse_document(b"".join((b"[", entries, b"]"))), "")
    if not len(array):
        raise InputError("invalid_json", "A list has a stray comma.")
    return array
