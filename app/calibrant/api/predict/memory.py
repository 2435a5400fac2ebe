"""Take in and send out the bodies of predictions, within one bound on their memory."""

import asyncio
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Send

from calibrant import limits
from calibrant.errors import InputError, OverloadedError, UnsupportedFormatError
from calibrant.formats.wire.request import SEND_LESS

Headers: TypeAlias = Mapping[bytes, bytes]

SMALL_BYTES = 1 << 17
"""A body up to this size is read on the event loop, and is never refused for lack of room."""

PATIENCE_SECONDS = 120
"""How long a large body may take to arrive or to leave, since it holds room meanwhile."""


@dataclass(slots=True)
class MemoryBudget:
    """The bytes that this process can still take in hand. Only the event loop touches it."""

    free: int = limits.PREDICT_BYTES_IN_HAND


@dataclass(slots=True)
class Reservation:
    """One request's share of the room."""

    room: MemoryBudget
    held: int = 0

    def hold(self, size: int) -> None:
        """Raise the share to `size` bytes, or refuse the request."""
        if size > max(self.held, SMALL_BYTES):
            self.check(size)
            self.room.free -= size - self.held
            self.held = size

    def check(self, size: int) -> None:
        is_alone = self.room.free + self.held == limits.PREDICT_BYTES_IN_HAND
        if size - self.held > self.room.free and not is_alone:
            raise OverloadedError(
                code="overloaded",
                cause="The server's memory for large prediction requests is all in use.",
                remedy="Try again shortly, or send fewer rows at a time.",
            )

    def release(self) -> None:
        self.room.free += self.held
        self.held = 0


async def receive_body(receive: Receive, headers: Headers, claim: Reservation) -> list[bytes]:
    """The body in pieces. Room is taken as they arrive, so a declared size alone holds none."""
    if (declared := int(headers.get(b"content-length", 0))) > SMALL_BYTES:
        _check_size(declared)
        claim.check(declared)
    message = await receive()
    pieces = [message.get("body", b"")]
    size = len(pieces[0])
    claim.hold(size)
    if message.get("more_body"):
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                while message.get("more_body"):
                    message = await receive()
                    pieces.append(message.get("body", b""))
                    size += len(pieces[-1])
                    _check_size(size)
                    claim.hold(size)
        except TimeoutError:
            cause = f"The request body took over {PATIENCE_SECONDS} s to arrive."
            raise InputError("cut_short", cause, SEND_LESS) from None
    if message["type"] == "http.disconnect":
        raise ClientDisconnect
    return pieces


def decoded(pieces: list[bytes], headers: Headers) -> bytes:
    """The whole body, without its Content-Encoding. `pieces` is emptied, to free it."""
    body = b"".join(pieces)
    pieces.clear()
    if (encoding := headers.get(b"content-encoding", b"").lower()) in (b"", b"identity"):
        return body
    if encoding not in (b"gzip", b"deflate"):
        cause = f"The Content-Encoding {encoding[:20].decode('latin-1')!r} is not read."
        raise UnsupportedFormatError("unsupported_format", cause, "Use gzip, deflate or none.")
    stream = zlib.decompressobj(32 + zlib.MAX_WBITS)
    try:
        body = stream.decompress(body, limits.PREDICT_BYTES + 1)
    except zlib.error:
        body = b""
    _check_size(len(body))
    if not stream.eof or stream.unused_data:
        cause = f"The request body is not one whole {encoding.decode()} stream."
        raise InputError("unreadable", cause, "Send it again, or send it uncompressed.")
    return body


async def send_reply(send: Send, body: bytes, headers: Sequence[tuple[bytes, bytes]]) -> None:
    length = (b"content-length", b"%d" % len(body))
    await send({"type": "http.response.start", "status": 200, "headers": (*headers, length)})
    if len(body) <= limits.MIB:
        await send({"type": "http.response.body", "body": body})
        return
    async with asyncio.timeout(PATIENCE_SECONDS):  # Each send waits for the last to be read.
        for start in range(0, len(body), limits.MIB):
            piece, more = body[start : start + limits.MIB], start + limits.MIB < len(body)
            await send({"type": "http.response.body", "body": piece, "more_body": more})


def _check_size(size: int) -> None:
    limits.within(size, limits.PREDICT_BYTES, "bytes", "the request body", SEND_LESS)
