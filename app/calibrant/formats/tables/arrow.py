"""Arrow's file and stream formats, as batches of bounded size.

pyarrow tells how large a compressed batch is only by unpacking it, so the sizes are read here. The
field numbers are those of Message.fbs and File.fbs in Arrow's format specification.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from calibrant import limits
from calibrant.formats.source import Source
from calibrant.formats.tables.parquet import BATCH_ROWS, BATCH_VALUES, flat_schema, selected

MAGIC = b"ARROW1"


class ArrowFile:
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
