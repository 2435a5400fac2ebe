"""Give freed memory back to the system."""

import asyncio
import ctypes
import platform

RELEASE_SECONDS = 10.0


async def release_memory() -> None:
    """glibc keeps what is freed, for speed, so a process would stay at its largest size."""
    if platform.libc_ver()[0] == "glibc":
        await asyncio.to_thread(ctypes.CDLL(None).malloc_trim, 0)
