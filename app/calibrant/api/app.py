"""Put the API together: the edge, then the guard, then the routes."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from fastapi.routing import APIRoute, iter_route_contexts
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Receive, Scope, Send

from calibrant import __version__, limits
from calibrant.api.auth import REFRESH_SECONDS, AuthMiddleware, Keyring, authorise, is_open, needs
from calibrant.api.background import repeating
from calibrant.api.errors import handle_errors
from calibrant.api.middleware import RequestMiddleware
from calibrant.api.openapi import complete
from calibrant.api.routes import (
    costs,
    dashboard,
    datasets,
    estimates,
    exports,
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
from calibrant.storage.store import Store
from calibrant.tuning import release_memory

ROUTERS = (
    costs.router,
    dashboard.router,
    datasets.router,
    estimates.router,
    exports.router,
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

FORM = "application/x-www-form-urlencoded"
RELEASE_SECONDS = 10.0


def create_app(store: Store) -> ASGIApp:
    keyring = Keyring(store)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Any]]:
        state: dict[str, Any] = {}
        async with (
            repeating(keyring.refresh, REFRESH_SECONDS),
            repeating(partial(asyncio.to_thread, release_memory), RELEASE_SECONDS),
            AsyncExitStack() as stack,
        ):
            for begin in LIFESPANS:
                state.update(await stack.enter_async_context(begin(store)) or {})
            yield state

    api = create_api(lifespan)
    api.state.store = store
    app = predict.middleware(_untyped_bodies_as_json(api), store)
    open_paths = [route.path_regex for route in iter_route_contexts(api.routes) if is_open(route)]
    return RequestMiddleware(
        AuthMiddleware(app, store.settings, keyring, open_paths), store.settings.max_requests
    )


def create_api(lifespan: Any = None) -> FastAPI:
    """The routes alone. They can be listed and described without a store."""
    api = FastAPI(
        title="Calibrant",
        summary="Make a deployed classifier better without retraining it.",
        version=__version__,
        lifespan=lifespan,
        dependencies=[Depends(authorise)],
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    handle_errors(api)
    for router in ROUTERS:
        _limit_parsed_bodies(router)
        api.include_router(router)

    @api.get("/openapi.json", include_in_schema=False, openapi_extra=needs("any"))
    def document() -> dict[str, Any]:
        return complete(api.openapi())

    return api


def _limit_parsed_bodies(router: APIRouter) -> None:
    for route in router.routes:
        if isinstance(route, APIRoute) and route.body_field and route.max_body_size is None:
            route.max_body_size = limits.REQUEST_BYTES


def _untyped_bodies_as_json(app: ASGIApp) -> ASGIApp:
    """`curl -d '{...}'` calls its body a form. No route takes one, and the guard stops pages."""

    async def relabel(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = MutableHeaders(scope=scope)
            if headers.get("content-type", FORM) == FORM:
                headers["content-type"] = "application/json"
        await app(scope, receive, send)

    return relabel
