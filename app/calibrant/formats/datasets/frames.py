"""A dataset in the making, from a table that is read a batch of rows at a time."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import IO, Any, TypeAlias

import numpy as np

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.outputs import Kind
from calibrant.errors import InputError
from calibrant.formats.arrays.lazy import LazyArray, read_blocks
from calibrant.formats.datasets.labels import RawLabels
from calibrant.formats.source import Source

Batch: TypeAlias = tuple[Mapping[Kind, Vector], Iterable[Any]]
"""Some rows: a matrix for each kind of output, and their labels."""


@dataclass(frozen=True, slots=True)
class Frame:
    batches: Iterator[Batch]
    warnings: list[str] = field(default_factory=list)
    is_text: bool = False


@dataclass(slots=True)
class Contents:
    """What was found in a dataset's files, before its values are checked."""

    outputs: dict[Kind, LazyArray] = field(default_factory=dict)
    labels: LazyArray | RawLabels | None = None
    warnings: list[str] = field(default_factory=list)


def gather(frame: Frame, source: Source, files: ExitStack) -> Contents:
    """Spool each kind to a nameless file, since the number of rows is known only at the end."""
    labels = RawLabels(is_text=frame.is_text)
    spools: dict[Kind, tuple[IO[bytes], Vector]] = {}
    rows = size = 0
    for matrices, given in frame.batches:
        for kind, matrix in matrices.items():
            if kind not in spools:
                spool = files.enter_context(tempfile.TemporaryFile(dir=source.scratch))  # noqa: SIM115
                spools[kind] = spool, np.empty_like(matrix[:0])
            file, first = spools[kind]
            if matrix.shape[1] != first.shape[1]:
                raise ragged(kind, rows, matrix.shape[1], first.shape[1])
            size += file.write(matrix.astype(first.dtype, order="C", copy=False).tobytes())
        rows += len(matrix)
        limits.within(rows, limits.ROWS, "rows", source.name, "Send a sample of them.")
        limits.within(size, limits.DECOMPRESSED_BYTES, "unpacked bytes", source.name, "Send less.")
        labels.extend(given)
    if not rows:
        raise InputError("no_rows", f"There are no rows in {source.name}.", "Send at least one.")
    outputs = {kind: _spooled(file, rows, first) for kind, (file, first) in spools.items()}
    is_labelled = any(label is not None for label in labels.distinct)
    return Contents(outputs, labels if is_labelled else None, frame.warnings)


def ragged(kind: Kind, row: int, found: int, width: int) -> InputError:
    cause = f"Row {row} (counting from 0) of `{kind}` has {found} values, but row 0 has {width}."
    return InputError("wrong_width", cause, "Give every row the same length.")


def _spooled(file: IO[bytes], rows: int, first: Vector) -> LazyArray:
    shape = (rows, first.shape[1])

    def blocks() -> Iterator[Vector]:
        file.seek(0)
        return read_blocks(file, shape, first.dtype)

    return LazyArray(shape, first.dtype, blocks)
