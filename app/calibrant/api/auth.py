"""Refuse foreign pages and unknown keys before a byte of the body is read."""

import asyncio
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import urlsplit

from fastapi import Request
from fastapi.routing import RouteContext
from starlette.types import ASGIApp, Receive, Scope, Send

from calibrant.errors import AuthenticationError, ForbiddenError, UnavailableError
from calibrant.services import audit, keys
from calibrant.services.keys import Caller
from calibrant.services.keys import Scope as KeyScope
from calibrant.settings import Settings, is_loopback
from calibrant.storage.store import Store

REFRESH_SECONDS = 1.0


class KeyCache:
    """The keys, in memory: checking one needs no database, even while that is away."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._needs_key = store.settings.needs_key
        self._callers = keys.callers(store)
        self._read_at = time.monotonic()
        self._reading = asyncio.Lock()
        self.caller = lru_cache(maxsize=64)(self._caller)
        """Who sent an Authorization header. Each reading of the keys forgets the answers."""

    def _caller(self, authorization: bytes) -> keys.Caller | None:
        if not (self._callers or self._needs_key):
            return keys.ANYONE
        return self._callers.get(keys.digest(_secret(authorization)))

    async def refresh(self) -> None:
        """Read the keys, unless a reading that began since this call has done so."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at < asked_at:
                self._read_at = time.monotonic()
                with suppress(UnavailableError):
                    self._callers = await asyncio.to_thread(keys.callers, self._store)
                self.caller.cache_clear()


def _secret(authorization: bytes) -> bytes:
    scheme, _, secret = authorization.partition(b" ")
    return secret.strip() if scheme.lower() == b"bearer" else b""


class AuthMiddleware:
    """Leaves the caller in `scope["caller"]`: None, on an open route, if there is no valid key."""

    def __init__(
        self,
        app: ASGIApp,
        settings: Settings,
        key_cache: KeyCache,
        open_paths: Sequence[re.Pattern[str]],
    ) -> None:
        self.app = app
        self.settings = settings
        self.key_cache = key_cache
        self.open_paths = open_paths
        self.check_source = lru_cache(maxsize=64)(self._check_source)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = scope["header_map"]
            self.check_source(headers.get(b"host", b""), headers.get(b"origin"))
            given = headers.get(b"authorization", b"")
            caller = self.key_cache.caller(given) or await self._unknown_key(scope, given)
            scope["caller"] = caller
            audit.actor.set(caller.name if caller else "")
        await self.app(scope, receive, send)

    async def _unknown_key(self, scope: Scope, authorization: bytes) -> keys.Caller | None:
        if any(pattern.match(scope["path"]) for pattern in self.open_paths):
            return None
        if _secret(authorization).startswith(keys.PREFIX.encode()):
            await self.key_cache.refresh()  # It may have been made a moment ago.
        if caller := self.key_cache.caller(authorization):
            return caller
        raise no_key()

    def _check_source(self, host: bytes, origin: bytes | None) -> None:
        """A page on another site can reach loopback, directly or by rebinding its own name."""
        allowed = self.settings.allowed_hosts
        address = host.decode("latin-1").lower()
        name = _hostname(f"//{address}")
        if self.settings.is_local and not (is_loopback(name) or name in allowed):
            raise _foreign("Host", address)
        if origin is not None:
            page = origin.decode("latin-1").lower()
            if page.partition("://")[2] != address and _hostname(page) not in allowed:
                raise _foreign("Origin", page)


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _foreign(header: str, value: str) -> ForbiddenError:
    return ForbiddenError(
        code=f"foreign_{header.lower()}",
        cause=f"The {header} header is {value[:100]!r}, which is not this server.",
        remedy="If the name is yours, as behind a proxy, add it to CALIBRANT_ALLOWED_HOSTS.",
    )


def needs(scope: KeyScope | Literal["open", "any"], *, any_model: bool = False) -> dict[str, Any]:
    """For a route's `openapi_extra`. `open` needs no key, and `any` takes every valid key.

    A key that is limited to some models may only use routes whose `{model}` is one of them. A
    route that sets `any_model` lets it in, and must itself check each model that it touches.
    """
    return {"x-scope": scope} | ({"x-any-model": True} if any_model else {})


def default_scope(method: str) -> KeyScope:
    return "read" if method.upper() in ("GET", "HEAD") else "write"


def is_open(route: RouteContext) -> bool:
    return (getattr(route, "openapi_extra", None) or {}).get("x-scope") == "open"


async def authorise(request: Request) -> None:
    """Runs first for every route. `AuthMiddleware` has refused callers with no valid key."""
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
