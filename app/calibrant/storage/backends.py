"""The two places where blobs can be kept: a folder, or a bucket behind a local cache."""

import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

from calibrant.errors import InputError, UnavailableError
from calibrant.storage.disk import NO_SPACE
from calibrant.storage.tables import new_id

RECENT_SECONDS = 10
"""A cached file this fresh is about to be opened by whoever asked for it, so it stays."""


class BlobBackend(Protocol):
    def put(self, source: Path, name: str) -> None:
        """Move a file in, whole or not at all. It is durable when this returns."""

    def fetch(self, name: str, *, afresh: bool = False) -> Path:
        """A local file with its bytes. Raises FileNotFoundError."""

    def delete(self, name: str) -> None: ...

    def listing(self, folder: str = "") -> dict[str, float]:
        """Each file's name, and when it was written."""

    def touch(self, name: str) -> None:
        """Make an empty file, and any folder in its name."""

    def abort_uploads(self, prefix: str, idle_since: float) -> None:
        """Free the unfinished uploads of names that begin with `prefix`, if idle since then."""


class Folder:
    def __init__(self, root: Path) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.root = root

    def put(self, source: Path, name: str) -> None:
        # Across file systems a move is a copy, so the name is given only once that is whole.
        partial = self.root / f"{name}.partial"
        try:
            shutil.move(source, partial)
            os.utime(partial)
            _sync(partial)
            partial.replace(self.root / name)
        finally:
            partial.unlink(missing_ok=True)
        if os.name == "posix":
            _sync(self.root)

    def fetch(self, name: str, *, afresh: bool = False) -> Path:
        return self.root / name

    def delete(self, name: str) -> None:
        (self.root / name).unlink(missing_ok=True)

    def listing(self, folder: str = "") -> dict[str, float]:
        return {path.name: status.st_mtime for path, status in _files(self.root / folder)}

    def touch(self, name: str) -> None:
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).touch()

    def abort_uploads(self, prefix: str, idle_since: float) -> None:
        """Here they are `.partial` files, which are listed, and so swept as orphans."""


class Bucket:
    """Any fsspec URL. Files are read through a cache that drops the least recently used."""

    def __init__(self, url: str, cache: Path, cache_bytes: int, scratch: Path) -> None:
        cache.mkdir(parents=True, exist_ok=True)
        self.url = url.rstrip("/")
        self.cache = cache
        self.cache_bytes = cache_bytes
        self.scratch = scratch

    @cached_property
    def files(self) -> Any:
        import fsspec

        options: dict[str, Any] = {"use_listings_cache": False, "skip_instance_cache": True}
        if self.url.startswith("s3"):
            options |= {"max_concurrency": 2, "config_kwargs": {"retries": {"max_attempts": 1}}}
        try:
            return fsspec.url_to_fs(self.url, **options)[0]
        except (ImportError, ValueError) as error:
            raise InputError(
                code="bad_storage_url",
                cause=f"CALIBRANT_STORAGE_URL cannot be opened: {str(error).rstrip('.')}.",
                remedy='Use a folder or s3://bucket/prefix. For S3, run `pip install ".[s3]"`.',
            ) from error

    def put(self, source: Path, name: str) -> None:
        with self._reached():
            self.files.put_file(str(source), f"{self.url}/{name}", chunksize=8 * 2**20)
        self._keep(source, name)

    def fetch(self, name: str, *, afresh: bool = False) -> Path:
        cached = self.cache / name
        if not afresh:
            with suppress(FileNotFoundError):
                os.utime(cached)
                return cached
        download = self.scratch / new_id()
        try:
            with self._reached(FileNotFoundError):
                self.files.get_file(f"{self.url}/{name}", str(download))
            self._keep(download, name)
        finally:
            download.unlink(missing_ok=True)
        return cached

    def delete(self, name: str) -> None:
        (self.cache / name).unlink(missing_ok=True)
        with suppress(FileNotFoundError), self._reached(FileNotFoundError):
            self.files.rm_file(f"{self.url}/{name}")

    def listing(self, folder: str = "") -> dict[str, float]:
        # Not `find`, which takes a refusal for an empty folder.
        with suppress(FileNotFoundError), self._reached(FileNotFoundError):
            return {
                info["name"].rpartition("/")[2]: (
                    info.get("LastModified") or self.files.modified(info["name"])
                ).timestamp()
                for info in self.files.ls(f"{self.url}/{folder}", detail=True)
                if info["type"] == "file"
            }
        return {}

    def touch(self, name: str) -> None:
        with self._reached():
            self.files.pipe_file(f"{self.url}/{name}", b"")

    def abort_uploads(self, prefix: str, idle_since: float) -> None:
        """S3 keeps, and charges for, the parts of an upload whose process was killed."""
        if not self.url.startswith("s3"):
            return
        bucket, keys, _ = self.files.split_path(f"{self.url}/{prefix}")
        call = partial(self.files.call_s3, Bucket=bucket)
        with self._reached():
            for upload in call("list_multipart_uploads", Prefix=keys).get("Uploads", ()):
                which = {"Key": upload["Key"], "UploadId": upload["UploadId"]}
                parts = call("list_parts", **which).get("Parts", ())
                # SeaweedFS does not say when an upload began.
                times = [upload.get("Initiated"), *(part["LastModified"] for part in parts)]
                if any(times) and max(filter(None, times)).timestamp() < idle_since:
                    call("abort_multipart_upload", **which)

    def _keep(self, source: Path, name: str) -> None:
        os.utime(source)
        source.replace(self.cache / name)
        total = 0
        for path, status in sorted(_files(self.cache), key=lambda file: -file[1].st_mtime):
            total += status.st_size
            if total > self.cache_bytes and status.st_mtime < time.time() - RECENT_SECONDS:
                path.unlink(missing_ok=True)

    @contextmanager
    def _reached(self, *expected: type[Exception]) -> Iterator[None]:
        """Each fsspec backend fails with errors of its own; all mean the same to a caller."""
        try:
            yield
        except Exception as error:
            if isinstance(error, (InputError, *expected)) or getattr(error, "errno", 0) in NO_SPACE:
                raise
            raise UnavailableError(
                code="storage_unavailable",
                cause=f"The blob store cannot be reached or written ({type(error).__name__}).",
                remedy="Try again shortly. If it lasts, check the bucket and its credentials.",
            ) from error


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            if stat.S_ISREG((status := path.stat()).st_mode):
                yield path, status


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
