"""Datasets and small tables from Parquet and Arrow. Importing this module loads pyarrow."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import row_name
from calibrant.errors import InputError
from calibrant.formats.datasets.frames import Batch, Frame, ragged
from calibrant.formats.datasets.layout import Layouts
from calibrant.formats.names import Names, quoted
from calibrant.formats.source import Source
from calibrant.formats.tables.arrow import ArrowFile
from calibrant.formats.tables.parquet import ParquetFile, is_spark_vector

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType)


def columnar_frame(source: Source, layouts: Layouts) -> Frame:
    with source.parsing():
        file = _open(source, limits.DECOMPRESSED_BYTES)
        names = file.schema.names
        lists = {column for column, kind in enumerate(file.schema.types) if _is_list(kind)}
        layout = layouts.find(names, lists)
        meanings = {
            c: _class_labels(file.schema, names[c], layouts.names) for c in layout.categories
        }
    numbers = {role: [names[c] for c in columns] for role, columns in layout.numbers.items()}
    wanted = list(dict.fromkeys(chain(*numbers.values(), (names[c] for c in meanings))))

    def read() -> Iterator[Batch]:
        start = 0
        with source.parsing():
            for batch in filter(len, file.batches(wanted)):
                matrices = {
                    role: _matrix(role, batch.select(v), start) for role, v in numbers.items()
                }
                yield matrices, {c: _labels(batch[names[c]], each) for c, each in meanings.items()}
                start += len(batch)

    return layout, read()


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


def _open(source: Source, limit: int) -> ParquetFile | ArrowFile:
    return (ParquetFile if source.format == "parquet" else ArrowFile)(source, limit)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(getattr(kind, "storage_type", kind), _LISTS) or is_spark_vector(kind)


def _class_labels(schema: pa.Schema, column: str, classes: Names) -> dict[int, str]:
    """What the numbers of a Hugging Face `ClassLabel` mean, if it orders classes otherwise."""
    stated = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    names = stated.get("info", {}).get("features", {}).get(column, {}).get("names", [])
    columns = list(map(classes.find, names))
    return {} if None in columns or columns == list(range(len(names))) else dict(enumerate(names))


def _labels(column: pa.Array, meanings: dict[int, str]) -> Sequence[Any]:
    values = _values(column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column)
    return [meanings.get(value, value) for value in values] if meanings else values


def _matrix(kind: str, batch: pa.RecordBatch, start: int) -> Vector:
    if not _is_list(batch.schema.types[0]):
        for field in batch.schema:
            _check_numeric(field.name, field.type)
        return stacked(batch)
    column = getattr(batch[0], "storage", batch[0])
    if is_spark_vector(column.type):
        column = _dense(kind, column, start)
    _check_numeric(batch.schema.names[0], column.type.value_type)
    lengths = np.nan_to_num(_numbers(column.value_lengths())).astype(int)
    for row in np.flatnonzero(lengths != lengths[0])[:1]:
        raise ragged(kind, start + row, lengths[row], lengths[0])
    return _numbers(column.flatten()).reshape(len(batch), lengths[0])


def _dense(kind: str, vectors: pa.StructArray, start: int) -> pa.Array:
    is_dense, _, _, values = vectors.flatten()
    for row in np.flatnonzero(_numbers(is_dense) == 0)[:1]:
        cause = f"{row_name(start + row)} of `{kind}` is a sparse vector."
        remedy = "Convert the column with pyspark.ml.functions.vector_to_array, or drop it."
        raise InputError("wrong_type", cause, remedy)
    return values


def _check_numeric(name: str, kind: pa.DataType) -> None:
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)):
        cause = f"The column {quoted(name)} holds values of type {kind!s:.60}."
        remedy = "Store floating-point numbers: a column a class, or one flat list a row."
        raise InputError("wrong_type", cause, remedy)


def _numbers(column: pa.Array) -> Vector:
    column = column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column
    if column.null_count:
        return np.asarray(column.to_numpy(zero_copy_only=False))
    return np.from_dlpack(column)  # `to_numpy` would import pandas, at a cost of 50 MB.


def _values(column: pa.Array) -> Sequence[Any]:
    """Python values. Rows of a dictionary share theirs, however long it is."""
    if pa.types.is_dictionary(column.type):
        values = column.dictionary.to_pylist()
        return [None if index is None else values[index] for index in column.indices.to_pylist()]
    return list(column.to_pylist())
