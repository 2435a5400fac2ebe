"""Parquet and Arrow. Importing this module loads pyarrow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.outputs import Kind
from calibrant.errors import InputError
from calibrant.formats.frames import Batch, Frame, ragged
from calibrant.formats.ipc_sizes import MAGIC, unpacked_sizes
from calibrant.formats.layout import Layouts
from calibrant.formats.names import quoted
from calibrant.formats.source import Source

_BATCH_VALUES = 1 << 21
_BATCH_ROWS = 1 << 16
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


@dataclass(frozen=True, slots=True)
class _File:
    schema: pa.Schema
    batches: Callable[[list[str]], Iterator[pa.RecordBatch]]
    """The named columns, a bounded number of values at a time."""


def columnar_frame(source: Source, layouts: Layouts) -> Frame:
    with source.parsing():
        file = _open(source, limits.DECOMPRESSED_BYTES)
        names = file.schema.names
        lists = {column for column, kind in enumerate(file.schema.types) if _is_list(kind)}
    layout = layouts.find(names, lists)
    outputs = {kind: [names[c] for c in columns] for kind, columns in layout.outputs.items()}
    label = [] if layout.labels is None else [names[layout.labels]]

    def read() -> Iterator[Batch]:
        start = 0
        with source.parsing():
            for batch in file.batches(
                [name for each in (*outputs.values(), label) for name in each]
            ):
                if len(batch):
                    matrices = {k: _matrix(k, batch.select(v), start) for k, v in outputs.items()}
                    yield matrices, _values(batch[label[0]]) if label else []
                    start += len(batch)

    return Frame(read(), layout.warnings)


def read_records(source: Source) -> list[dict[str, Any]]:
    """A small table. The index of a pandas frame comes first, as it does in CSV."""
    records: list[dict[str, Any]] = []
    with source.parsing():
        file = _open(source, limits.TABLE_BYTES)
        index = (file.schema.pandas_metadata or {}).get("index_columns", [])
        flat = [field.name for field in file.schema if not pa.types.is_nested(field.type)]
        names = sorted(flat, key=lambda name: name not in index)
        keys = ["" if name == "__index_level_0__" else name for name in names]
        for batch in file.batches(names):
            cells = (len(records) + len(batch)) * len(names)
            limits.within(len(records), limits.TABLE_ROWS, "rows", source.name, "Send fewer.")
            limits.within(cells, limits.TABLE_CELLS, "cells", source.name, "Send a smaller table.")
            rows = zip(*map(_values, batch.columns), strict=True)
            records += (dict(zip(keys, row, strict=True)) for row in rows)
    return records


def stacked(table: pa.Table | pa.RecordBatch) -> Vector:
    """Numeric columns side by side, with NaN for null."""
    [batch] = table.combine_chunks().to_batches() if isinstance(table, pa.Table) else [table]
    if len(set(batch.schema.types)) > 1 or not pa.types.is_floating(batch.schema.types[0]):
        batch = batch.cast(pa.schema([(name, pa.float64()) for name in batch.schema.names]))
    if batch.schema.types[0] == pa.float16():
        return np.column_stack([_numbers(column) for column in batch.columns])
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=True).to_numpy())


def _open(source: Source, limit: int) -> _File:
    return _parquet(source, limit) if source.format == "parquet" else _arrow(source, limit)


def _parquet(source: Source, limit: int) -> _File:
    metadata = pq.read_metadata(source.path)
    limits.within(metadata.num_rows, limits.ROWS, "rows", source.name, "Send a sample of them.")
    schema = metadata.schema.to_arrow_schema()
    size = values = 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        size += group.total_byte_size
        values += sum(group.column(column).num_values for column in range(group.num_columns))
    limits.within(max(size, values), limit, "unpacked bytes", source.name, "Send less.")
    width = values // max(1, metadata.num_rows)
    limits.within(width, _BATCH_VALUES, "values", f"a row of {source.name}", "Send a row an input.")
    text = [f.name for f in schema if f.type in (pa.string(), pa.large_string(), pa.binary())]

    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        rows = min(_BATCH_ROWS, _BATCH_VALUES // max(1, width))
        options = {"read_dictionary": text, "buffer_size": 1 << 14, "pre_buffer": False}
        with pq.ParquetFile(source.path, metadata=metadata, **options) as file:
            for group in range(metadata.num_row_groups):
                for batch in file.iter_batches(rows, [group], names, use_threads=False):
                    yield batch.select(names)

    return _File(schema, batches)


def _arrow(source: Source, limit: int) -> _File:
    data = pa.memory_map(str(source.path)).read_buffer()
    total = 0
    for size in unpacked_sizes(data):
        total += size
        remedy = "Write smaller batches: feather.write_feather(table, path, chunksize=1000)."
        limits.within(
            size, limits.BATCH_BYTES, "unpacked bytes", f"a batch of {source.name}", remedy
        )
        limits.within(total, limit, "unpacked bytes", source.name, "Send less.")
    is_file = data[: len(MAGIC)].to_pybytes() == MAGIC
    reader = pa.ipc.open_file(data) if is_file else pa.ipc.open_stream(data)

    def batches(names: list[str]) -> Iterator[pa.RecordBatch]:
        for whole in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            batch = whole.select(names)
            limits.within(len(batch), limits.ROWS, "rows", source.name, "Send a sample of them.")
            batch.validate(
                full=True
            )  # Arrow trusts the offsets in a file unless it is told not to.
            rows = min(_BATCH_ROWS, 1 + len(batch) * 4 * _BATCH_VALUES // max(1, batch.nbytes))
            yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))

    return _File(reader.schema, batches)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(getattr(kind, "storage_type", kind), _LISTS)


def _matrix(kind: Kind, batch: pa.RecordBatch, start: int) -> Vector:
    if not _is_list(batch.schema.types[0]):
        for field in batch.schema:
            _check_numeric(field.name, field.type)
        return _narrow(stacked(batch))
    column = getattr(batch[0], "storage", batch[0])
    _check_numeric(batch.schema.names[0], column.type.value_type)
    lengths = _numbers(column.value_lengths().fill_null(0))
    for row in np.flatnonzero(lengths != lengths[0])[:1]:
        raise ragged(kind, start + row, lengths[row], lengths[0])
    return _narrow(_numbers(column.flatten()).reshape(len(batch), lengths[0]))


def _check_numeric(name: str, kind: pa.DataType) -> None:
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)):
        cause = f"The column {quoted(name)} holds values of type {kind!s:.60}."
        raise InputError("wrong_type", cause, "Store the outputs as floating-point numbers.")


def _numbers(column: pa.Array) -> Vector:
    column = column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column
    return np.asarray(column.to_numpy(zero_copy_only=False))


def _narrow(matrix: Vector) -> Vector:
    with np.errstate(over="ignore"):
        return matrix if matrix.dtype == np.float16 else matrix.astype(np.float32, copy=False)


def _values(column: pa.Array) -> Sequence[Any]:
    """Python values. Rows of a dictionary share theirs, however long it is."""
    if pa.types.is_dictionary(column.type):
        values = column.dictionary.to_pylist()
        return [None if index is None else values[index] for index in column.indices.to_pylist()]
    return list(column.to_pylist())
