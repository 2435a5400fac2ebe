"""What each route asks of its caller. A route that says nothing needs `read` or `write`."""

from typing import Any, Literal

from fastapi import Request
from fastapi.routing import RouteContext

from calibrant.errors import AuthenticationError
from calibrant.services.keys import Caller, Scope


def needs(scope: Scope | Literal["open", "any"], *, any_model: bool = False) -> dict[str, Any]:
    """For a route's `openapi_extra`. `open` needs no key, and `any` takes every valid key.

    A key that is limited to some models may only use routes whose `{model}` is one of them. A
    route that sets `any_model` lets it in, and must itself check each model that it touches.
    """
    return {"x-scope": scope} | ({"x-any-model": True} if any_model else {})


def default_scope(method: str) -> Scope:
    return "read" if method.upper() in ("GET", "HEAD") else "write"


def is_open(route: RouteContext) -> bool:
    return (getattr(route, "openapi_extra", None) or {}).get("x-scope") == "open"


async def authorise(request: Request) -> None:
    """Runs first for every route. The guard has already turned away callers with no valid key."""
    declared = request.scope["route"].openapi_extra or {}
    scope = declared.get("x-scope", default_scope(request.method))
    if scope == "open":
        return
    caller: Caller | None = request.scope["caller"]
    if caller is None:
        raise no_key()
    if scope == "any":
        return
    if declared.get("x-any-model"):
        caller.require_scope(scope)
    else:
        caller.require(scope, request.path_params.get("model"))


def no_key() -> AuthenticationError:
    return AuthenticationError(
        code="bad_key",
        cause="This server needs a key, and the request's is missing, unknown or revoked.",
        remedy="Send `Authorization: Bearer KEY`. The client and CLI read CALIBRANT_API_KEY.",
    )
