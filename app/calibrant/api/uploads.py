"""Any request body, raw or multipart, as temporary files that are gone when the route returns.

Starlette's form parser has no limit on a file's size, and takes a body cut short for a whole one.
"""

import asyncio
import io
import re
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import IO, Annotated, Any, TypeAlias, TypeVar, cast

from anyio import CancelScope, Semaphore, to_thread
from fastapi import Depends, Query, Request
from fastapi.encoders import jsonable_encoder
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from calibrant import limits
from calibrant.errors import InputError, UnsupportedFormatError
from calibrant.formats.reading import Reading
from calibrant.formats.source import Source

Write: TypeAlias = Callable[[bytes], object]
Record = TypeVar("Record")

_BODY_FORMATS = {
    b"": "json",
    b"application/json": "json",
    b"application/x-www-form-urlencoded": "json",  # What `curl -d` calls everything.
    b"application/jsonl": "jsonl",
    b"application/x-ndjson": "jsonl",
    b"application/x-npy": "npy",
    b"application/x-npz": "npz",
    b"application/x-safetensors": "safetensors",
    b"application/vnd.apache.parquet": "parquet",
    b"application/vnd.apache.arrow.file": "arrow",
    b"application/vnd.apache.arrow.stream": "arrow",
    b"text/csv": "csv",
    b"text/tab-separated-values": "tsv",
}
_WRITE_EVERY = 2 * limits.MIB

# Uploads wait on disk for a turn to be read, which bounds the memory and threads that they take.
_READING_TABLES = Semaphore(2)
_READING_ARRAYS = Semaphore(4)


class _Spool:
    """Writes a body's parts to files in `folder`, which are numbered, never named by the sender."""

    def __init__(self, folder: Path, files: ExitStack) -> None:
        self.parts: dict[str, Source] = {}
        self.is_whole = False
        self._folder, self._files = folder, files
        self._file: IO[bytes]
        self._headers: list[list[bytes]] = []

    def raw(self, suffixes: str) -> Write:
        self._start("file", "the request body", suffixes)
        self.is_whole = True
        return self._file.write

    def multipart(self, boundary: bytes) -> Write:
        def add_to_header(side: int) -> Callable[[bytes, int, int], None]:
            def add(data: bytes, start: int, end: int) -> None:
                self._headers[-1][side] += data[start:end]

            return add

        return MultipartParser(
            boundary,
            {
                "on_part_begin": self._headers.clear,
                "on_header_begin": lambda: self._headers.append([b"", b""]),
                "on_header_field": add_to_header(0),
                "on_header_value": add_to_header(1),
                "on_headers_finished": self._start_part,
                "on_part_data": self._write,
                "on_end": lambda: setattr(self, "is_whole", True),
            },
        ).write

    def _write(self, data: bytes, start: int, end: int) -> None:
        self._file.write(memoryview(data)[start:end])

    def _start_part(self) -> None:
        headers = {name.lower(): value for name, value in self._headers}
        _, options = parse_options_header(headers.get(b"content-disposition"))
        field = _printable(options.get(b"name", b""))
        if filename := _printable(options.get(b"filename", b"")):
            is_bare_array = field != "file" and "." not in filename  # As HTTP libraries send bytes.
            self._start(field, filename, ".npy" if is_bare_array else None)
        else:
            self._start(field, f"the form field {field!r}", ".json")

    def _start(self, field: str, name: str, suffixes: str | None) -> None:
        if field in self.parts:
            raise _bad_form(f"has two parts called {field!r}")
        count = len(self.parts) + 1
        limits.within(count, limits.PARTS, "parts", "the form", "Send one file, or one an array.")
        self.parts[field] = Source(self._folder / str(count), name, suffixes, self._folder)
        self._file = self._files.enter_context(self.parts[field].path.open("wb"))


def _printable(name: bytes) -> str:
    """The end of a name that the sender chose, fit for a message."""
    return re.sub(r"[\x00-\x1f\x7f]", "", name.decode(errors="replace"))[-200:]


def _bad_form(fault: str) -> InputError:
    remedy = "Send it as curl does with -F file=@NAME."
    return InputError("bad_form", f"The multipart form {fault}.", remedy)


def _writer(request: Request, spool: _Spool) -> Write:
    media_type, options = parse_options_header(request.headers.get("content-type"))
    encoding = request.headers.get("content-encoding", "identity").lower()
    if media_type.lower() == b"multipart/form-data" and encoding == "identity":
        if not options.get(b"boundary"):
            raise _bad_form("has no boundary")
        return spool.multipart(options[b"boundary"])
    if (extension := _BODY_FORMATS.get(media_type.lower())) and encoding in ("identity", "gzip"):
        return spool.raw(f".{extension}.gz" if encoding == "gzip" else f".{extension}")
    raise UnsupportedFormatError(
        code="unsupported_format",
        cause=f"A body of type {_printable(media_type)!r} ({encoding:.20} encoding) is not read.",
        remedy="Send JSON, or a file as the multipart field `file`: curl -F file=@NAME.",
    )


