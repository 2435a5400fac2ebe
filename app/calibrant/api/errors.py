"""The one map from errors to statuses, and their shape as RFC 9457 problems."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import iter_route_contexts
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from calibrant import errors, limits
from calibrant.logs import request_id
from calibrant.storage.backends import NO_SPACE
from calibrant.storage.database import disk_full, reason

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


def _explained(error: Exception, scope: Scope) -> tuple[int, errors.CalibrantError]:
    if isinstance(error, OSError) and error.errno in NO_SPACE:
        error = disk_full("files")
    match error:
        case errors.CalibrantError():
            return next(STATUSES[kind] for kind in type(error).__mro__ if kind in STATUSES), error
        case RequestValidationError():
            return 422, _invalid(list(error.errors()))
        case HTTPException():
            return error.status_code, _refused(error, scope)
        case ClientDisconnect():
            return 400, errors.InputError("abandoned", "The caller left before the body ended.")
    log.error("Unexpected error", exc_info=error)
    return 500, errors.CalibrantError(
        code="internal_error",
        cause="The server failed in a way that it did not expect.",
        remedy="Its log has the details, under this request's id.",
    )


def _invalid(found: list[dict[str, Any]]) -> errors.InputError:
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
    place, *path = loc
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
        case 413:
            cause = f"The body is over this route's limit of {limits.REQUEST_BYTES:,} bytes."
            words = ("too_large", cause, "Send less at a time.")
        case _:
            words = ("bad_request", f"{str(error.detail).rstrip('.')}.", "Check the request.")
    return errors.CalibrantError(*words)


def _allowed(scope: Scope) -> str:
    """The router names only the methods of the first route with this path."""
    routes = iter_route_contexts(scope["app"].routes)
    matching = (route for route in routes if route.path_regex.match(scope["path"]))
    return ", ".join(sorted({method for route in matching for method in route.methods or ()}))
