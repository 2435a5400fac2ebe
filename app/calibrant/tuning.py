"""Process-wide housekeeping: the threads of BLAS, and memory that has been freed."""

import ctypes
import platform

import numpy  # noqa: F401  # Only a BLAS that is loaded can be limited.
from threadpoolctl import threadpool_limits

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune_for_arrays() -> None:
    """Call this before torch is imported, so that its own BLAS keeps every core."""
    # The threads of numpy's BLAS spin while they wait, on the cores that requests or torch need.
    threadpool_limits(1, "blas")


def release_memory() -> None:
    """glibc keeps what is freed, for speed, so a process would stay at its largest size."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
