"""The local disk: scratch folders, and a reserve of space for when it is full."""

import errno
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock, Timeout

from calibrant.errors import UnavailableError
from calibrant.limits import MIB
from calibrant.storage.tables import new_id

NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

RESERVE_BYTES = 16 * MIB
"""Four times the size at which SQLite copies its write-ahead log into the database."""

may_use_reserve: ContextVar[bool] = ContextVar("may_use_reserve", default=False)
"""Whether the current request or command must work on a full disk, as a deletion must."""


class Reserve:
    """A file of zeros beside a SQLite database, which needs space even to delete a row.

    Only a server makes the file. Without it, nothing is held back.
    """

    def __init__(self, database: Path) -> None:
        self.path = database.with_name(f"{database.stem}.reserve")

    def refill(self) -> None:
        """Take back what was released, or as much of it as there is and raise `disk_full`."""
        if not self.is_whole():
            with disk_errors(), self.path.open("ab") as file:
                file.write(bytes(max(self._size() - file.tell(), 0)))

    def is_whole(self) -> bool:
        return not self.path.exists() or self.path.stat().st_size >= self._size()

    def release(self) -> None:
        """Give the space up, if the disk is short of it."""
        if self.path.exists() and shutil.disk_usage(self.path).free < self._size():
            self.path.write_bytes(b"")

    def _size(self) -> int:
        return min(RESERVE_BYTES, shutil.disk_usage(self.path).total // 8)


class Scratch:
    """A folder of this process's own. It holds a lock, so a free lock marks a dead owner."""

    def __init__(self, root: Path) -> None:
        self.path = root / new_id()
        root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path.with_suffix(".lock"), thread_local=False)
        lock.acquire()
        self.path.mkdir()
        self.close = weakref.finalize(self, _remove, self.path, lock)


def remove_abandoned(root: Path) -> None:
    """Remove the scratch folders of processes that were killed."""
    for folder in root.glob("*/"):
        lock = FileLock(folder.with_suffix(".lock"))
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        _remove(folder, lock)


def _remove(folder: Path, lock: FileLock) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)


@contextmanager
def disk_errors() -> Iterator[None]:
    """Raise `disk_full` in place of the system's error."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_SPACE:
            raise disk_full("files") from error
        raise


def disk_full(of: str) -> UnavailableError:
    return UnavailableError(
        code="disk_full",
        cause=f"The disk of the server's {of} is full, so nothing was stored.",
        remedy="Delete datasets or versions, or free other space on it, and try again.",
    )
