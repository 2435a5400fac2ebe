"""Datasets from Parquet and Arrow. Importing this module loads pyarrow."""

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
from calibrant.formats.tables.columnar import (
    is_spark_vector,
    open_columnar,
    python_values,
)

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType)


def columnar_frame(source: Source, layouts: Layouts) -> Frame:
    with source.parsing():
        file = open_columnar(source, limits.DECOMPRESSED_BYTES)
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


def stacked(table: pa.Table | pa.RecordBatch) -> Vector:
    """Numeric columns side by side, with NaN for null."""
    [batch] = table.combine_chunks().to_batches() if isinstance(table, pa.Table) else [table]
    if len(set(batch.schema.types)) > 1 or not pa.types.is_floating(batch.schema.types[0]):
        batch = batch.cast(pa.schema([(name, pa.float64()) for name in batch.schema.names]))
    if batch.schema.types[0] == pa.float16():
        return np.column_stack([_numbers(column) for column in batch.columns])
    return np.asarray(batch.to_tensor(null_to_nan=True, row_major=True).to_numpy())


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(getattr(kind, "storage_type", kind), _LISTS) or is_spark_vector(kind)


def _class_labels(schema: pa.Schema, column: str, classes: Names) -> dict[int, str]:
    """What the numbers of a Hugging Face `ClassLabel` mean, if it orders classes otherwise."""
    stated = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    feature = stated.get("info", {}).get("features", {}).get(column, {})
    feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    names = feature.get("names", [])
    columns = list(map(classes.find, names))
    return {} if None in columns or columns == list(range(len(names))) else dict(enumerate(names))


def _labels(column: pa.Array, meanings: dict[int, str]) -> Sequence[Any]:
    def meant(value: Any) -> Any:
        return list(map(meant, value)) if isinstance(value, list) else meanings.get(value, value)

    is_decimal = pa.types.is_decimal(column.type)
    values = python_values(column.cast(pa.float64()) if is_decimal else column)
    return list(map(meant, values)) if meanings else values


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
        remedy = "Store numbers: a column a class, or one flat list a row. Send tokens in an npz."
        raise InputError("wrong_type", cause, remedy)


def _numbers(column: pa.Array) -> Vector:
    column = column.cast(pa.float64()) if pa.types.is_decimal(column.type) else column
    if column.null_count:
        return np.asarray(column.to_numpy(zero_copy_only=False))
    return np.from_dlpack(column)  # `to_numpy` would import pandas, at a cost of 50 MB.
