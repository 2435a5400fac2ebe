"""A large file on its way to being a blob. Making, writing and syncing its bytes overlap."""

import io
import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import xxhash

from calibrant.limits import MIB

_SYNC_EVERY = 16 * MIB


def append(file: IO[bytes], data: bytes | memoryview) -> None:
    """Write at the end of `file`. Linux takes a third less time if the space is claimed first."""
    if sys.platform == "linux" and len(data) >= MIB // 2:
        os.posix_fallocate(file.fileno(), file.tell(), len(data))
    file.write(data)


class BlobWriter(io.RawIOBase):
    """Written in the background, so what is given to `write` must not change afterwards."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.size = 0
        self._file = path.open("wb")
        self._hash = xxhash.xxh3_128()
        self._threads = ThreadPoolExecutor(2, "draft")
        self._writing: Future[None] | None = None
        self._syncing: Future[None] | None = None
        self._synced = 0

    def __fspath__(self) -> str:
        return str(self._path)

    @property
    def checksum(self) -> str:
        return self._hash.hexdigest()

    def write(self, data: Any) -> int:
        self._hash.update(data)
        _finish(self._writing)
        self._writing = self._threads.submit(append, self._file, data)
        self.size += len(data)
        if self.size - self._synced > _SYNC_EVERY and (not self._syncing or self._syncing.done()):
            _finish(self._syncing)
            self._syncing = self._threads.submit(os.fsync, self._file.fileno())
            self._synced = self.size
        return len(data)

    def close(self) -> None:
        """Raises whatever went wrong in the background."""
        if not self.closed:
            super().close()
            with self._file, self._threads:
                _finish(self._writing)
                _finish(self._syncing)


def _finish(work: Future[None] | None) -> None:
    if work is not None:
        work.result()
