"""One prediction from start to end. Small ones stay on the event loop; large ones leave it free."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from anyio import to_thread
from starlette.types import ASGIApp, Receive, Scope, Send

from calibrant.api.hot.bodies import Claim, Room, decoded, receive_body, send_reply
from calibrant.api.hot.dialects import Dialect, Headers, Native, OpenInference, Reply
from calibrant.api.metrics import count_rows
from calibrant.core.predict import Answers
from calibrant.services.predictions import Batch, checked_batch
from calibrant.services.version_cache import Loaded, VersionCache

T = TypeVar("T")

PREDICT = "/v1/models/{model}/predict"
INFER = "/v2/models/{model}/infer"
INFER_VERSION = "/v2/models/{model}/versions/{version}/infer"

_PATHS = re.compile(r"/v1/models/([^/]+)/predict|/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")

_SMALL_WORK = 1 << 15
"""Logits that take about as long to adjust as to hand to a thread and back."""

_MEDIUM_WORK = 1 << 20
"""Logits whose answer needs too little memory to ask for room first."""

_BYTES_A_VALUE = 12


@dataclass(frozen=True, slots=True)
class Desk:
    versions: VersionCache
    threads: Executor
    room: Room = field(default_factory=Room)

    async def serve(
        self,
        model: str,
        dialect: Dialect,
        headers: Headers,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        claim = Claim(self.room)
        try:
            pieces = await receive_body(receive, int(headers.get(b"content-length", 0)), claim)
            loaded = await self.find(model, dialect.version)
            encoding = headers.get(b"content-encoding", b"").lower()
            if claim.held or encoding or dialect.is_packed:
                batch, done = await self._aside(
                    _begin, pieces, encoding, dialect, loaded, _MEDIUM_WORK
                )
            else:
                batch, done = _begin(pieces, encoding, dialect, loaded, _SMALL_WORK)
            if done is None:
                claim.hold(max(claim.held, batch.size) + _BYTES_A_VALUE * batch.reply_values)
                done = await self._aside(_finish, batch, dialect, loaded)
            answers, reply = done
            _observe(scope, loaded, batch, answers)
            await send_reply(send, *reply)
        finally:
            claim.release()

    async def find(self, model: str, version: int | None) -> Loaded:
        loaded = self.versions.peek(model, version)
        return loaded or await to_thread.run_sync(self.versions.get, model, version)

    async def _aside(self, work: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self.threads, work, *arguments)


def answering_predictions(app: ASGIApp) -> ASGIApp:
    """Answer the prediction routes, and pass everything else on to `app`."""

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not (match := _PATHS.fullmatch(scope["path"])):
            return await app(scope, receive, send)
        native, inferred, version = match.groups()
        scope["route_path"] = PREDICT if native else INFER_VERSION if version else INFER
        scope["caller"].require("predict", native or inferred)
        headers = dict(scope["headers"])
        dialect = (
            Native(scope["query_string"], headers) if native else OpenInference.of(version, headers)
        )
        desk: Desk = scope["state"]["desk"]
        return await desk.serve(native or inferred, dialect, headers, scope, receive, send)

    return route


def _begin(
    pieces: list[bytes], encoding: bytes, dialect: Dialect, loaded: Loaded, most: int
) -> tuple[Batch, tuple[Answers, Reply] | None]:
    """Read and check the request, and answer it as well if that is no more than `most` work."""
    batch = checked_batch(*dialect.read(decoded(pieces, encoding), loaded.adjuster))
    is_light = batch.logits <= most and batch.reply_values <= most // 32
    return batch, _finish(batch, dialect, loaded) if is_light else None


def _finish(batch: Batch, dialect: Dialect, loaded: Loaded) -> tuple[Answers, Reply]:
    answers = batch.predictor(batch.outputs)
    return answers, dialect.write(loaded, answers)


def _observe(scope: Scope, loaded: Loaded, batch: Batch, answers: Answers) -> None:
    count_rows(loaded.model, loaded.number, len(answers))
    if monitor := scope["state"].get("monitor"):
        indices, confidences = answers.arrays["indices"], answers.arrays["confidences"]
        monitor.observe(
            loaded.model_id, loaded.number, batch.outputs, indices, confidences, batch.ids
        )
