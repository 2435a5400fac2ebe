"""The safetensors format, with numpy alone: read by blocks or mapped whole, and streamed out."""

import json
import math
import mmap
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import IO, Any

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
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


def tensor_header(data: Any) -> tuple[int, dict[str, Any], dict[str, str]]:
    """Where the values start in a file's bytes, each tensor's entry, and the file's metadata.

    Raises:
        ValueError: If the bytes do not start with a header.
    """
    start = 8 + int.from_bytes(data[:8], "little")
    if start > len(data) or not isinstance(entries := json.loads(bytes(data[8:start])), dict):
        raise ValueError("it does not start with a valid header")
    metadata = entries.pop("__metadata__", None) or {}
    return start, entries, metadata


def parse_tensors(data: Any) -> tuple[dict[str, Vector], dict[str, str]]:
    """Views of the arrays in a file's bytes, and its metadata. Damage raises `ValueError`."""
    start, entries, metadata = tensor_header(data)
    arrays = {}
    for name, entry in entries.items():
        dtype, shape, offset = _place(entry, len(data) - start)
        arrays[name] = np.ndarray(shape, dtype, data, start + offset)
    return arrays, metadata


def map_tensors(file: IO[bytes]) -> tuple[dict[str, Vector], dict[str, str]]:
    """A file that we wrote, mapped copy-on-write: torch wraps only writable memory in silence."""
    return parse_tensors(_private_map(file))


def read_safetensors(source: Source) -> tuple[dict[str, Callable[[], LazyArray]], dict[str, str]]:
    """How to open each array, and the metadata. A mapping would keep every page that was read."""
    with source.parsing(), source.path.open("rb") as file:
        start, entries, metadata = tensor_header(file.read(limits.LINE_BYTES))
        metadata = {key: str(value) for key, value in metadata.items()}
    return {name: partial(_lazy, source, start, each) for name, each in entries.items()}, metadata


def write_tensors(
    arrays: Mapping[str, LazyArray | Vector],
    file: IO[bytes],
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Stream the arrays to `file`, the widest type first so that each one is aligned."""
    ordered = sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize)
    entries: dict[str, Any] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name, array in ordered:
        start, end = end, end + array.size * array.dtype.itemsize
        dtype = _NAMES[array.dtype]
        entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header = header.ljust(math.ceil((8 + len(header)) / _ALIGNMENT) * _ALIGNMENT - 8)
    file.write(len(header).to_bytes(8, "little") + header)
    for _, array in ordered:
        for block in array.blocks() if isinstance(array, LazyArray) else [array]:
            file.write(np.ascontiguousarray(block, array.dtype).reshape(-1).view(np.uint8).data)
    file.flush()


def _private_map(file: IO[bytes]) -> mmap.mmap:
    if sys.platform == "linux":  # Which would otherwise refuse a file larger than its memory.
        return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def _place(entry: Any, size: int) -> tuple[np.dtype[Any], tuple[int, ...], int]:
    """A tensor's type, shape and offset among `size` bytes. bfloat16 is given as its bits."""
    match entry:
        case {"dtype": str(name), "shape": list(shape), "data_offsets": [int(start), int(end)]}:
            if (dtype := _TYPES.get("U16" if name == "BF16" else name)) is None:
                raise ValueError(f"the type {name:.20} is not read; save float32 or float16")
            is_shape = len(shape) <= 8 and all(type(n) is int and 0 <= n < 1 << 40 for n in shape)
            if is_shape and 0 <= start == end - math.prod(shape) * dtype.itemsize and end <= size:
                return dtype, tuple(shape), start
    raise ValueError("a tensor does not fit its place in the file")


def _lazy(source: Source, start: int, entry: Any) -> LazyArray:
    with source.parsing():
        stored, shape, offset = _place(entry, source.path.stat().st_size - start)
    is_bfloat16 = entry["dtype"] == "BF16"

    def blocks() -> Iterator[Vector]:
        with source.path.open("rb") as file:
            for block in read_blocks(file, shape, stored, start + offset):
                yield from_bfloat16(block) if is_bfloat16 else block

    return LazyArray(shape, _TYPES["F32"] if is_bfloat16 else stored, blocks)
