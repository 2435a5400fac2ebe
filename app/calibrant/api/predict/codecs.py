"""The two ways of asking for a prediction: Calibrant's own, and the Open Inference Protocol."""

from functools import lru_cache
from typing import NamedTuple, Protocol, TypeAlias
from urllib.parse import parse_qsl

from calibrant.api.predict.memory import SMALL_BYTES, Headers
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.data.priors import NamedPrior
from calibrant.core.outputs import KINDS, Kind
from calibrant.core.predict import PredictionArrays, Predictor
from calibrant.errors import InputError, UnsupportedFormatError
from calibrant.formats.wire import inference_protocol, reply
from calibrant.formats.wire import request as predict_request
from calibrant.formats.wire.request import Rows
from calibrant.services.version_cache import Loaded

Reply: TypeAlias = tuple[bytes, tuple[tuple[bytes, bytes], ...]]

JSON, NPY, NPZ = b"application/json", b"application/x-npy", b"application/x-npz"
HEADER_LENGTH = b"inference-header-content-length"

_ALSO_JSON = (b"", b"application/x-www-form-urlencoded")  # What `curl -d` calls everything.


class Codec(Protocol):
    """One request. `read` comes before `write`."""

    headers: Headers
    version: int | None
    is_packed: bool
    """Whether a small body may unpack to a large one."""
    is_raw: bool
    """Whether the body's numbers are used where they lie, with nothing to parse."""

    def read(self, body: bytes, adjuster: Adjuster) -> tuple[Rows, Predictor]: ...

    def write(self, loaded: Loaded, answers: PredictionArrays) -> Reply: ...


class Native:
    def __init__(self, query_string: bytes, headers: Headers) -> None:
        self._query = _query(query_string)
        self._media_type = _media_type(headers.get(b"content-type", b""))
        self.headers = headers
        self.version = self._query.version
        self.is_packed = self._media_type == NPZ
        self.is_raw = self._media_type == NPY

    def read(self, body: bytes, adjuster: Adjuster) -> tuple[Rows, Predictor]:
        query = self._query
        if self._media_type == JSON:
            rows = predict_request.from_json(body)
        elif self._media_type == NPY:
            rows = predict_request.from_npy(body, query.input)
        else:
            rows = predict_request.from_npz(body)
        if rows.prior is not None and query.prior is not None:
            cause = "There is a `prior` in both the query and the body."
            raise InputError("bad_prior", cause, "Give one of them.")
        prior = query.prior if rows.prior is None else rows.prior
        return rows, Predictor.asking(adjuster, query.top_k, query.include, prior)

    def write(self, loaded: Loaded, answers: PredictionArrays) -> Reply:
        if NPZ in self.headers.get(b"accept", b""):
            return reply.to_npz(loaded.number, answers), ((b"content-type", NPZ),)
        return reply.to_json(loaded.number, answers), ((b"content-type", JSON),)


class OpenInference:
    is_packed = False
    _request: inference_protocol.Inference

    def __init__(self, version: str | None, headers: Headers) -> None:
        self.headers = headers
        self.version = _whole_number("version", version)
        length = headers[HEADER_LENGTH].decode("latin-1") if HEADER_LENGTH in headers else None
        self._header_length = _whole_number("Inference-Header-Content-Length", length)
        self.is_raw = self._header_length is not None and self._header_length <= SMALL_BYTES

    def read(self, body: bytes, adjuster: Adjuster) -> tuple[Rows, Predictor]:
        request = self._request = inference_protocol.read_request(body, self._header_length)
        return request.rows, request.predictor(adjuster)

    def write(self, loaded: Loaded, answers: PredictionArrays) -> Reply:
        body, length = inference_protocol.write_reply(
            self._request, loaded.model, loaded.number, answers
        )
        if length is None:
            return body, ((b"content-type", JSON),)
        return body, (
            (b"content-type", b"application/octet-stream"),
            (HEADER_LENGTH, b"%d" % length),
        )


class _Query(NamedTuple):
    version: int | None
    top_k: int | None
    include: tuple[str, ...]
    prior: NamedPrior | None
    input: Kind


@lru_cache(maxsize=128)
def _query(query_string: bytes) -> _Query:
    """A parameter that is left empty counts as left out."""
    pairs = parse_qsl(query_string.decode("latin-1"))
    given = dict(pairs)
    if (kind := given.get("input", "logits")) not in KINDS:
        cause = f"`input` is {kind[:40]!r}."
        raise InputError("invalid_request", cause, f"Use one of {', '.join(KINDS)}.")
    return _Query(
        _whole_number("version", given.get("version")),
        _whole_number("top_k", given.get("top_k")),
        tuple(value for name, value in pairs if name == "include"),
        predict_request.text_prior(given["prior"]) if "prior" in given else None,
        kind,
    )


@lru_cache(maxsize=32)
def _media_type(content_type: bytes) -> bytes:
    media_type = content_type.partition(b";")[0].strip().lower()
    if media_type in _ALSO_JSON:
        return JSON
    if media_type in (JSON, NPY, NPZ):
        return media_type
    raise UnsupportedFormatError(
        code="unsupported_format",
        cause=f"A prediction's body cannot be of type {media_type[:60].decode('latin-1')!r}.",
        remedy="Send application/json, application/x-npy or application/x-npz, as in: "
        "curl -H 'Content-Type: application/x-npy' --data-binary @logits.npy",
    )


def _whole_number(name: str, text: str | None) -> int | None:
    if text is None:
        return None
    if text.isascii() and text.isdigit() and len(text) <= 18:
        return int(text)
    raise InputError("invalid_request", f"`{name}` is {text[:40]!r}.", "Give a whole number.")