async def _pump(request: Request, write: Write, limit: int) -> None:
    """Hand the body to `write` in a thread, so that a slow disk does not hold up other requests.

    One buffer fills while the other is written. Fresh ones would cost more in page faults than
    all the rest of an upload.
    """
    filling, spare = io.BytesIO(), io.BytesIO()
    writing: asyncio.Future[object] | None = None
    size = 0
    try:
        async for chunk in request.stream():
            _check_size(size := size + len(chunk), limit)
            filling.write(chunk)
            if filling.tell() >= _WRITE_EVERY or not chunk:  # The stream ends with an empty one.
                if writing is not None:
                    await writing
                filling.truncate()
                writing = asyncio.ensure_future(to_thread.run_sync(write, filling.getvalue()))
                filling, spare = spare, filling
                filling.seek(0)
    finally:
        if writing is not None:
            await writing


def _without_blanks(parts: dict[str, Source]) -> dict[str, Source]:
    """A browser sends every input of a form, with nothing in those that were left alone."""
    if not parts:
        raise _bad_form("is empty")
    fields = {name: part for name, part in parts.items() if part.suffixes == ".json"}
    blank = {name for name, field in fields.items() if not field.path.stat().st_size}
    return {name: part for name, part in parts.items() if name not in blank} or parts


def _check_size(size: int, limit: int) -> None:
    limits.within(size, limit, "bytes", "the request body", "Send less.")


@asynccontextmanager
async def received(request: Request, limit: int) -> AsyncIterator[dict[str, Source]]:
    """The parts of the body by field name. A body that is not a form is the part `file`."""
    _check_size(int(request.headers.get("content-length", 0)), limit)
    folder = tempfile.TemporaryDirectory(dir=request.app.state.store.scratch)
    try:
        with ExitStack() as files:
            spool = _Spool(Path(folder.name), files)
            try:
                await _pump(request, _writer(request, spool), limit)
            except FormParserError:
                raise _bad_form("is malformed") from None
        if not spool.is_whole:
            raise _bad_form("is cut short")
        yield _without_blanks(spool.parts)
    finally:
        with CancelScope(shield=True):
            await to_thread.run_sync(folder.cleanup)


async def _table(request: Request) -> AsyncIterator[Source]:
    async with received(request, limits.TABLE_BYTES) as parts:
        if len(parts) > 1:
            raise _bad_form(f"has {len(parts)} parts where one is needed")
        async with _READING_TABLES:
            yield next(iter(parts.values()))


async def _arrays(request: Request) -> AsyncIterator[Mapping[str, Source]]:
    async with received(request, limits.UPLOAD_BYTES) as parts, _READING_ARRAYS:
        yield parts


UploadedFile = Annotated[Source, Depends(_table, scope="function")]
"""One small table or JSON document."""

UploadedArrays = Annotated[Mapping[str, Source], Depends(_arrays, scope="function")]
"""One `file` of arrays, or parts named after them."""

DryRun = Annotated[
    bool, Query(description="Store nothing, and reply with the `Reading` that /v1/inspect gives.")
]


def dry_run_reply(reading: Reading) -> Record:  # type: ignore[type-var]
    """What a route returns for a dry run, in place of its usual record."""
    return cast(Record, JSONResponse(jsonable_encoder(reading)))


def upload_body(
    schema: type[BaseModel] | Mapping[str, Any], example: Any, parts: tuple[str, ...] = ()
) -> dict[str, Any]:
    """The `openapi_extra` of a route that takes an upload: JSON as in `schema`, or a form."""
    if isinstance(schema, type):
        schema = schema.model_json_schema()
        schema = _inlined(schema, schema.pop("$defs", {}))
    file = {"type": "string", "format": "binary"}
    form = {"type": "object", "properties": dict.fromkeys(("file", *parts), file)}
    content = {
        "application/json": {"schema": schema, "example": example},
        "multipart/form-data": {"schema": form if parts else {**form, "required": ["file"]}},
    }
    return {"requestBody": {"required": True, "content": content}}


def _inlined(node: Any, definitions: Mapping[str, Any]) -> Any:
    """The schema without references, which would dangle. A recursive one admits anything."""
    if isinstance(node, list):
        return [_inlined(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        others = dict(definitions)
        return _inlined(others.pop(node["$ref"].rpartition("/")[2], {}), others)
    return {key: _inlined(value, definitions) for key, value in node.items()}
