"""Array helpers that read the same on numpy and on torch.

Work that grows with rows times classes runs in the backend of its input. Work that grows with
rows alone (labels, weights, losses) is done on the host, in numpy.

Everything here works on numpy 1.26, whose arrays have no `device`. Elsewhere, write
`xp.concatenate` for `xp.concat` and `like` or `doubles` for `xp.astype`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = Any
"""A numpy array or a torch tensor."""

Vector: TypeAlias = NDArray[Any]
"""A numpy array on the host."""

_NUMPY_TYPES = (np.ndarray, np.generic)
_CACHE_SIZED = 1 << 18
_NARROW = 20
"""Up to this many columns, a softmax measured faster on columns than on rows, the copy included."""
_FEW_ROWS = 256
"""Below this many rows, one slow numpy call measured faster than several fast ones."""
_LOWEST_EXPONENT = -70.0
_LOG2_E = float(np.log2(np.e))


def namespace(array: Array) -> Any:
    """The Array API namespace of `array`. Serving needs nothing but numpy."""
    if isinstance(array, _NUMPY_TYPES):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


@dataclass(frozen=True, slots=True)
class Backend:
    """An array library and the device that it computes on."""

    xp: Any = np
    device: Any = "cpu"
    chunk_size: int = _CACHE_SIZED
    """Numbers to work on at once: few enough for a CPU's cache, or enough to fill a GPU."""

    def put(self, array: Array) -> Array:
        """`array` on this backend; shared, not copied, where that is possible."""
        return np.asarray(array) if self.xp is np else _sent(self.xp, array, self.device)

    def floats(self, array: Array) -> Array:
        """`array` on this backend, in single precision and in the layout that is fastest.

        numpy is up to 30 times slower along a short last axis, so a tall, narrow matrix is
        stored column by column. Arithmetic keeps that layout.
        """
        if self.xp is np:
            array = np.asarray(array)
            return np.asarray(array, np.float32, order="F" if _is_narrow(array) else "K")
        return self.xp.astype(self.put(array), self.xp.float32, copy=False)


NUMPY = Backend()


def _is_narrow(array: Array) -> bool:
    is_matrix = isinstance(array, np.ndarray) and array.ndim == 2
    return is_matrix and array.shape[1] <= _NARROW and len(array) >= _FEW_ROWS


def _by_column(matrix: Array) -> Array:
    return np.asfortranarray(matrix) if _is_narrow(matrix) else matrix


def host(array: Array) -> Vector:
    """`array` as numpy."""
    is_numpy = isinstance(array, _NUMPY_TYPES)
    return np.asarray(array if is_numpy else array.cpu().numpy())


def like(values: Array, other: Array) -> Array:
    """`values` with the backend, device and dtype of `other`."""
    if isinstance(other, _NUMPY_TYPES):
        return np.asarray(values, other.dtype)
    return _sent(namespace(other), values, other.device, other.dtype)


def beside(values: Array, other: Array) -> Array:
    """`values` with the backend and device of `other`, keeping their dtype."""
    if isinstance(other, _NUMPY_TYPES):
        return np.asarray(values)
    return _sent(namespace(other), values, other.device)


def _sent(xp: Any, values: Array, device: Any, dtype: Any = None) -> Array:
    """A copy from ordinary memory to a GPU is staged at once, so the host need not wait for it."""
    tensor = xp.asarray(values, dtype=dtype, device=getattr(values, "device", "cpu"))
    return tensor.to(device, non_blocking=str(device) != "cpu")


def empty(shape: tuple[int, ...], other: Array) -> Array:
    """An unfilled array with the backend, device and dtype of `other`."""
    return np.empty(shape, other.dtype) if isinstance(other, np.ndarray) else other.new_empty(shape)


def doubles(array: Array) -> Array:
    """`array` in double precision, where it is."""
    return array.astype(np.float64) if isinstance(array, _NUMPY_TYPES) else array.double()


def copied(array: Array) -> Array:
    """A copy that may be written to."""
    return array.copy(order="K") if isinstance(array, np.ndarray) else array.clone()


