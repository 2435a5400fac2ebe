"""Put the API together. A request passes through the layers of `create_app`, last line first."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from fastapi import Depends, FastAPI
from fastapi.routing import iter_route_contexts
from starlette.types import ASGIApp

from calibrant import __version__
from calibrant.api.admission import JsonBodyMiddleware, admit_write, validate_large_body
from calibrant.api.auth import REFRESH_SECONDS, AuthMiddleware, KeyCache, authorise, is_open, needs
from calibrant.api.errors import ProblemMiddleware, handle_errors
from calibrant.api.middleware import RequestMiddleware
from calibrant.api.openapi import complete
from calibrant.api.predictions import DirectRoutes
from calibrant.api.routes import (
    costs,
    dashboard,
    datasets,
    estimates,
    fits,
    head,
    hierarchy,
    inference,
    jobs,
    models,
    operations,
    predict,
    reports,
    scores,
    traffic,
    versions,
)
from calibrant.logs import logging_failures
from calibrant.storage.store import Store
from calibrant.tuning import release_memory

ROUTERS = (
    costs.router,
    dashboard.router,
    datasets.router,
    estimates.router,
    fits.router,
    head.router,
    hierarchy.router,
    inference.router,
    jobs.router,
    models.router,
    operations.router,
    predict.router,
    reports.router,
    scores.router,
    traffic.router,
    versions.router,
)
"""Every route of the API. A new module in `api/routes` needs a line here."""

LIFESPANS = (predict.lifespan, traffic.lifespan)
"""Each takes the store, spans the life of the process, and yields entries for `request.state`."""

RELEASE_SECONDS = 10.0


def create_app(store: Store) -> ASGIApp:
    key_cache = KeyCache(store)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        state: dict[str, Any] = {}
        async with (
            _repeating(key_cache.refresh, REFRESH_SECONDS),
            _repeating(partial(asyncio.to_thread, release_memory), RELEASE_SECONDS),
            AsyncExitStack() as stack,
        ):
            for begin in LIFESPANS:
                state.update(await stack.enter_async_context(begin(store)) or {})
            yield state

    api = create_api(lifespan)
    api.state.store = store
    open_paths = [route.path_regex for route in iter_route_contexts(api.routes) if is_open(route)]

    app: ASGIApp = ProblemMiddleware(JsonBodyMiddleware(api))
    app = DirectRoutes(app, (predict.router, inference.router))
    app = AuthMiddleware(app, store.settings, key_cache, open_paths)
    return RequestMiddleware(app, store.settings.max_requests)


def create_api(lifespan: Any = None) -> FastAPI:
    """The routes alone. They can be listed and described without a store."""
    api = FastAPI(
        title="Calibrant",
        summary="Make a deployed classifier better without retraining it.",
        version=__version__,
        lifespan=lifespan,
        dependencies=[Depends(authorise), Depends(validate_large_body), Depends(admit_write)],
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    handle_errors(api)
    for router in ROUTERS:
        api.include_router(router)

    @api.get("/openapi.json", include_in_schema=False, openapi_extra=needs("any"))
    def document() -> dict[str, Any]:
        return complete(api.openapi())

    return api


@asynccontextmanager
async def _repeating(work: Callable[[], Awaitable[object]], seconds: float) -> AsyncIterator[None]:
    """Await `work` with this pause before each time, whether or not the last time failed."""

    async def loop() -> None:
        while True:
            await asyncio.sleep(seconds)
            with logging_failures():
                await work()

    task = asyncio.create_task(loop())
    try:
        yield
    finally:
        task.cancel()
