"""HTTP with timeouts, safe retries and typed errors."""

import os
import random
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx
import orjson

from calibrant import __version__, errors
from calibrant.formats.python_values import as_json
from calibrant.results.display import OnProgress
from calibrant.results.files import replacing

_ERRORS: dict[int, type[errors.CalibrantError]] = {
    400: errors.InputError,
    401: errors.AuthenticationError,
    403: errors.ForbiddenError,
    404: errors.NotFoundError,
    409: errors.ConflictError,
    413: errors.TooLargeError,
    415: errors.UnsupportedFormatError,
    422: errors.InputError,
    429: errors.OverloadedError,
    502: errors.UnavailableError,
    503: errors.UnavailableError,
    504: errors.UnavailableError,
}
_NOT_STARTED = (429, 503)
_PROXY_FAILURES = (502, 504)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)
_LONGEST_PAUSE = 30.0
_PAGE = 500
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def segment(name: str) -> str:
    """A name as one segment of a path. Servers read even an escaped slash as a slash."""
    if not name.strip(".") or "/" in name:
        raise errors.InputError("bad_name", f"{name!r} is not a name.", "Use letters or digits.")
    return quote(name, safe="")


class Transport:
    """Sends a request again only when doing so cannot do its work twice."""

    def __init__(
        self,
        url: str,
        api_key: str | None,
        timeout: float,
        retries: int,
        shows_progress: bool,
        transport: httpx.BaseTransport | None,
    ) -> None:
        address = _address(url)
        headers = {b"User-Agent": f"calibrant/{__version__}".encode()}
        if api_key:
            headers[b"Authorization"] = f"Bearer {api_key.strip()}".encode()
        self._retries = retries
        self.shows_progress = shows_progress
        self.http = httpx.Client(
            base_url=address,
            headers=headers,
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
            transport=transport,
            trust_env=address.host not in _LOOPBACK,  # A proxy has a loopback of its own.
        )

    def json(self, method: str, path: str, **options: Any) -> Any:
        reply = self.send(method, path, **options)
        if not reply.headers.get("Content-Type", "").startswith("application/json"):
            raise _error_in(reply)
        return orjson.loads(reply.content)

    def listing(self, path: str, limit: int | None = None, **query: Any) -> Iterator[Any]:
        """The items of every page, or the first `limit` of them."""

        def items() -> Iterator[Any]:
            page: dict[str, Any] = {"next": None}
            while True:
                asked = {**query, "limit": min(limit or _PAGE, _PAGE), "after": page["next"]}
                page = self.json("GET", path, query=asked)
                yield from page["items"]
                if page["next"] is None:
                    return

        return islice(items(), limit)

    def send_json(self, method: str, path: str, fields: Mapping[str, Any], **options: Any) -> Any:
        """Fields that are None are left to the server's defaults."""
        body = as_json({name: value for name, value in fields.items() if value is not None})
        headers = {"Content-Type": "application/json", **options.pop("headers", {})}
        return self.json(method, path, content=body, headers=headers, **options)

    def upload(self, method: str, path: str, parts: Mapping[str, Path], **options: Any) -> Any:
        """Stream files as a form. A PUT stores the same thing however often it is sent."""
        with ExitStack() as opened:
            files = {name: opened.enter_context(file.open("rb")) for name, file in parts.items()}
            return self.json(method, path, files=files, repeatable=method == "PUT", **options)

    def download(self, path: str, target: str | os.PathLike[str], **query: Any) -> Path:
        with (
            closing(self.send("GET", path, query=query, stream=True)) as reply,
            replacing(target) as partial,
            partial.open("wb") as file,
        ):
            try:
                file.writelines(reply.iter_bytes())
            except httpx.TransportError as error:
                raise self._unreachable(error) from error
        return Path(target)

    def send(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, Any] | None = None,
        repeatable: bool = False,
        stream: bool = False,
        progress: OnProgress | None = None,
        **body: Any,
    ) -> httpx.Response:
        """The successful reply. `repeatable` says that, as with a GET, twice is as good as once."""
        params = {name: value for name, value in (query or {}).items() if value is not None}
        request = self.http.build_request(method, path, params=params or None, **body)
        if progress:
            request.stream = _ProgressStream(request, progress)
        repeatable = repeatable or method == "GET"
        attempt = 0
        while True:
            last = attempt == self._retries
            pause = 0.25 * 2**attempt * random.uniform(1, 1.5)
            try:
                reply = self.http.send(request, stream=stream)
            except httpx.TransportError as error:
                # A server that is slow to answer is not helped by being asked again.
                dropped = repeatable and not isinstance(error, httpx.TimeoutException)
                if last or not (dropped or isinstance(error, _NEVER_SENT)):
                    raise self._unreachable(error) from error
            else:
                if reply.is_success:
                    return reply
                reply.read()
                status = reply.status_code
                if last or not (
                    status in _NOT_STARTED or (repeatable and status in _PROXY_FAILURES)
                ):
                    raise _error_in(reply)
                if (asked := reply.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, int(asked))
            time.sleep(min(pause, _LONGEST_PAUSE))
            attempt += 1

    def _unreachable(self, error: httpx.TransportError) -> errors.UnavailableError:
        address = self.http.base_url.copy_with(userinfo=b"")
        if isinstance(error, _NEVER_SENT):
            return errors.UnavailableError(
                code="unreachable",
                cause=f"Nothing answers at {address} ({error}).",
                remedy="Start a server with `calibrant serve`, or set CALIBRANT_URL to yours.",
            )
        return errors.UnavailableError(
            code="no_reply",
            cause=f"No whole reply came from {address} ({type(error).__name__}).",
            remedy="The request may still have taken effect; check before you repeat it.",
        )


class _ProgressStream(httpx.SyncByteStream):
    """A request's body, telling `progress` how much of it has gone."""

    def __init__(self, request: httpx.Request, progress: OnProgress) -> None:
        assert isinstance(request.stream, Iterable)
        self._chunks: Iterable[bytes] = request.stream
        self._size = int(request.headers["Content-Length"])
        self._progress = progress

    def __iter__(self) -> Iterator[bytes]:
        sent = 0
        for chunk in self._chunks:
            yield chunk
            sent += len(chunk)
            self._progress(sent / self._size)


def _address(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if (address := httpx.URL(url)).scheme in ("http", "https") and address.host:
            return address
    cause = f"The server's address is {url!r}, which is not an HTTP URL."
    raise errors.InputError("bad_url", cause, "Write it like http://127.0.0.1:8000.")


def _error_in(reply: httpx.Response) -> errors.CalibrantError:
    if reply.headers.get("Content-Type", "").startswith("application/problem+json"):
        problem = reply.json()
        kind = _ERRORS.get(reply.status_code, errors.CalibrantError)
        return kind(problem["code"], problem["cause"], problem["remedy"])
    return _ERRORS.get(reply.status_code, errors.CalibrantError)(
        code=f"http_{reply.status_code}",
        cause=f"{reply.url.host} answered {reply.status_code} in another format.",
        remedy="Check that the address is that of a Calibrant server, and the server's log.",
    )
