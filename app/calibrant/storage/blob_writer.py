"""The earlier home of `BlobWriter`."""

from typing import IO

from calibrant.storage.blobs import BlobWriter

__all__ = ["BlobWriter", "append"]


def append(file: IO[bytes], data: bytes | memoryview) -> None:
    file.write(data)
