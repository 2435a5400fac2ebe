"""Files that hold one array, or several by name."""

import io
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from calibrant import limits
from calibrant.errors import InputError
from calibrant.formats.arrays.binary import LazyArray, read_npy, read_npz, read_safetensors
from calibrant.formats.arrays.json_arrays import JsonRequest
from calibrant.formats.names import listed
from calibrant.formats.source import Source

Arrays: TypeAlias = dict[str, Callable[[], LazyArray]]
"""How to open each array of a file."""

ARCHIVES = ("npz", "safetensors", "json")


def read_archive(source: Source) -> Arrays:
    match source.expect(*ARCHIVES):
        case "npz":
            return read_npz(source)
        case "safetensors":
            return read_safetensors(source)[0]
    return JsonArchive(read_json_bytes(source), source.name).arrays


def read_array(source: Source, name: str) -> LazyArray:
    """The one array of a file, or its array called `name`."""
    match source.expect("npy", *ARCHIVES):
        case "npy":
            return read_npy(source)
        case "json":
            return JsonArchive.of_one(read_json_bytes(source), source.name).arrays["data"]()
    arrays = read_archive(source)
    if name not in arrays and len(arrays) != 1:
        cause = f"There is no `{name}` among the arrays of {source.name} ({listed(arrays)})."
        raise InputError("missing_array", cause, "Send a file with one array, such as npy.")
    return arrays.get(name, next(iter(arrays.values())))()


def read_json_bytes(source: Source) -> bytes:
    """A JSON document that may hold large arrays, in UTF-8."""
    data, values = io.BytesIO(), 0
    with source.text(limits.JSON_BYTES) as text:
        while piece := text.read(limits.MIB):
            values += sum(map(piece.count, ",[{"))
            remedy = "Send JSON Lines, or a binary format such as npz."
            limits.within(values, limits.JSON_VALUES, "values", source.name, remedy)
            data.write(piece.encode())
    return data.getvalue()


class JsonArchive:
    """A JSON object of arrays. Fields that are null count as absent."""

    def __init__(self, data: bytes, subject: str) -> None:
        self._document = JsonRequest(data, subject)
        fields = self._document.fields
        limits.within(len(fields), limits.ARRAYS, "fields", subject, "Send the arrays alone.")
        if repeated := [name for name, times in Counter(iter(fields)).items() if times > 1]:
            cause = f"{listed(repeated)} appears twice in {subject}."
            raise InputError("invalid_json", cause, "Send each array once.")
        self.fields = {name: value for name in fields if (value := fields.get(name)) is not None}

    @classmethod
    def of_one(cls, data: bytes, subject: str, name: str = "data") -> "JsonArchive":
        """A document that is one list, under `name`. As `data` it is read as float32."""
        found = cls(b'{"%b":%b}' % (name.encode(), data), subject)
        found.fields.setdefault(name, None)
        return found

    @property
    def arrays(self) -> Arrays:
        return {name: partial(self._array, name) for name in self.fields}

    def _array(self, name: str) -> LazyArray:
        return LazyArray.of(self._document.array(self.fields[name], name))
