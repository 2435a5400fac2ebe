"""One prediction from its first byte to its last, for the routes in `predict` and `inference`.

Small requests are answered on the event loop. Medium and large ones each have threads of their own,
so that a request waits only for others of about its size.
"""

import asyncio
import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol, TypeAlias, TypeVar

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calibrant import limits
from calibrant.api.metrics import count_rows
from calibrant.core.predict import PredictionArrays
from calibrant.errors import InputError, OverloadedError, UnsupportedFormatError
from calibrant.formats.wire.native import SEND_LESS, Admit, Rows
from calibrant.services.predictions import Batch, Plan, checked_batch
from calibrant.services.version_cache import Loaded, VersionCache

T = TypeVar("T")
Headers: TypeAlias = Mapping[bytes, bytes]
Reply: TypeAlias = tuple[bytes, Sequence[tuple[bytes, bytes]]]
Done: TypeAlias = tuple[PredictionArrays, Reply]

SMALL_BYTES = 1 << 17
"""A body up to this size is read on the event loop, and is never refused for lack of memory."""
SMALL_WORK = 1 << 15
"""Logits that take about as long to adjust as to hand to a thread and back."""
RAW_BYTES = 2 * limits.MIB
"""The same as `SMALL_BYTES` for a body whose numbers need no parsing."""
MEDIUM_BYTES = 8 * limits.MIB
MEDIUM_WORK = 1 << 23
"""Logits that take some 20 ms, and too little memory to reserve it first."""
TIMEOUT_SECONDS = 120
"""How long a large body may take to arrive or to leave, since it holds memory meanwhile."""
_BYTES_A_VALUE = 12


class Codec(Protocol):
    """How one request is read and answered. `read` comes before `write`."""

    headers: Headers
    version: int | None
    loop_bytes: int
    """The largest body of its format that is read on the event loop."""

    def read(self, body: bytes, loaded: Loaded, admit: Admit) -> tuple[Rows, Plan]: ...

    def write(self, loaded: Loaded, batch: Batch, answers: PredictionArrays) -> Reply: ...


class Prediction(Response):
    """A response that reads its request, and works out its body, when it is sent."""

    background = None

    def __init__(self, model: str, codec: Codec) -> None:
        self.model, self.codec = model, codec

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state, model, codec = scope["state"], self.model, self.codec
        handler: PredictHandler = state["predictions"]
        reservation = Reservation(handler.memory)
        try:
            if (declared := int(codec.headers.get(b"content-length", 0))) > SMALL_BYTES:
                _check_size(declared)
                reservation.check(declared)
            message = await receive()
            size = len((pieces := [message.get("body", b"")])[0])
            if message.get("more_body", "body" not in message) or size > SMALL_BYTES:
                size = await _receive_rest(message, pieces, receive, reservation)
            loaded = handler.versions.peek(model, codec.version)
            loaded = loaded or await handler.find(model, codec.version)
            batch, done = await handler.read(pieces, size, codec, loaded)
            if done is None:
                reservation.hold(
                    max(size, batch.outputs.nbytes) + _BYTES_A_VALUE * batch.reply_values
                )
                done = await handler.answer(batch, codec, loaded)
            answers, (body, headers) = done
            indices, confidences = answers.arrays["indices"], answers.arrays["confidences"]
            count_rows(model, loaded.number, len(indices))
            if monitor := state.get("monitor"):
                monitor.observe(
                    loaded.model_id, loaded.number, batch.outputs, indices, confidences, batch.ids
                )
            headers = (*headers, (b"content-length", b"%d" % len(body)))
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            if len(body) <= limits.MIB:
                await send({"type": "http.response.body", "body": body})
            else:
                await _send_in_pieces(send, body)
        finally:
            handler.memory.free += reservation.held


class DirectRoutes:
    """Calls the endpoints that return a `Prediction` without going through FastAPI.

    This changes no answer. It skips routing and dependencies, which take longer than a row does.
    """

    def __init__(self, app: ASGIApp, routers: Iterable[APIRouter]) -> None:
        self.app = app
        self._routes = [
            route
            for router in routers
            for route in router.routes
            if isinstance(route, APIRoute)
            and route.endpoint.__annotations__["return"] is Prediction
        ]
        self._match = lru_cache(maxsize=256)(self._search)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not (found := self._match(scope["path"])):
            return await self.app(scope, receive, send)
        route, parameters = found
        scope["route_path"] = route.path
        scope["caller"].require("predict", parameters["model"])
        prediction: Prediction = await route.endpoint(Request(scope), **parameters)
        return await prediction(scope, receive, send)

    def _search(self, path: str) -> tuple[APIRoute, dict[str, str]] | None:
        matches = ((route, route.path_regex.match(path)) for route in self._routes)
        return next(((route, match.groupdict()) for route, match in matches if match), None)


class _Outgrown(Exception):
    """A body unpacks to more than its queue takes."""


