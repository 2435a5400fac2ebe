"""The outermost layer: request ids, the limit on concurrent requests, timing and the access log.

Every prediction passes through here, so it is plain ASGI and touches no thread or database.
"""

import logging
import re
from asyncio import CancelledError
from collections.abc import Awaitable
from random import getrandbits
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calibrant.api.errors import error_response
from calibrant.api.metrics import time_request
from calibrant.errors import OverloadedError, UnavailableError
from calibrant.logs import request_id

log = logging.getLogger("calibrant.requests")

USABLE_ID = re.compile(rb"[\w.:-]{1,64}")
METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"})
PREDICTIONS = ("/predict", "/infer")
PROBES = frozenset({"/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"})


class RequestMiddleware:
    """Leaves the headers in `scope["header_map"]`, by their lower-case names, as bytes."""

    def __init__(self, app: ASGIApp, max_requests: int) -> None:
        self.app = app
        self.max_requests = max_requests
        # Counted apart, so that requests stuck on a slow database crowd out nothing else.
        self.in_flight = {"predictions": 0, "probes": 0, "reads": 0, "writes": 0}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        started, status, path = perf_counter(), 0, scope["path"]
        headers = scope["header_map"] = dict(scope["headers"])
        identity = headers.get(b"x-request-id")
        if identity is None or not USABLE_ID.fullmatch(identity):
            identity = b"%016x" % getrandbits(64)
        request_id.set(identity.decode())

        def send_with_id(message: Message) -> Awaitable[None]:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message.get("headers", ()),
                    (b"x-request-id", identity),
                    (b"x-content-type-options", b"nosniff"),
                ]
            return send(message)

        kind = "predictions" if path.endswith(PREDICTIONS) else _kind(scope)
        self.in_flight[kind] += 1
        try:
            if self.in_flight[kind] > self.max_requests:
                raise OverloadedError(
                    code="overloaded",
                    cause=f"The server has {self.max_requests} {kind} in progress, its limit.",
                    remedy="Try again shortly.",
                )
            await self.app(scope, receive, send_with_id)
        except CancelledError:  # Only the end of a drain cancels a request.
            if status:
                raise
            await error_response(_stopping(), scope)(scope, receive, send_with_id)
        except Exception as error:
            if not status:
                await error_response(error, scope)(scope, receive, send_with_id)
            elif "problem" not in scope:
                raise  # The reply has begun, so only dropping the connection can say it is cut.
        finally:
            self.in_flight[kind] -= 1
            _record(scope, status, perf_counter() - started, kind)


def _stopping() -> UnavailableError:
    return UnavailableError(
        code="shutting_down",
        cause="The server is stopping, and this request outlasted CALIBRANT_DRAIN_SECONDS.",
        remedy="Send it again.",
    )


def _kind(scope: Scope) -> str:
    if scope["path"] in PROBES:
        return "probes"
    return "reads" if scope["method"] in ("GET", "HEAD") else "writes"


def _record(scope: Scope, status: int, seconds: float, kind: str) -> None:
    """Neither headers nor the query are logged, since a key could be in either."""
    method = scope["method"] if scope["method"] in METHODS else "other"
    route = scope.get("route_path") or getattr(scope.get("route"), "path", "other")
    time_request(method, route, status, seconds)
    if status >= 500:
        level = logging.ERROR
    else:
        is_routine = status < 400 and kind in ("predictions", "probes")
        level = logging.DEBUG if is_routine or status == 429 else logging.INFO
    if log.isEnabledFor(level):
        caller, problem = scope.get("caller"), scope.get("problem")
        path = scope["raw_path"][:300].decode("latin-1")
        fields = {
            "method": method,
            "path": path,
            "status": status,
            "ms": round(seconds * 1000, 2),
            "key": caller and caller.name,
            "code": problem and problem.code,
        }
        why = f" {problem.cause} {scope['reason']}".rstrip() if problem and status >= 500 else ""
        log.log(level, "%s %s %d%s", method, path, status, why, extra={"fields": fields})
