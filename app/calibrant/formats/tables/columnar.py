"""Parquet and Arrow files, as batches of bounded size. Importing this module loads pyarrow."""

import struct
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from calibrant import limits
from calibrant.formats.source import Source

MAGIC = b"ARROW1"
BATCH_VALUES = 1 << 19
BATCH_ROWS = 1 << 16
_OPEN_COLUMNS = 16
"""Each column that is being read holds its dictionary and a page: a few megabytes."""
_SPARK_VECTOR = ["type", "size", "indices", "values"]


def read_records(source: Source) -> list[dict[str, Any]]:
    """A small table. The index of a pandas frame comes first, as it does in CSV."""
    records: list[dict[str, Any]] = []
    with source.parsing():
        file = open_columnar(source, limits.TABLE_BYTES)
        index = (file.schema.pandas_metadata or {}).get("index_columns", [])
        flat = [field.name for field in file.schema if not pa.types.is_nested(field.type)]
        names = sorted(flat, key=lambda name: name not in index)
        keys = ["" if name == "__index_level_0__" else name for name in names]
        for batch in file.batches(names):
            cells = (len(records) + len(batch)) * len(names)
            limits.within(len(records), limits.TABLE_ROWS, "rows", source.name, "Send fewer.")
            limits.within(cells, limits.TABLE_CELLS, "cells", source.name, "Send a smaller table.")
            rows = zip(*map(python_values, batch.columns), strict=True)
            records += (dict(zip(keys, row, strict=True)) for row in rows)
    return records


def open_columnar(source: Source, limit: int) -> "ParquetFile | ArrowFile":
    """A file with a `schema` and `batches`, which may unpack to at most `limit` bytes."""
    return (ParquetFile if source.format == "parquet" else ArrowFile)(source, limit)


def python_values(column: pa.Array) -> Sequence[Any]:
    """Python values. Rows of a dictionary share theirs, however long it is."""
    if pa.types.is_dictionary(column.type):
        values = column.dictionary.to_pylist()
        return [None if index is None else values[index] for index in column.indices.to_pylist()]
    return list(column.to_pylist())


class ArrowFile:
    """Arrow's file and stream formats.

    pyarrow tells how large a compressed batch is only by unpacking it, so the sizes are read here.
    The field numbers are those of Message.fbs and File.fbs in Arrow's format specification.
    """

    def __init__(self, source: Source, limit: int) -> None:
        data, self._name = pa.memory_map(str(source.path)).read_buffer(), source.name
        sizes = list(_unpacked_sizes(data))
        largest, subject = max(sizes, default=0), f"a batch of {source.name}"
        remedy = "Write smaller batches: feather.write_feather(table, path, chunksize=1000)."
        limits.within(largest, limits.BATCH_BYTES, "unpacked bytes", subject, remedy)
        limits.within(sum(sizes), limit, "unpacked bytes", source.name, "Send less.")
        options = pa.ipc.IpcReadOptions(use_threads=False)
        if data[: len(MAGIC)].to_pybytes() == MAGIC:
            reader = pa.ipc.open_file(data, options=options)
            self._stored = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = self._stored = pa.ipc.open_stream(data, options=options)
        self.schema = flat_schema(reader.schema)

    def batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        for stored in self._stored:
            batch = selected(stored, names)
            limits.within(len(batch), limits.ROWS, "rows", self._name, "Send a sample of them.")
            batch.validate(full=True)  # Arrow trusts a file's offsets unless it is told not to.
            rows = min(BATCH_ROWS, 1 + len(batch) * 4 * BATCH_VALUES // max(1, batch.nbytes))
            yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))


@dataclass(frozen=True, slots=True)
class _Table:
    """A FlatBuffers table."""

    data: memoryview
    start: int

    @classmethod
    def at(cls, data: memoryview, pointer: int = 0) -> "_Table":
        return cls(data, pointer + struct.unpack_from("<I", data, pointer)[0])

    def position(self, field: int) -> int | None:
        index = self.start - struct.unpack_from("<i", self.data, self.start)[0]
        if 4 + 2 * field >= struct.unpack_from("<H", self.data, index)[0]:
            return None
        offset: int = struct.unpack_from("<H", self.data, index + 4 + 2 * field)[0]
        return self.start + offset if offset else None

    def child(self, field: int) -> "_Table":
        return self.at(self.data, self.position(field) or 0)

    def structs(self, field: int, layout: str) -> Iterator[tuple[int, ...]]:
        if self.position(field) is None:
            return iter(())
        start = self.child(field).start
        size = struct.unpack_from("<I", self.data, start)[0] * struct.calcsize(layout)
        return struct.iter_unpack(layout, self.data[start + 4 : start + 4 + size])


def _unpacked_sizes(file: pa.Buffer) -> Iterator[int]:
    """The bytes that each compressed batch claims, which is what unpacking it allocates."""
    for message in _messages(file):
        if message.type in ("record batch", "dictionary"):
            batch = _Table.at(memoryview(message.metadata)).child(2)
            batch = batch.child(1) if message.type == "dictionary" else batch
            if batch.position(3) is not None:
                starts = (start for start, length in batch.structs(2, "<qq") if length)
                body = memoryview(message.body)
                yield sum(max(0, struct.unpack_from("<q", body, start)[0]) for start in starts)


def _messages(file: pa.Buffer) -> Iterator[pa.Message]:
    data = memoryview(file).cast("B")
    if data[: len(MAGIC)] != MAGIC:
        yield from pa.ipc.MessageReader.open_stream(file)
        return
    end = len(data) - len(MAGIC) - 4
    footer = _Table.at(data[end - struct.unpack_from("<i", data, end)[0] : end])
    for field in (2, 3):
        for start, *_ in footer.structs(field, "<qi4xq"):
            yield pa.ipc.read_message(file.slice(start))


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


class ParquetFile:
    """A Parquet file whose stated sizes are within the limits."""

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