def row_slices(rows: int, width: int, size: int = _CACHE_SIZED) -> Iterator[slice]:
    """Cut `rows` rows of `width` numbers into runs of about `size` numbers."""
    step = max(1, size // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def row_numbers(matrix: Array) -> Array:
    """0, 1, 2, ... for the rows of `matrix`, on its device."""
    if isinstance(matrix, np.ndarray):
        return np.arange(len(matrix))
    return namespace(matrix).arange(matrix.shape[0], device=matrix.device)


def take_rows(matrix: Array, rows: slice | Vector) -> Array:
    """`matrix[rows]`. On narrow matrices, `take` is several times as fast as indexing."""
    if isinstance(rows, slice):
        return matrix[rows]
    if not isinstance(matrix, np.ndarray):
        return matrix[beside(rows, matrix)]
    if matrix.flags.c_contiguous and matrix.flags.aligned:  # Else `take` would copy all of it.
        return matrix.take(rows, axis=0)
    return matrix.T.take(rows, axis=1).T if matrix.flags.f_contiguous else matrix[rows]


def pick(matrix: Array, columns: Array) -> Array:
    """One entry from each row."""
    if _is_narrow(matrix) and matrix.flags.f_contiguous:
        places = np.multiply(columns, len(matrix), dtype=np.intp)
        places += row_numbers(matrix)
        return matrix.ravel("F").take(places)
    return matrix[row_numbers(matrix), columns]


def row_max(matrix: Array) -> Array:
    """The largest entry of each row, as a column."""
    if isinstance(matrix, np.ndarray):
        return np.maximum.reduce(_by_column(matrix), axis=1, keepdims=True)
    return namespace(matrix).max(matrix, axis=1, keepdims=True)


def row_sum(matrix: Array) -> Array:
    """The sum of each row, as a column."""
    return _by_column(matrix).sum(axis=1, keepdims=True)


def row_dot(left: Array, right: Array) -> Array:
    """The dot product of each row of one matrix with the same row of the other."""
    if isinstance(left, np.ndarray):
        return np.einsum("nk,nk->n", left, right)
    return (left * right).sum(axis=1)


def row_mean(matrix: Array) -> Array:
    """The mean of each row, as a column."""
    return row_sum(matrix) / matrix.shape[1]


def running_max(matrix: Array) -> Array:
    """The largest entry so far along each row, which the Array API has no name for."""
    if isinstance(matrix, np.ndarray):
        return np.maximum.accumulate(matrix, axis=1)
    return matrix.cummax(dim=1).values


def best_columns(matrix: Array) -> Array:
    """The first largest column of each row."""
    if _is_narrow(matrix) and matrix.shape[1] == 2:
        return (matrix[:, 1] > matrix[:, 0]).astype(np.intp)
    if _is_narrow(matrix) and matrix.flags.f_contiguous:
        width = matrix.shape[1]
        countdown = (matrix == row_max(matrix)) * np.arange(width, 0, -1, dtype=np.uint8)
        return (width - countdown.max(axis=1, initial=1)).astype(np.intp)
    if isinstance(matrix, np.ndarray):
        return matrix.argmax(axis=1)
    if str(matrix.device) == "cpu":  # numpy's argmax is vectorised; torch's is ten times slower.
        return beside(np.argmax(host(matrix), axis=1), matrix)
    return namespace(matrix).argmax(matrix, axis=1)


def exp_shifted(shifted: Array) -> Array:
    """`exp` of logits whose row maximum is 0, never subnormal: those are slow to compute with."""
    bounded = shifted.clip(_LOWEST_EXPONENT, np.inf)  # With one bound, numpy is not vectorised.
    if isinstance(bounded, np.ndarray):
        return np.exp(bounded, out=bounded)
    return bounded.mul_(_LOG2_E).exp2_()  # Three times as fast as torch's `exp`.


def logsumexp(logits: Array) -> Array:
    """log Σ exp of each row, as a column."""
    top = row_max(logits)
    return top + namespace(logits).log(row_sum(exp_shifted(logits - top)))


def log_softmax(logits: Array) -> Array:
    shifted = logits - row_max(logits)
    shifted -= namespace(logits).log(row_sum(exp_shifted(shifted)))
    return shifted


def softmax(logits: Array) -> Array:
    """Probabilities, none below 4e-31 of the row's largest."""
    odds = exp_shifted(logits - row_max(logits))
    odds /= row_sum(odds)
    return odds


_ENTRIES_AT_ONCE = 2048


@dataclass(frozen=True, slots=True)
class Sparse:
    """A matrix as blocks of rows with about as many entries each, padded with zeros."""

    blocks: tuple[tuple[Vector, Vector, Vector], ...]
    """For each block, its rows [G], and the columns [G, M] and values [G, M] of their entries."""

    @classmethod
    def of(cls, rows: Vector, columns: Vector, values: Vector | float = 1.0) -> "Sparse":
        order = np.argsort(rows, kind="stable")
        columns = columns[order]
        values = np.broadcast_to(values, order.shape)[order].astype(np.float32)
        rows, starts, lengths = np.unique(rows[order], return_index=True, return_counts=True)
        bands = np.ceil(np.log2(lengths))
        blocks = []
        for band in np.unique(bands):
            members = np.flatnonzero(bands == band)
            offsets = np.arange(lengths[members].max())
            for run in row_slices(len(members), len(offsets), _ENTRIES_AT_ONCE):
                block = members[run]
                real = offsets < lengths[block, None]
                entries = starts[block, None] + offsets * real
                blocks.append((rows[block], columns[entries], values[entries] * real))
        return cls(tuple(blocks))

    def multiply(self, matrix: Array, into: Array) -> None:
        """Write `self @ matrix` into the rows of `into` that have entries here."""
        xp = namespace(matrix)
        for rows, columns, values in self.blocks:
            gathered = matrix[beside(columns, matrix)]
            into[beside(rows, matrix)] = xp.einsum("gm,gmn->gn", like(values, matrix), gathered)


def transposed(matrix: Array, after: int = 0) -> Array:
    """A contiguous transpose, below `after` rows of zeros. Whole rows gather at copying speed."""
    rows, columns = matrix.shape
    turned = empty((after + columns, rows), matrix)
    turned[:after] = 0
    turned[after:] = matrix.T
    return turned
