"""Folders for files in the making, which do not outlive their process for long."""

import shutil
import weakref
from pathlib import Path

from filelock import FileLock, Timeout

from calibrant.storage.tables.base import new_id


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
    """Remove what killed processes left."""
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
