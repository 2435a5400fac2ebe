"""One prediction from start to end. Small ones stay on the event loop; large ones leave it free."""

import asyncio
import re
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

from anyio import to_thread
from starlette.types import ASGIApp, Receive, Scope, Send

from calibrant.api.metrics import count_rows
from calibrant.api.predict.codecs import Codec, Native, OpenInference, Reply
from calibrant.api.predict.memory import (
    MemoryBudget,
    Reservation,
    decoded,
    receive_body,
    send_reply,
)
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.steps import Affine
from calibrant.core.predict import PredictionArrays
from calibrant.limits import MIB
from calibrant.services.predictions import Batch, checked_batch
from calibrant.services.version_cache import Loaded, VersionCache

T = TypeVar("T")

PREDICT = "/v1/models/{model}/predict"
INFER = "/v2/models/{model}/infer"
INFER_VERSION = "/v2/models/{model}/versions/{version}/infer"

_PATHS = re.compile(r"/v1/models/([^/]+)/predict|/v2/models/([^/]+)(?:/versions/([^/]+))?/infer")

_SMALL_WORK = 1 << 15
"""Logits that take about as long to adjust as to hand to a thread and back."""
_AFFINE_WORK = 1 << 18
"""The same for affine steps, which are quickest on the core whose cache holds the body."""
_RAW_BYTES = 2 * MIB
_MEDIUM_WORK = 1 << 21
"""Logits that take a few milliseconds, and too little memory to ask for room first."""
_MEDIUM_BYTES = 8 * MIB
_BYTES_A_VALUE = 12

Done: TypeAlias = tuple[PredictionArrays, Reply]


class PredictHandler:
    """A request waits only for others of about its size: small, medium or large."""

    def __init__(self, versions: VersionCache) -> None:
        self.versions = versions
        self._room = MemoryBudget()
        self._medium = ThreadPoolExecutor(2, "medium-predictions")
        self._large = ThreadPoolExecutor(1, "large-predictions")

    async def find(self, model: str, version: int | None) -> Loaded:
        loaded = self.versions.peek(model, version)
        return loaded or await to_thread.run_sync(self.versions.get, model, version)

    async def serve(
        self, model: str, dialect: Codec, scope: Scope, receive: Receive, send: Send
    ) -> None:
        claim = Reservation(self._room)
        try:
            pieces = await receive_body(receive, dialect.headers, claim)
            loaded = await self.find(model, dialect.version)
            batch, (answers, reply) = await self._answer(pieces, dialect, loaded, claim)
            _observe(scope, loaded, batch, answers)
            await send_reply(send, *reply)
        finally:
            claim.release()

    def close(self) -> None:
        for threads in (self._medium, self._large):
            threads.shutdown(cancel_futures=True)

    async def _answer(
        self, pieces: list[bytes], dialect: Codec, loaded: Loaded, claim: Reservation
    ) -> tuple[Batch, Done]:
        is_parsed = claim.held > (_RAW_BYTES if dialect.is_raw else 0)
        if is_parsed or dialect.is_packed or b"content-encoding" in dialect.headers:
            threads = self._large if claim.held > _MEDIUM_BYTES else self._medium
            batch, done = await _on(threads, _begin, pieces, dialect, loaded, _MEDIUM_WORK)
        else:
            most = _AFFINE_WORK if _is_affine(loaded.adjuster) else _SMALL_WORK
            batch, done = _begin(pieces, dialect, loaded, most)
        if done is None:
            claim.hold(max(claim.held, batch.size) + _BYTES_A_VALUE * batch.reply_values)
            threads = self._large if batch.work > _MEDIUM_WORK else self._medium
            done = await _on(threads, _finish, batch, dialect, loaded)
        return batch, done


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
            Native(scope["query_string"], headers) if native else OpenInference(version, headers)
        )
        desk: PredictHandler = scope["state"]["desk"]
        return await desk.serve(native or inferred, dialect, scope, receive, send)

    return route


async def _on(threads: Executor, work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(threads, work, *arguments)


def _is_affine(adjuster: Adjuster) -> bool:
    return adjuster.rule is None and all(isinstance(step, Affine) for step in adjuster.steps)


def _begin(
    pieces: list[bytes], dialect: Codec, loaded: Loaded, most: int
) -> tuple[Batch, Done | None]:
    """Read and check the request, and answer it as well if that is no more than `most` work."""
    batch = checked_batch(*dialect.read(decoded(pieces, dialect.headers), loaded.adjuster))
    return batch, _finish(batch, dialect, loaded) if batch.work <= most else None


def _finish(batch: Batch, dialect: Codec, loaded: Loaded) -> Done:
    answers = batch.predictor(batch.outputs)
    return answers, dialect.write(loaded, answers)


def _observe(scope: Scope, loaded: Loaded, batch: Batch, answers: PredictionArrays) -> None:
    count_rows(loaded.model, loaded.number, len(answers))
    if monitor := scope["state"].get("monitor"):
        indices, confidences = answers.arrays["indices"], answers.arrays["confidences"]
        monitor.observe(
            loaded.model_id, loaded.number, batch.outputs, indices, confidences, batch.ids
        )