@dataclass(frozen=True, slots=True)
class Queue:
    """Where requests of one size are read. Those up to `most_work` are answered there and then."""

    threads: Executor | None
    most_bytes: float
    most_work: int

    def admit(self, size: int) -> None:
        if size > self.most_bytes:
            raise _Outgrown

    def begin(self, pieces: list[bytes], codec: Codec, loaded: Loaded) -> tuple[Batch, Done | None]:
        body = b"".join(pieces)
        if self.most_bytes == math.inf:  # No other queue will need them.
            pieces.clear()
        if b"content-encoding" in codec.headers:
            body = self._decompressed(body, codec.headers[b"content-encoding"].lower())
        batch = checked_batch(*codec.read(body, loaded, self.admit))
        return batch, _finish(batch, codec, loaded) if batch.work <= self.most_work else None

    def _decompressed(self, body: bytes, encoding: bytes) -> bytes:
        if encoding in (b"", b"identity"):
            return body
        if encoding not in (b"gzip", b"deflate"):
            cause = f"The Content-Encoding {encoding[:20].decode('latin-1')!r} is not read."
            raise UnsupportedFormatError("unsupported_format", cause, "Use gzip, deflate or none.")
        stream = zlib.decompressobj(32 + zlib.MAX_WBITS)
        try:
            body = stream.decompress(body, int(min(self.most_bytes, limits.PREDICT_BYTES)) + 1)
        except zlib.error:
            body = b""
        _check_size(len(body))
        self.admit(len(body))
        if not stream.eof or stream.unused_data:
            cause = f"The request body is not one whole {encoding.decode()} stream."
            raise InputError("unreadable", cause, "Send it again, or send it uncompressed.")
        return body


class PredictHandler:
    """What the predictions of one process share: versions, threads and a memory budget."""

    def __init__(self, versions: VersionCache) -> None:
        self.versions, self.memory = versions, MemoryBudget()
        self._small = Queue(None, SMALL_BYTES, SMALL_WORK)
        self._medium = Queue(ThreadPoolExecutor(2, "medium-predictions"), MEDIUM_BYTES, MEDIUM_WORK)
        self._large = Queue(ThreadPoolExecutor(1, "large-predictions"), math.inf, MEDIUM_WORK)

    async def find(self, model: str, version: int | None) -> Loaded:
        loaded = self.versions.peek(model, version)
        return loaded or await to_thread.run_sync(self.versions.get, model, version)

    async def read(
        self, pieces: list[bytes], size: int, codec: Codec, loaded: Loaded
    ) -> tuple[Batch, Done | None]:
        """In the smallest queue that takes the body, both as it was sent and once unpacked."""
        try:
            if size <= codec.loop_bytes:
                return self._small.begin(pieces, codec, loaded)
        except _Outgrown:
            pass
        if size <= MEDIUM_BYTES:
            with suppress(_Outgrown):
                return await _on(self._medium, self._medium.begin, pieces, codec, loaded)
        return await _on(self._large, self._large.begin, pieces, codec, loaded)

    async def answer(self, batch: Batch, codec: Codec, loaded: Loaded) -> Done:
        queue = self._medium if batch.work <= MEDIUM_WORK else self._large
        return await _on(queue, _finish, batch, codec, loaded)

    def close(self) -> None:
        for queue in (self._medium, self._large):
            assert queue.threads
            queue.threads.shutdown(cancel_futures=True)


@dataclass(slots=True)
class MemoryBudget:
    """The bytes that this process can still give to requests. Only the event loop touches it."""

    free: int = limits.PREDICT_BYTES_IN_HAND


@dataclass(slots=True)
class Reservation:
    """One request's share of the budget."""

    budget: MemoryBudget
    held: int = 0

    def hold(self, size: int) -> None:
        """Raise the share to `size` bytes, or refuse the request."""
        if size > SMALL_BYTES and size > self.held:
            self.check(size)
            self.budget.free -= size - self.held
            self.held = size

    def check(self, size: int) -> None:
        is_alone = self.budget.free + self.held == limits.PREDICT_BYTES_IN_HAND
        if size - self.held > self.budget.free and not is_alone:
            raise OverloadedError(
                code="overloaded",
                cause="The server's memory for large prediction requests is all in use.",
                remedy="Try again shortly, or send fewer rows at a time.",
            )


async def _on(queue: Queue, work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(queue.threads, work, *arguments)


def _finish(batch: Batch, codec: Codec, loaded: Loaded) -> Done:
    answers = batch.predictor(batch.outputs)
    return answers, codec.write(loaded, batch, answers)


async def _receive_rest(
    message: Message, pieces: list[bytes], receive: Receive, reservation: Reservation
) -> int:
    """Add to `pieces`, and give their size. Memory is reserved as they arrive, not as declared."""
    size = len(pieces[0])
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            while message["type"] != "http.disconnect":
                _check_size(size)
                reservation.hold(size)
                if not message.get("more_body"):
                    return size
                message = await receive()
                pieces.append(message.get("body", b""))
                size += len(pieces[-1])
    except TimeoutError:
        cause = f"The request body took over {TIMEOUT_SECONDS} s to arrive."
        raise InputError("cut_short", cause, SEND_LESS) from None
    raise ClientDisconnect


async def _send_in_pieces(send: Send, body: bytes) -> None:
    async with asyncio.timeout(TIMEOUT_SECONDS):  # Each send waits for the last to be read.
        for start in range(0, len(body), limits.MIB):
            piece, more = body[start : start + limits.MIB], start + limits.MIB < len(body)
            await send({"type": "http.response.body", "body": piece, "more_body": more})


def _check_size(size: int) -> None:
    limits.within(size, limits.PREDICT_BYTES, "bytes", "the request body", SEND_LESS)
