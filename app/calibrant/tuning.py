"""Process-wide settings whose defaults would cost as much as the arithmetic does."""

import ctypes
import platform

import numpy  # noqa: F401  # Only a BLAS that is loaded can be limited.
from threadpoolctl import threadpool_limits

from calibrant.limits import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune_for_arrays() -> None:
    """Call this before torch is imported, so that its own BLAS keeps every core."""
    # The threads of numpy's BLAS spin while they wait, on the cores that requests or torch need.
    threadpool_limits(1, "blas")
    if _GLIBC:
        # It hands each chunk's arrays back to the system, and then faults every page in again.
        # Let it keep some, in one pool for all threads so that what it keeps stays small.
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 16 * MIB)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 32 * MIB)
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def release_memory() -> None:
    """glibc keeps what is freed, for speed, so a process would stay at its largest size."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
