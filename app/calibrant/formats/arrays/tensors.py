"""safetensors, read a block at a time or mapped whole, and written as a stream."""

import json
import math
import mmap
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import IO, Any

import numpy as np
import safetensors

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.errors import InputError
from calibrant.formats.arrays.lazy import LazyArray, read_blocks
from calibrant.formats.source import Source

_TYPES: dict[str, np.dtype[Any]] = {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
} | {"BOOL": np.dtype(bool)}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}
_ALIGNMENT = 64
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Named from Python 3.13.


def from_bfloat16(bits: Vector) -> Vector:
    """bfloat16, which numpy lacks, is the upper half of float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)


def read_safetensors(source: Source) -> dict[str, Callable[[], LazyArray]]:
    """The library checks the file. Its own reader would keep every page that it touches mapped."""
    with source.parsing(), source.path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        if size > min(limits.LINE_BYTES, source.path.stat().st_size):
            raise ValueError("it does not start with a valid header")
        with safetensors.safe_open(source.path, "numpy"):
            start, entries = _layout(file)
    return {name: partial(_lazy, source, name, start, entry) for name, entry in entries.items()}


def map_tensors(file: IO[bytes]) -> dict[str, Vector]:
    """A file that we wrote, mapped copy-on-write: torch wraps only writable memory in silence."""
    start, entries = _layout(file)
    data = np.frombuffer(_private_map(file), np.uint8, -1, start)
    return {
        name: data[slice(*entry["data_offsets"])]
        .view(_TYPES[entry["dtype"]])
        .reshape(entry["shape"])
        for name, entry in entries.items()
    }


def write_tensors(arrays: Mapping[str, LazyArray], file: IO[bytes]) -> None:
    """Stream the arrays to `file`, the widest type first so that each one is aligned."""
    ordered = sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize)
    entries, end = {}, 0
    for name, array in ordered:
        start, end = end, end + array.size * array.dtype.itemsize
        dtype = _NAMES[array.dtype]
        entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header = header.ljust(math.ceil((8 + len(header)) / _ALIGNMENT) * _ALIGNMENT - 8)
    file.write(len(header).to_bytes(8, "little") + header)
    for _, array in ordered:
        for block in array.blocks():
            file.write(np.ascontiguousarray(block, array.dtype).data.cast("B"))
    file.flush()


def _private_map(file: IO[bytes]) -> mmap.mmap:
    if sys.platform == "linux":  # Which would otherwise refuse a file larger than its memory.
        return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def _layout(file: IO[bytes]) -> tuple[int, dict[str, Any]]:
    file.seek(0)
    size = int.from_bytes(file.read(8), "little")
    entries = json.loads(file.read(size))
    entries.pop("__metadata__", None)
    return 8 + size, entries


def _lazy(source: Source, name: str, start: int, entry: dict[str, Any]) -> LazyArray:
    shape, is_bfloat16 = tuple(entry["shape"]), entry["dtype"] == "BF16"
    if (stored := _TYPES.get("U16" if is_bfloat16 else entry["dtype"])) is None:
        cause = f"{name!r:.80} in {source.name} is of type {entry['dtype']}."
        raise InputError("wrong_type", cause, "Save it as float32, float16 or bfloat16.")

    def blocks() -> Iterator[Vector]:
        with source.path.open("rb") as file:
            file.seek(start + entry["data_offsets"][0])
            for block in read_blocks(file, shape, stored):
                yield from_bfloat16(block) if is_bfloat16 else block

    return LazyArray(shape, _TYPES["F32"] if is_bfloat16 else stored, blocks)
