"""The one map from errors to statuses, and their shape as RFC 9457 problems."""

import errno
import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel, Field
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calibrant import errors
from calibrant.logs import request_id
from calibrant.storage.database import reason
from calibrant.storage.disk import NO_SPACE, disk_full

log = logging.getLogger(__name__)

PROBLEM_JSON = "application/problem+json"

STATUSES: dict[type, int] = {
    errors.AuthenticationError: 401,
    errors.ForbiddenError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.TooLargeError: 413,
    errors.UnsupportedFormatError: 415,
    errors.InputError: 422,
    errors.OverloadedError: 429,
    errors.CalibrantError: 500,
    errors.UnavailableError: 503,
}

HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "5"},
}

_UNREAD_BODY = (errors.CalibrantError, MemoryError, ClientDisconnect)
"""FastAPI makes a 400 of whatever is raised while it reads a body. These keep their meaning."""


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable, for programs.", examples=["wrong_width"])
    detail: str = Field(description="The cause, then the remedy.")
    cause: str
    remedy: str
    request_id: str | None


class InferenceProblem(Problem):
    """The Open Inference Protocol's clients read `error`."""

    error: str


def error_response(error: Exception, scope: Scope) -> Response:
    status, known = _explained(error, scope)
    headers = dict(HEADERS.get(status, {}))
    if status == 405:
        headers["Allow"] = _allowed(scope)
    elif isinstance(error, HTTPException):
        headers.update(error.headers or {})
    # The caller's text may hold half a surrogate pair, which JSON cannot carry.
    cause, remedy = (t.encode(errors="replace").decode() for t in (known.cause, known.remedy))
    problem = Problem(
        title=HTTPStatus(status).phrase,
        status=status,
        code=known.code,
        detail=f"{cause} {remedy}".rstrip(),
        cause=cause,
        remedy=remedy,
        request_id=request_id.get(),
    )
    scope["problem"], scope["reason"] = problem, reason(error)
    if is_inference_protocol(scope["path"]):
        problem = InferenceProblem(**problem.model_dump(), error=problem.detail)
        return Response(problem.model_dump_json(), status, headers, "application/json")
    return Response(problem.model_dump_json(), status, headers, PROBLEM_JSON)


def is_inference_protocol(path: str) -> bool:
    return path == "/v2" or path.startswith("/v2/")


def handle_errors(app: FastAPI) -> None:
    async def respond(request: Request, error: Exception) -> Response:
        return error_response(error, request.scope)

    expected = (errors.CalibrantError, RequestValidationError, HTTPException, ClientDisconnect)
    for kind in (*expected, Exception):
        app.add_exception_handler(kind, respond)


class ProblemMiddleware:
    """Starlette sends some refusals itself, as plain text. This sends them as problems."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal replaced
            if message["type"] == "http.response.start" and message["status"] >= 400:
                headers = Headers(raw=message["headers"])
                if replaced := headers.get("content-type", "").startswith("text/plain"):
                    kept = {name: headers[name] for name in ["content-range"] if name in headers}
                    refusal = HTTPException(message["status"], headers=kept)
                    await error_response(refusal, scope)(scope, receive, send)
            if not replaced:
                await send(message)

        await self.app(scope, receive, send_or_replace)


def _explained(error: BaseException, scope: Scope) -> tuple[int, errors.CalibrantError]:
    if isinstance(error, HTTPException) and isinstance(error.__cause__, _UNREAD_BODY):
        error = error.__cause__
    if isinstance(error, OSError) and error.errno in NO_SPACE:
        error = disk_full("files")
    if _is_out_of_memory(error):
        log.error("Out of memory", exc_info=error)
        error = errors.UnavailableError(
            code="out_of_memory",
            cause="The server ran out of memory while it handled this request.",
            remedy="Send less at a time, or try again shortly. If it lasts, give it more memory.",
        )
    match error:
        case errors.CalibrantError():
            return next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES), error
        case RequestValidationError():
            return 422, _invalid(list(error.errors()))
        case HTTPException():
            return error.status_code, _refused(error, scope)
        case ClientDisconnect():
            return 400, errors.InputError("abandoned", "The caller hung up before the reply.")
    log.error("Unexpected error", exc_info=error)
    return 500, errors.CalibrantError(
        code="internal_error",
        cause="The server failed in a way that it did not expect.",
        remedy="Its log has the details, under this request's id.",
    )


def _is_out_of_memory(error: BaseException) -> bool:
    """A failed mapping is an OSError, and a thread with no room for its stack a RuntimeError."""
    return (
        isinstance(error, MemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and error.args == ("can't start new thread",))
    )


def _invalid(found: list[dict[str, Any]]) -> errors.InputError:
    if isinstance(own := found[0].get("ctx", {}).get("error"), errors.InputError):
        return own  # A validator raised it, and pydantic took it for any ValueError.
    if found[0]["type"] == "json_invalid":
        return errors.InputError(
            code="bad_json",
            cause=f"The body is not JSON: {found[0]['ctx']['error']} at {found[0]['loc'][-1]}.",
            remedy="Correct it and send it again.",
        )
    causes = [_invalid_field(**fault) for fault in found[:3]]
    if len(found) > len(causes):
        causes.append(f"There are {len(found) - len(causes)} more faults.")
    return errors.InputError("invalid_request", " ".join(causes), "/docs describes the request.")


def _invalid_field(loc: tuple[object, ...], msg: str, input: object = None, **_: object) -> str:
    # Pydantic puts each alternative of a union in the path, as in `prior.list[float].0`.
    place, *path = (part for part in loc if "[" not in str(part))
    name = f"`{'.'.join(map(str, path))[:80]}` in the {place}" if path else f"The {place}"
    was = f" is {repr(input)[:60]}" if isinstance(input, str | int | float) else ""
    return f"{name}{was}: {msg[0].lower()}{msg[1:].rstrip('.')}."


def _refused(error: HTTPException, scope: Scope) -> errors.CalibrantError:
    path = repr(scope["path"][:200])
    match error.status_code:
        case 404:
            words = ("no_route", f"There is no route {path}.", "/docs lists the routes.")
        case 405:
            cause = f"{path} does not take {scope['method']}."
            words = ("wrong_method", cause, f"Use one of {_allowed(scope)}.")
        case 400 | 416 if asked := Headers(scope=scope).get("range"):
            cause = f"The Range header {asked[:80]!r} is malformed, or lies outside the file."
            words = ("bad_range", cause, "Send `Range: bytes=FIRST-LAST` within it, or no Range.")
        case _:
            words = ("bad_request", f"{str(error.detail).rstrip('.')}.", "Check the request.")
    return errors.CalibrantError(*words)


def _allowed(scope: Scope) -> str:
    """The router names only the methods of the first route with this path."""
    routes = iter_route_contexts(scope["app"].routes)
    matching = (route for route in routes if route.path_regex.match(scope["path"]))
    return ", ".join(sorted({method for route in matching for method in route.methods or ()}))
