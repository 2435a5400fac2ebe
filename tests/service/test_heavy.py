"""A crowd of reports is bounded."""

import anyio
import httpx
from fastapi import FastAPI

from calibrant.api.errors import handle_errors
from calibrant.api.heavy import AT_ONCE, HEAVY, MOST_WAITING


async def crowd(size):
    """Statuses in the order they came, and how many had begun when the first came."""
    app, statuses, begun, release = FastAPI(), [], [], anyio.Event()
    handle_errors(app)

    @app.get("/", dependencies=HEAVY)
    async def report():
        begun.append(release.is_set())
        await release.wait()

    async def ask():
        statuses.append((await client.get("/")).status_code)
        release.set()

    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    async with client, anyio.create_task_group() as tasks:
        for _ in range(size):
            tasks.start_soon(ask)
    return statuses, begun.count(False)


def test_a_few_run_some_wait_and_the_rest_are_refused_first():
    statuses, running = anyio.run(crowd, AT_ONCE + MOST_WAITING + 1)
    assert statuses == [429] + [200] * (AT_ONCE + MOST_WAITING)
    assert running <= AT_ONCE
