"""Immutable files. Each key ends in its file's checksum, so damage is found before use."""

import hashlib
import io
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol, cast

import xxhash

from calibrant.errors import CalibrantError, ConflictError, DamagedError, UnavailableError
from calibrant.storage.backends import BlobBackend
from calibrant.storage.disk import disk_errors
from calibrant.storage.tables import new_id

log = logging.getLogger(__name__)


class BlobIndex(Protocol):
    """What the database knows about blobs."""

    @property
    def tag(self) -> str: ...

    def uses_blob(self, key: str) -> bool: ...


class BlobWriter(io.RawIOBase):
    """A file that is checksummed as it is written, so that storing it need not read it again."""

    def __init__(self, path: Path) -> None:
        self.size = 0
        self._path = path
        self._file = path.open("wb")
        self._hash = xxhash.xxh3_128()

    def __fspath__(self) -> str:
        return str(self._path)

    @property
    def checksum(self) -> str:
        return self._hash.hexdigest()

    def write(self, data: Any) -> int:
        self._hash.update(data)
        self.size += (written := self._file.write(data))
        return written

    def close(self) -> None:
        super().close()
        self._file.close()


class Blobs:
    def __init__(self, backend: BlobBackend, scratch: Path, index: BlobIndex) -> None:
        self.backend = backend
        self._scratch = scratch
        self._index = index

    @contextmanager
    def adding(self, content: bytes | Path | BlobWriter) -> Iterator[str]:
        """Store bytes, or move a file in, and give the key. Commit its row inside the block.

        If the block fails before that, the blob goes. If the database went away, the commit may
        yet be made, so the sweeper decides.
        """
        key = self.put(content)
        try:
            yield key
        except Exception as error:
            if not (isinstance(error, UnavailableError) and error.code == "database_unavailable"):
                with suppress(UnavailableError):
                    if not self._index.uses_blob(key):
                        self.discard(key)
            raise

    def put(self, content: bytes | Path | BlobWriter) -> str:
        """The key of a new blob. Unless a row soon holds it, the sweeper removes it."""
        source = self._scratch / new_id() if isinstance(content, bytes) else Path(content)
        try:
            with disk_errors():
                if isinstance(content, bytes):
                    source.write_bytes(content)
                digest = content.checksum if isinstance(content, BlobWriter) else checksum(source)
                key = f"{self._index.tag}{new_id()}-{digest}"
                self.backend.put(source, key)
        finally:
            source.unlink(missing_ok=True)
        return key

    def path(self, key: str, *, afresh: bool = False) -> Path:
        """A local file to open or memory-map at once. It has just been read through and checked."""
        for uncached in (afresh, True):
            with self._found(key):
                path = self.backend.fetch(key, afresh=uncached)
                if key.endswith(checksum(path)):
                    return path
        raise _damaged(key, "no longer matches its checksum")

    def read(self, key: str) -> bytes:
        """The bytes, checked on every read."""
        for afresh in (False, True):
            with self._found(key):
                content = self.backend.fetch(key, afresh=afresh).read_bytes()
            if key.endswith(xxhash.xxh3_128_hexdigest(content)):
                return content
        raise _damaged(key, "no longer matches its checksum")

    def copy_from(self, other: "Blobs", key: str) -> None:
        """Take a checked copy of another store's blob, under the same key."""
        copy = self._scratch / new_id()
        try:
            with disk_errors():
                shutil.copyfile(other.path(key), copy)
                self.backend.put(copy, key)
        finally:
            copy.unlink(missing_ok=True)

    def discard(self, key: str) -> None:
        """Delete a blob if that is possible now. Otherwise the sweeper will."""
        try:
            self.backend.delete(key)
        except (OSError, CalibrantError) as error:
            log.warning("Blob %s is left for the sweeper: %s", key, error)

    @contextmanager
    def _found(self, key: str) -> Iterator[None]:
        try:
            with disk_errors():
                yield
        except FileNotFoundError:
            if self._index.uses_blob(key):
                raise _damaged(
                    key, "is missing from this process's CALIBRANT_STORAGE_URL"
                ) from None
            raise ConflictError(
                code="changed_meanwhile",
                cause="Something that this request reads was deleted or replaced just now.",
                remedy="Try again.",
            ) from None


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return str(hashlib.file_digest(file, cast(Any, xxhash.xxh3_128)).hexdigest())


def _damaged(key: str, how: str) -> DamagedError:
    return DamagedError(
        code="damaged_blob",
        cause=f"The stored file {key} {how}.",
        remedy="Put it back from a backup, or upload or fit again.",
    )
