"""Large JSON requests, read a slice at a time.

simdjson holds the interpreter's lock while it parses, which would stall every other request, and
takes several times the document's size in memory. So long arrays of numbers are cut out of the
text, and parsed in pieces.
"""

import re
import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.errors import InputError
from calibrant.formats.json_arrays import parse_document, parse_object, to_array

SLICE_BYTES = 1 << 19
"""A slice must outlast the interpreter's switch interval. A thread that lets go of the lock more
often than that, and takes it straight back, is never made to hand it over."""

_ARRAY = re.compile(rb'"(?:logits|probabilities|features|data)"\s*:\s*(\[)\s*(\[)?')


class JsonRequest:
    """A JSON object. Its `fields` are simdjson's; read those that hold numbers with `array`."""

    __slots__ = ("_lifted", "fields")

    def __init__(self, data: bytes, subject: str = "the request body") -> None:
        self._lifted: dict[str, Vector] = {}
        lifted = self._lift(data) if len(data) > SLICE_BYTES else data
        remedy = "Check that each row is a list of as many numbers as the others, or send fewer."
        limits.within(len(lifted), limits.JSON_BYTES, "bytes of other JSON", subject, remedy)
        self.fields: Any = parse_object(lifted, subject)

    def array(self, value: Any, name: str) -> Vector:
        if isinstance(value, str) and value in self._lifted:
            return self._lifted[value]
        return to_array(value, name)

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
                slices = _slices(data, start + 1, stop, b"]" if match[2] else b"")
                array = np.concatenate([_numbers(text) for text in slices])
            except ValueError:
                break  # Reading what is left whole names the row at fault.
            token = secrets.token_hex(16)
            self._lifted[token] = array
            kept += [data[position:start], f'"{token}"'.encode()]
            position = stop + 1
        return b"".join([*kept, data[position:]])


def _end_of_numbers(data: bytes, start: int) -> int:
    """The last `]` before the next key or the object's end. Numbers hold no `"` or `}`."""
    for at in range(start, len(data), SLICE_BYTES):
        quote = data.find(b'"', at, at + SLICE_BYTES)
        brace = data.find(b"}", at, at + SLICE_BYTES if quote < 0 else quote)
        if quote >= 0 or brace >= 0:
            return data.rfind(b"]", start, quote if brace < 0 else brace)
    return start


def _slices(data: bytes, start: int, stop: int, entry_end: bytes) -> Iterator[memoryview]:
    """The entries of a list, cut at the commas between them."""
    view = memoryview(data)
    while (end := data.find(entry_end, start + SLICE_BYTES, stop)) >= 0:
        if (comma := data.find(b",", end, stop)) < 0:
            break
        yield view[start:comma]
        start = comma + 1
    yield view[start:stop]


def _numbers(entries: memoryview) -> Vector:
    array = to_array(parse_document(b"".join((b"[", entries, b"]"))), "")
    if not len(array):
        raise InputError("invalid_json", "A list has a stray comma.")
    return array
