"""The body of a prediction request, in JSON, npy or npz."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import simdjson

from calibrant import limits
from calibrant.core.arrays import Vector
from calibrant.core.data.checks import as_float32
from calibrant.core.data.priors import NamedPrior
from calibrant.core.outputs import KINDS, Kind
from calibrant.errors import InputError
from calibrant.formats.arrays.json_arrays import JsonRequest, to_array
from calibrant.formats.arrays.npy import decode_npy
from calibrant.formats.source import open_zip

SEND_LESS = "Send fewer rows at a time, or upload them as a dataset and score that."

_FIELDS = (*KINDS, "ids", "prior")


@dataclass(frozen=True, slots=True)
class Rows:
    """What a request holds. Nothing in it has been checked against a model yet."""

    arrays: Mapping[str, Vector]
    ids: list[Any] | None = None
    prior: NamedPrior | None = None


def from_json(body: bytes) -> Rows:
    request = JsonRequest(body)
    arrays, ids, prior = {}, None, None
    for name in request.fields:
        if name not in _FIELDS and name != "labels":
            raise InputError(
                code="unknown_field",
                cause=f"The request has a field {name[:40]!r}, which is not read.",
                remedy=f"The body takes {', '.join(_FIELDS)}; version, top_k and include go in "
                "the query string.",
            )
        if (value := request.fields[name]) is None:
            continue
        if name in KINDS:
            arrays[name] = request.array(value, name)
        elif name == "ids":
            ids = json_ids(value)
        elif name == "prior":
            prior = _json_prior(value)
    return Rows(arrays, ids, prior)


def from_npy(body: bytes, kind: Kind) -> Rows:
    return Rows({kind: decode_npy(body)})


def from_npz(body: bytes) -> Rows:
    """Arrays under other names, such as a dataset's `labels`, are passed over."""
    arrays = {name: decode_npy(member) for name, member in _members(body).items()}
    ids, prior = arrays.pop("ids", None), arrays.pop("prior", None)
    return Rows(
        arrays,
        None if ids is None else array_ids(ids),
        None if prior is None else array_prior(prior),
    )


def json_ids(value: Any) -> list[Any]:
    if not isinstance(value, simdjson.Array):
        raise _bad_ids("is not a list")
    limits.within(len(value), limits.PREDICT_ROWS, "ids", "the request", SEND_LESS)
    return list(value)


def array_ids(array: Vector) -> list[Any]:
    if array.dtype.kind not in "iuU" or array.ndim != 1:
        raise _bad_ids(f"holds {array.dtype.name} in shape {array.shape}")
    limits.within(len(array), limits.PREDICT_ROWS, "ids", "the request", SEND_LESS)
    try:
        return list(array.tolist())
    except (ValueError, SystemError):  # What numpy raises for code points outside Unicode.
        raise _bad_ids("is not text") from None


def check_ids(ids: list[Any], rows: int) -> None:
    if len(ids) != rows:
        raise _bad_ids(f"has {len(ids)} entries for {rows} rows")
    for row, entry in enumerate(ids):
        if type(entry) is not int and not (
            type(entry) is str and len(entry) <= limits.ROW_ID_LENGTH and entry.isprintable()
        ):
            raise _bad_ids(f"has something else in row {row}")


def text_prior(text: str) -> NamedPrior:
    """A prior in a query string: a name, or shares joined by commas."""
    try:
        return [float(share) for share in text.split(",")]
    except ValueError:
        return text  # type: ignore[return-value]  # `Predictor.asking` checks the name.


def array_prior(array: Vector) -> NamedPrior:
    if array.dtype.kind == "U" and array.shape == () and array == "balanced":
        return "balanced"
    if array.ndim != 1 or len(array) > limits.CLASSES:
        raise _bad_prior()
    return list(as_float32("prior", array).tolist())


def _json_prior(value: Any) -> NamedPrior:
    if isinstance(value, str):
        return text_prior(value)
    if not isinstance(value, simdjson.Object):
        return array_prior(to_array(value, "prior"))
    if len(value) > limits.CLASSES:
        raise _bad_prior()
    shares: dict[str, Any] = value.as_dict()
    if not all(type(share) in (int, float) for share in shares.values()):
        raise _bad_prior()
    return shares


def _members(body: bytes) -> dict[str, bytes]:
    try:
        with open_zip(io.BytesIO(body), "the request body") as archive:
            found = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            wanted = {name: found[name] for name in _FIELDS if name in found}
            size = sum(member.file_size for member in wanted.values())
            limits.within(size, limits.PREDICT_BYTES, "unpacked bytes", "the request", SEND_LESS)
            return {name: _unpacked(archive, member) for name, member in wanted.items()}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OSError) as error:
        cause = f"Could not read the request body as npz ({str(error)[:100]})."
        raise InputError("unreadable", cause, "Write it with np.savez.") from None


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is not compressed as numpy does it")
    with archive.open(member) as file:
        return file.read(member.file_size)


def _bad_ids(fault: str) -> InputError:
    return InputError(
        code="bad_ids",
        cause=f"`ids` {fault}.",
        remedy="Give each row an integer, or printable text of at most "
        f"{limits.ROW_ID_LENGTH} characters.",
    )


def _bad_prior() -> InputError:
    remedy = "Give `balanced`, a list with a share for each class, or shares by class name."
    return InputError("bad_prior", "The prior is not a list of numbers.", remedy)
