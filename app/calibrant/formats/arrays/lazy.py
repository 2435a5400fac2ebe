"""An array whose shape is known before its values are read, and which is read a block at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from calibrant.core.arrays import Vector, row_slices
from calibrant.core.data.checks import flat_shape

BLOCK_BYTES = 1 << 20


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
