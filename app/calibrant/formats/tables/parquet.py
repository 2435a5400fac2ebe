"""Parquet, as batches of bounded size."""

import tempfile
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from calibrant import limits
from calibrant.formats.source import Source

_SPARK_VECTOR = ["type", "size", "indices", "values"]


def is_spark_vector(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and kind.names == _SPARK_VECTOR)


def flat_schema(schema: pa.Schema) -> pa.Schema:
    nested = (field.flatten() if _has_columns(field.type) else [field] for field in schema)
    return pa.schema([field for fields in nested for field in fields], schema.metadata)


def selected(batch: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
    """The columns that have these names in `flat_schema`."""
    if any(map(_has_columns, batch.schema.types)):
        batch.validate()
        nested = (each.flatten() if _has_columns(each.type) else [each] for each in batch.columns)
        columns = [column for columns in nested for column in columns]
        batch = pa.record_batch(columns, flat_schema(batch.schema).names)
    return batch.select(names)


def _has_columns(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.StructType) and not is_spark_vector(kind)


BATCH_VALUES = 1 << 19
BATCH_ROWS = 1 << 16
_OPEN_COLUMNS = 16
"""Each column that is being read holds its dictionary and a page: a few megabytes."""


class ParquetFile:
    def __init__(self, source: Source, limit: int) -> None:
        self._source = source
        self._metadata = metadata = pq.read_metadata(source.path)
        self.schema = flat_schema(metadata.schema.to_arrow_schema())
        limits.within(metadata.num_rows, limits.ROWS, "rows", source.name, "Send a sample of them.")
        self._widths, size = [], 0
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            values = sum(group.column(column).num_values for column in range(group.num_columns))
            size += max(group.total_byte_size, 2 * values)
            self._widths.append(values // max(1, group.num_rows))
        limits.within(size, limit, "unpacked bytes", source.name, "Send less.")
        widest, remedy = max(self._widths, default=0), "Write a row for each input."
        limits.within(widest, BATCH_VALUES, "values", f"a row of {source.name}", remedy)

    def batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        text = (pa.string(), pa.large_string(), pa.binary())
        with pq.ParquetFile(
            self._source.path,
            metadata=self._metadata,
            read_dictionary=[field.name for field in self.schema if field.type in text],
            buffer_size=1 << 16,
            pre_buffer=False,
        ) as file:
            for group, width in enumerate(self._widths):
                rows = min(BATCH_ROWS, BATCH_VALUES // max(1, width))
                yield from self._row_group(file, group, rows, names)

    def _row_group(
        self, file: pq.ParquetFile, group: int, rows: int, names: list[str]
    ) -> Iterator[pa.RecordBatch]:
        """A wide table is decoded to disk a few columns at a time, then read back row by row."""

        def read(columns: list[str]) -> Iterator[pa.RecordBatch]:
            batches = file.iter_batches(rows, [group], columns, use_threads=False)
            return (selected(batch, columns) for batch in batches)

        if len(names) <= _OPEN_COLUMNS or self._metadata.row_group(group).num_rows <= rows:
            yield from read(names)
            return
        with tempfile.TemporaryFile(dir=self._source.scratch) as spool:
            strips = [
                [(spool.tell(), spool.write(_packed(batch))) for batch in read(columns)]
                for columns in _runs(names, _OPEN_COLUMNS)
            ]
            for places in zip(*strips, strict=True):
                columns = []
                for start, size in places:
                    spool.seek(start)
                    columns += pa.ipc.open_stream(spool.read(size)).read_next_batch().columns
                yield pa.record_batch(columns, names)


def _runs(names: list[str], size: int) -> Iterator[list[str]]:
    return (names[start : start + size] for start in range(0, len(names), size))


def _packed(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema.remove_metadata()) as writer:
        writer.write_batch(batch)
    return sink.getvalue()
