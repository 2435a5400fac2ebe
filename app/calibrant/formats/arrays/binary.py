"""npy, npz and safetensors, with numpy alone, read a block at a time.

Headers are checked before any array is made, and nothing is unpickled. safetensors can also be
mapped whole, and written as a stream.
"""

import io
import json
import math
import mmap
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib import format as npy_format

from calibrant import limits
from calibrant.core.arrays import Vector, row_slices
from calibrant.core.data.checks import flat_shape
from calibrant.errors import InputError, UnsupportedFormatError
from calibrant.formats.source import Source, open_zip

BLOCK_BYTES = 1 << 20
Opener: TypeAlias = Callable[[], AbstractContextManager[IO[bytes]]]

_LONGEST_HEADER = 4096
_TYPES: dict[str, np.dtype[Any]] = {
    f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
    for kind, sizes in (("f", (2, 4, 8)), ("i", (1, 2, 4, 8)), ("u", (1, 2, 4, 8)))
    for size in sizes
} | {"BOOL": np.dtype(bool)}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}
_ALIGNMENT = 64
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Named from Python 3.13.


@dataclass(frozen=True, slots=True)
class LazyArray:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Callable[[], Iterator[Vector]]
    """Runs of rows in order, with extra axes flattened. Check the shape before calling it."""
    array: Vector | None = None
    """The whole array, if it is in memory."""

    @classmethod
    def of(cls, array: Vector) -> "LazyArray":
        def blocks() -> Iterator[Vector]:
            rows = array.reshape(flat_shape(array.shape))
            return (rows[cut] for cut in _block_slices(rows.shape, rows.dtype))

        return cls(array.shape, array.dtype, blocks, array)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def whole(self) -> Vector:
        array, start = np.zeros(flat_shape(self.shape), self.dtype), 0
        for block in self.blocks() if self.shape and self.size else ():
            array[start : (start := start + len(block))] = block
        return array.reshape(self.shape)


def _block_slices(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[slice]:
    return row_slices(shape[0], math.prod(shape[1:]) * dtype.itemsize, BLOCK_BYTES)


def read_blocks(
    file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any], start: int
) -> Iterator[Vector]:
    """The `blocks` of a C-ordered array that starts `start` bytes into a file."""
    file.seek(start)
    shape = flat_shape(shape)
    for rows in _block_slices(shape, dtype):
        block = (rows.stop - rows.start, *shape[1:])
        yield np.frombuffer(file.read(math.prod(block) * dtype.itemsize), dtype).reshape(block)


class _Header(NamedTuple):
    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype[Any]
    size: int


def decode_npy(data: bytes) -> Vector:
    """A read-only view of the array in a request's body."""
    header = _header(data, len(data), "the request body")
    return np.ndarray(header.shape, header.dtype, data, header.size, order="CF"[header.fortran])  # type: ignore[arg-type]


def read_npy(source: Source) -> LazyArray:
    return _open_npy(
        source, lambda: source.path.open("rb"), source.path.stat().st_size, source.name
    )


