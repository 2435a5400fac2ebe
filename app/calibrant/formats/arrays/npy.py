"""numpy's npy and npz. Headers are checked before any array is made, and nothing is unpickled."""

import io
import math
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib import format as npy_format

from calibrant import limits
from calibrant.core.arrays import Vector, row_slices
from calibrant.errors import InputError, UnsupportedFormatError
from calibrant.formats.arrays.lazy import BLOCK_BYTES, LazyArray, read_blocks
from calibrant.formats.source import Source, open_zip

Opener: TypeAlias = Callable[[], AbstractContextManager[IO[bytes]]]

_LONGEST_HEADER = 4096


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
    return _lazy(source, lambda: source.path.open("rb"), source.path.stat().st_size, source.name)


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
        return _lazy(source, partial(open_member, member), member.file_size, subject)

    with source.parsing(), source.path.open("rb") as file:
        members = open_zip(file, source.name).infolist()
    size = sum(member.file_size for member in members)
    limits.within(
        size, limits.DECOMPRESSED_BYTES, "unpacked bytes", source.name, "Send fewer rows."
    )
    return {member.filename.removesuffix(".npy"): partial(array, member) for member in members}


def _lazy(source: Source, opener: Opener, size: int, subject: str) -> LazyArray:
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
