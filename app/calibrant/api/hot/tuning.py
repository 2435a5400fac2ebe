"""Process-wide settings whose defaults would cost a prediction more than its arithmetic does."""

import ctypes
import platform
import sys

from threadpoolctl import threadpool_limits

from calibrant.limits import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def tune_process() -> None:
    # A busy thread keeps the interpreter for 5 ms by default: the time of fifty small predictions.
    sys.setswitchinterval(0.0002)
    # BLAS's own threads spin while they wait, and take the cores that requests need.
    threadpool_limits(1, "blas")
    if platform.libc_ver()[0] == "glibc":
        # It hands each batch's arrays back to the system, and then faults every page in again.
        # Let it keep some, in one pool for all threads so that what it keeps stays small.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 16 * MIB)
        mallopt(_M_TRIM_THRESHOLD, 32 * MIB)
        mallopt(_M_ARENA_MAX, 1)