def read_npz(source: Source) -> dict[str, Callable[[], LazyArray]]:
    """How to open each array, so that one that is not wanted is never looked at."""

    @contextmanager
    def open_member(member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(source.path) as archive, archive.open(member) as file:
            yield file

    def array(member: zipfile.ZipInfo) -> LazyArray:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            cause = f"{source.name} is not compressed as numpy does it."  # So it has no bound.
            raise UnsupportedFormatError("unsupported_format", cause, "Save it with np.savez.")
        subject = f"{member.filename.removesuffix('.npy')!r:.80} in {source.name}"
        return _open_npy(source, partial(open_member, member), member.file_size, subject)

    with source.parsing(), source.path.open("rb") as file:
        members = open_zip(file, source.name).infolist()
    size = sum(member.file_size for member in members)
    limits.within(
        size, limits.DECOMPRESSED_BYTES, "unpacked bytes", source.name, "Send fewer rows."
    )
    return {member.filename.removesuffix(".npy"): partial(array, member) for member in members}


def _open_npy(source: Source, opener: Opener, size: int, subject: str) -> LazyArray:
    with source.parsing(), opener() as file:
        header = _header(file.read(_LONGEST_HEADER), size, subject)

    def blocks() -> Iterator[Vector]:
        with source.parsing(), opener() as file:
            if header.fortran and len(header.shape) > 1:
                file.read(header.size)
                with tempfile.TemporaryFile(dir=source.scratch) as copy:
                    shutil.copyfileobj(file, copy, BLOCK_BYTES)
                    yield from map(_valid, _read_columns(copy, header.shape, header.dtype))
            else:
                yield from map(_valid, read_blocks(file, header.shape, header.dtype, header.size))

    return LazyArray(header.shape, header.dtype, blocks)


def _valid(block: Vector) -> Vector:
    """numpy does not check that text is Unicode until something tries to use it."""
    if block.dtype.kind == "U":
        block.astype(block.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
    return block


def _read_columns(
    file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Iterator[Vector]:
    """A Fortran-ordered array. Each block needs a piece of every column, so the file must seek."""
    width, item = math.prod(shape[1:]), dtype.itemsize
    remedy = "Save it in C order: np.ascontiguousarray(a)."
    limits.within(width * item, limits.LINE_BYTES, "bytes", "a Fortran-ordered row", remedy)
    for rows in row_slices(shape[0], width * item, 16 * BLOCK_BYTES):
        block = np.empty((width, rows.stop - rows.start), dtype)
        for number, column in enumerate(block):
            file.seek((number * shape[0] + rows.start) * item)
            column[:] = np.frombuffer(file.read(column.nbytes), dtype)
        yield from LazyArray.of(block.T.reshape(-1, *shape[1:], order="F")).blocks()


def _header(start: bytes, size: int, subject: str) -> _Header:
    """The header at the `start` of a file of `size` bytes."""
    end = 10 if start[6:7] == b"\x01" else 12
    end += int.from_bytes(start[8:end], "little")
    header = _parse_header(bytes(start[:end])) if end <= _LONGEST_HEADER else None
    if header is None:
        cause = f"Could not read {subject} as npy: it does not start with a valid header."
        raise InputError("unreadable", cause, "Write it with np.save.")
    if header.dtype.hasobject:
        raise UnsupportedFormatError(
            code="pickle",
            cause=f"There are Python objects in {subject}. Loading those can run code.",
            remedy="Convert the array `a` before you save it: a = np.array(a.tolist())",
        )
    if header.dtype.kind not in "biufSU" or not 0 < header.dtype.itemsize <= _LONGEST_HEADER:
        cause = f"The values in {subject} are of type {header.dtype.name}."
        raise InputError("wrong_type", cause, "Save a plain array of numbers or of names.")
    if size != (needed := header.size + math.prod(header.shape) * header.dtype.itemsize):
        cause = f"There are {size:,} bytes in {subject}, but shape {header.shape} takes {needed:,}."
        raise InputError("unreadable", cause, "Send the whole file, with one array in it.")
    return header


@lru_cache(maxsize=256)
def _parse_header(data: bytes) -> _Header | None:
    """Cached, because numpy evaluates it as Python, which is slower than predicting a row."""
    file = io.BytesIO(data)
    try:
        is_short = npy_format.read_magic(file) == (1, 0)
        read = npy_format.read_array_header_1_0 if is_short else npy_format.read_array_header_2_0
        shape, fortran, dtype = read(file)
    except Exception:  # Whatever evaluating damaged text raises.
        return None
    is_sane = len(shape) <= 8 and all(type(n) is int and 0 <= n < 1 << 40 for n in shape)
    is_sane = is_sane and math.prod(n or 1 for n in shape) < 1 << 48
    return _Header(shape, fortran, dtype, len(data)) if is_sane else None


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
    return {
        name: partial(_open_tensor, source, start, each) for name, each in entries.items()
    }, metadata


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


def _open_tensor(source: Source, start: int, entry: Any) -> LazyArray:
    with source.parsing():
        stored, shape, offset = _place(entry, source.path.stat().st_size - start)
    is_bfloat16 = entry["dtype"] == "BF16"

    def blocks() -> Iterator[Vector]:
        with source.path.open("rb") as file:
            for block in read_blocks(file, shape, stored, start + offset):
                yield from_bfloat16(block) if is_bfloat16 else block

    return LazyArray(shape, _TYPES["F32"] if is_bfloat16 else stored, blocks)
