"""An array whose shape is known before its values are read, and which is read a block at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from calibrant.core.arrays import Vector, row_slices

BLOCK_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class LazyArray:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Callable[[], Iterator[Vector]]
    """Runs of rows, in order. Call it only once the shape has been checked."""

    @classmethod
    def of(cls, array: Vector) -> "LazyArray":
        cuts = block_slices(array.shape, array.dtype)
        return cls(array.shape, array.dtype, lambda: (array[rows] for rows in cuts()))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def whole(self) -> Vector:
        if not self.shape or not self.size:
            return np.zeros(self.shape, self.dtype)
        return np.concatenate(list(self.blocks()))


def block_slices(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Iterator[slice]]:
    return lambda: row_slices(shape[0], math.prod(shape[1:]) * dtype.itemsize, BLOCK_BYTES)


def read_blocks(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[Vector]:
    """A C-ordered array that starts at the file's position."""
    for rows in block_slices(shape, dtype)():
        block = (rows.stop - rows.start, *shape[1:])
        yield np.frombuffer(file.read(math.prod(block) * dtype.itemsize), dtype).reshape(block)
