"""How large an Arrow file's batches become once unpacked, which pyarrow tells only by doing it.

The field numbers are those of Message.fbs and File.fbs in Arrow's format specification.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

MAGIC = b"ARROW1"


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


def unpacked_sizes(file: pa.Buffer) -> Iterator[int]:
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
