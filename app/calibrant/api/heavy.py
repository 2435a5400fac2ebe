"""Requests that compute over a whole dataset take turns, so that a crowd of them is bounded."""

from collections.abc import AsyncIterator

from anyio import Semaphore
from fastapi import Depends

from calibrant.errors import OverloadedError

AT_ONCE = 2
"""More would finish no sooner under one interpreter lock, and would slow predictions."""
MOST_WAITING = 32

_turns = Semaphore(AT_ONCE)


async def _turn() -> AsyncIterator[None]:
    if _turns.statistics().tasks_waiting >= MOST_WAITING:
        raise OverloadedError(
            code="overloaded",
            cause=f"{MOST_WAITING} reports and estimates are already waiting their turn.",
            remedy="Try again shortly.",
        )
    async with _turns:
        yield


HEAVY = [Depends(_turn, scope="function")]
"""For a route's `dependencies`."""
