"""Refuse foreign pages and unknown keys before a byte of the body is read."""

import asyncio
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Receive, Scope, Send

from calibrant.api.access import no_key
from calibrant.errors import ForbiddenError, UnavailableError
from calibrant.services import audit, keys
from calibrant.settings import Settings, is_loopback
from calibrant.storage.store import Store

REFRESH_SECONDS = 1.0


class Keyring:
    """The keys, in memory: checking one needs no database, even while that is away."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._is_local = store.settings.is_local
        self._callers = keys.callers(store)
        self._read_at = time.monotonic()
        self._reading = asyncio.Lock()

    def holder(self, secret: bytes) -> keys.Caller | None:
        if self._is_local and not self._callers:
            return keys.ANYONE
        return self._callers.get(keys.digest(secret))

    async def refresh(self) -> None:
        """Read the keys, unless a reading that began since this call has done so."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at < asked_at:
                self._read_at = time.monotonic()
                with suppress(UnavailableError):
                    self._callers = await asyncio.to_thread(keys.callers, self._store)


class Guard:
    """Leaves the caller in `scope["caller"]`: None, on an open route, if there is no valid key."""

    def __init__(
        self,
        app: ASGIApp,
        settings: Settings,
        keyring: Keyring,
        open_paths: Sequence[re.Pattern[str]],
    ) -> None:
        self.app = app
        self.settings = settings
        self.keyring = keyring
        self.open_paths = open_paths
        self.check_source = lru_cache(maxsize=64)(self._check_source)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            self.check_source(headers.get(b"host", b""), headers.get(b"origin"))
            scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
            secret = secret.strip() if scheme.lower() == b"bearer" else b""
            caller = self.keyring.holder(secret) or await self._stranger(scope["path"], secret)
            scope["caller"] = caller
            audit.actor.set(caller.name if caller else "")
        await self.app(scope, receive, send)

    async def _stranger(self, path: str, secret: bytes) -> keys.Caller | None:
        if any(pattern.match(path) for pattern in self.open_paths):
            return None
        if secret.startswith(keys.PREFIX.encode()):
            await self.keyring.refresh()  # It may have been made a moment ago.
        if caller := self.keyring.holder(secret):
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
