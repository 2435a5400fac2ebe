"""Work that repeats for as long as the API runs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from calibrant.errors import UnavailableError

log = logging.getLogger(__name__)


@asynccontextmanager
async def repeating(work: Callable[[], Awaitable[object]], seconds: float) -> AsyncIterator[None]:
    """Await `work` with this pause before each time, whether or not the last time failed."""

    async def loop() -> None:
        while True:
            await asyncio.sleep(seconds)
            try:
                await work()
            except UnavailableError as error:
                log.debug("Background work is waiting: %s", error)
            except Exception:
                log.exception("Background work failed")

    task = asyncio.create_task(loop())
    try:
        yield
    finally:
        task.cancel()
