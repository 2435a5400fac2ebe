"""Admission control: what keeps one kind of request from holding up the others.

Predictions never pass through here. They have limits of their own, in `api.predict`.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import cache
from typing import Annotated, Any

from anyio import CancelScope, Semaphore, to_thread
from fastapi import Depends, Request
from fastapi.exceptions import RequestValidationError
from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import SchemaValidator
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calibrant import limits
from calibrant.api.auth import default_scope
from calibrant.errors import InputError, OverloadedError
from calibrant.services import datasets
from calibrant.storage.disk import may_use_reserve

FORM = "application/x-www-form-urlencoded"

LARGE_BODY_BYTES = 16_384
"""A smaller JSON body is parsed and validated in a few milliseconds, whatever it holds."""
PAUSE_SECONDS = 0.02
"""How long predictions have the event loop before each step in reading a large body."""
MOST_FAULTS = 1_000

COMPUTING = 2
"""More reports at once would finish no sooner under one interpreter lock."""
MOST_WAITING = 32

_computing = Semaphore(COMPUTING)


class JsonBodyMiddleware:
    """Bounds the bodies that FastAPI parses, and lets large ones through one at a time.

    `json` and pydantic hold the interpreter lock, so a thread would not free the event loop.
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        self._large_bodies = Semaphore(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        headers = MutableHeaders(scope=scope)
        # `curl -d` calls every body a form. No route takes one, and foreign pages are refused.
        if headers.get("content-type", FORM) == FORM:
            headers["content-type"] = "application/json"
        size = values = keys = 0

        async def receive_within_limits() -> Message:
            nonlocal size, values, keys
            if not _has_json_body(scope):
                return await receive()
            _check_body(int(headers.get("content-length", 0)), 0, 0)
            message = await receive()
            size += len(piece := message.get("body", b""))
            values += piece.count(b",") + piece.count(b"[") + piece.count(b"{")
            keys = keys * (b"}" not in piece) + piece.count(b'":', piece.rfind(b"}") + 1)
            _check_body(size, values, keys)
            is_last = message["type"] == "http.request" and not message.get("more_body")
            if is_last and size > LARGE_BODY_BYTES:
                await until_answered.enter_async_context(self._large_bodies)
                await asyncio.sleep(PAUSE_SECONDS)
            return message

        async with AsyncExitStack() as until_answered:
            await self.app(scope, receive_within_limits, send)


def _has_json_body(scope: Scope) -> bool:
    """The router has put the route in the scope by the time that a body is read."""
    return getattr(scope.get("route"), "body_field", None) is not None


def _check_body(size: int, values: int, keys: int) -> None:
    subject, remedy = "the request body", "Send less at a time."
    limits.within(size, limits.REQUEST_BYTES, "bytes", subject, remedy)
    limits.within(values, limits.REQUEST_VALUES, "values", subject, remedy)
    limits.within(keys, limits.REQUEST_KEYS, "keys in one object", subject, remedy)


async def validate_large_body(request: Request) -> None:
    """Refuse a large body at its first faults. FastAPI would describe each one of thousands."""
    if not _has_json_body(request.scope) or len(await request.body()) <= LARGE_BODY_BYTES:
        return
    media_type = request.headers["content-type"].partition(";")[0].strip().lower()
    if not (media_type.startswith("application/") and media_type.endswith(("/json", "+json"))):
        return  # FastAPI refuses it unread.
    validator = fail_fast_validator(request.scope["route"].body_field.field_info)
    document = await request.json()
    if isinstance(document, dict) and len(document) > MOST_FAULTS:
        raise _too_many_fields()
    await asyncio.sleep(PAUSE_SECONDS)
    try:
        validator.validate_python(document)
    except ValidationError as error:
        if error.error_count() > MOST_FAULTS:  # Lists and mappings give one each at most.
            raise _too_many_fields() from None
        faults = [{**fault, "loc": ("body", *fault["loc"])} for fault in error.errors()]
        raise RequestValidationError(faults) from None
    await asyncio.sleep(PAUSE_SECONDS)


def _too_many_fields() -> InputError:
    cause = f"The body has over {MOST_FAULTS:,} fields that this route does not take."
    return InputError("invalid_request", cause, "/docs describes the request.")


@cache
def fail_fast_validator(field: FieldInfo) -> SchemaValidator:
    """A validator of a route's body, whose lists and mappings stop at their first bad item."""
    body: Any = Annotated[field.annotation, *field.metadata, None]
    return SchemaValidator(_failing_fast(TypeAdapter(body).core_schema))


def _failing_fast(schema: Any) -> Any:
    if type(schema) in (list, tuple):
        return type(schema)(map(_failing_fast, schema))
    if not isinstance(schema, dict):
        return schema
    copy = {key: _failing_fast(part) for key, part in schema.items()}
    if schema.get("type") in ("list", "tuple", "set", "dict"):
        copy["fail_fast"] = True
    elif schema.get("type") == "model":  # A model that is built would bring its own validator.
        copy["cls"] = type("Unbuilt", (schema["cls"],), {"model_config": {"defer_build": True}})
    return copy


async def admit_write(request: Request) -> AsyncIterator[None]:
    """A write brings its own thread, so those that wait for the database leave reads theirs.

    Those that free space, or undo a promotion, may use the reserve of a full disk.
    """
    threads = to_thread.current_default_thread_limiter()
    extra = int(default_scope(request.method) == "write")
    is_recovery = request.scope["route"].path.endswith(("/live", "/cancel"))
    may_use_reserve.set(request.method == "DELETE" or is_recovery)
    threads.total_tokens += extra
    try:
        yield
    finally:
        threads.total_tokens -= extra


async def _compute_slot(request: Request) -> AsyncIterator[None]:
    if _computing.statistics().tasks_waiting >= MOST_WAITING:
        raise OverloadedError(
            code="overloaded",
            cause=f"{MOST_WAITING} reports and estimates are already waiting their turn.",
            remedy="Try again shortly.",
        )
    waiting = CancelScope()

    def stop_if_abandoned() -> None:
        if waiting.cancel_called:
            raise ClientDisconnect

    datasets.interrupt.set(stop_if_abandoned)
    watcher = asyncio.create_task(_cancel_on_disconnect(request, waiting))
    try:
        with waiting:
            await _computing.acquire()
        if waiting.cancelled_caught:
            raise ClientDisconnect
        try:
            yield
        finally:
            _computing.release()
    finally:
        watcher.cancel()


async def _cancel_on_disconnect(request: Request, scope: CancelScope) -> None:
    # An upload has yet to read its body, and will itself notice that its caller has gone.
    if default_scope(request.method) == "read" or _has_json_body(request.scope):
        while (await request.receive())["type"] != "http.disconnect":
            pass
        scope.cancel()


COMPUTE_LIMIT = [Depends(_compute_slot, scope="function")]
"""The `dependencies` of a route that computes over a whole dataset.

A few such requests run at once and the rest queue. One whose caller hangs up is dropped,
from the queue or between two chunks of its dataset.
"""
