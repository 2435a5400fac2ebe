"""The bodies of Calibrant's own predict route: JSON, npy or npz in, and JSON or npz out."""

import io
import sys
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import orjson
import simdjson

from calibrant import limits
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.arrays import Vector, row_slices
from calibrant.core.data.checks import as_float32
from calibrant.core.data.priors import NamedPrior
from calibrant.core.outputs import KINDS, Kind
from calibrant.core.predict import BY_CLASS, PredictionArrays
from calibrant.errors import InputError
from calibrant.formats.arrays.binary import decode_npy
from calibrant.formats.arrays.json_arrays import JsonRequest, to_array
from calibrant.formats.names import Names, filled_rows
from calibrant.formats.source import open_zip
from calibrant.formats.wire.answers import (
    as_arrays,
    by_row,
    is_one_decision,
    members,
    named,
    reply_fields,
)

Admit: TypeAlias = Callable[[int], None]
"""A reader calls this with a size in bytes before it expands a body that far. It may raise."""

SEND_LESS = "Send fewer rows at a time, or upload them as a dataset and score that."
SEGMENT = "segment_"
MOST_FIELDS = 64
OBJECT_BYTES = 64
"""About what a value takes once it is a Python object."""

_OUTPUTS = frozenset((*KINDS, "outputs"))
_FIELDS = (*KINDS, "outputs", "ids", "amounts", "segments", "prior")
_DATASET_FIELDS = ("labels", "weights", "groups")
_AT_ONCE = 1 << 13
"""Values that orjson writes before other threads get a turn."""


class Rows(NamedTuple):
    """What a request holds. Nothing in it has been checked against a model yet."""

    arrays: dict[str, Vector]
    columns: dict[str, Vector]
    """Any of `ids`, `amounts` and `segment_NAME`."""
    prior: NamedPrior | None = None


def is_row_column(name: str) -> bool:
    return name in ("ids", "amounts") or name.startswith(SEGMENT)


def from_json(body: bytes, adjuster: Adjuster, admit: Admit) -> Rows:
    request = JsonRequest(body, most_values=limits.PREDICT_JSON_VALUES)
    arrays, columns, prior = {}, {}, None
    for name, value in json_fields(request.fields).items():
        if value is None or name in _DATASET_FIELDS:
            continue
        if name in _OUTPUTS:
            kind = _kind(name, adjuster, request.fields)
            try:
                arrays[kind] = request.array(value, name)
            except InputError:
                if kind == "features" or not _holds_objects(value):
                    raise
                arrays[kind] = _filled(value, kind, adjuster, admit)
        elif name in ("ids", "amounts"):
            columns[name] = json_column(value, name, admit)
        elif name == "segments":
            if not isinstance(value, simdjson.Object):
                remedy = 'Send each column by name, as in {"country": ["DE", "FR"]}.'
                raise InputError("bad_column", "`segments` is not an object.", remedy)
            for column, values in json_fields(value).items():
                columns[SEGMENT + column] = json_column(values, f"segments.{column[:40]}", admit)
        elif name == "prior":
            prior = _json_prior(value)
        else:
            raise InputError(
                code="unknown_field",
                cause=f"The request has a field {name[:40]!r}, which is not read.",
                remedy=f"The body takes {', '.join(_FIELDS)}; version, top_k and include go in "
                "the query string.",
            )
    return Rows(arrays, columns, prior)


def from_npy(body: bytes, kind: Kind) -> Rows:
    return Rows({kind: decode_npy(body)}, {})


def from_npz(body: bytes, adjuster: Adjuster, admit: Admit) -> Rows:
    """Arrays under other names, such as a dataset's `labels`, are passed over."""
    found = {name: decode_npy(member) for name, member in _members(body, admit).items()}
    return Rows(
        {_kind(name, adjuster, found): a for name, a in found.items() if name in _OUTPUTS},
        {name: _unicode(name, array) for name, array in found.items() if is_row_column(name)},
        _array_prior(found["prior"]) if "prior" in found else None,
    )


def to_json(version: int, answers: PredictionArrays, shape: tuple[int, ...] | None) -> bytes:
    if is_one_decision(answers, shape):
        label = answers.adjuster.decisions[answers.arrays["indices"].item()]
        return dumps({"version": version, "labels": [label], **answers.arrays})
    document: dict[str, Any] = {"version": version}
    classes = answers.adjuster.classes
    for name, array, names in reply_fields(answers, shape):
        if names:
            value = json_value(array, partial(named, names))
        elif array.dtype == bool and name != "abstain":
            value = json_value(array, partial(members, classes))
        else:
            value = json_value(array, np.ascontiguousarray)
        if name.startswith("top_k_"):
            document.setdefault("top_k", {})[name.removeprefix("top_k_")] = value
        elif name != "probabilities" or name in answers.arrays:
            document[name] = value
        if name == "labels" and not names:  # Multi-label: list the decided tags alone.
            decided = np.where(array, answers.arrays["confidences"].reshape(array.shape), -1)
            document["indices"] = json_value(array, partial(members, range(len(classes))))
            document["confidences"] = json_value(decided, lambda p: by_row(p[p >= 0], p >= 0))
    return dumps(document)


def to_npz(version: int, answers: PredictionArrays, shape: tuple[int, ...] | None) -> bytes:
    """Names are text, which needs no pickle. `classes` names any columns that stand for classes."""
    arrays: dict[str, Any] = as_arrays(answers, shape, str)
    if arrays.keys() & BY_CLASS:
        arrays["classes"] = np.array(answers.adjuster.classes)
    file = io.BytesIO()
    np.savez(file, version=version, **arrays)
    return file.getvalue()


def dumps(value: Any) -> bytes:
    """Strict JSON: infinities become null."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def json_value(array: Vector, convert: Callable[[Vector], Any]) -> Any:
    """`convert(array)`, for `dumps`. A large array is written now, a slice at a time."""
    if array.size <= _AT_ONCE:
        return convert(array)
    if array.ndim > 2 and array[0].size > _AT_ONCE:
        pieces = [dumps(json_value(entry, convert)) for entry in array]
    else:
        runs = row_slices(len(array), array.size // len(array), _AT_ONCE)
        pieces = [dumps(convert(array[run]))[1:-1] for run in runs]
    return orjson.Fragment(b"[%b]" % b",".join(pieces))


def json_fields(owner: simdjson.Object) -> dict[str, Any]:
    """An object's fields, still unread. Each look-up searches them all, so there must be few."""
    if len(owner) > MOST_FIELDS:
        cause = f"An object in the request has {len(owner):,} fields; the limit is {MOST_FIELDS}."
        raise InputError("unknown_field", cause, "Send only the fields that are read.")
    return {name: owner[name] for name in owner}


def json_column(value: Any, name: str, admit: Admit) -> Vector:
    """A list with one value a row, or lists with one a token, as an array of Python values."""
    entries, shape = _entries(value, name, admit)
    if not {simdjson.Array, simdjson.Object}.isdisjoint(map(type, entries)):
        raise bad_column(name, "holds lists or objects")
    return np.fromiter(entries, object, len(entries)).reshape(shape)


def bad_column(name: str, fault: str) -> InputError:
    if name != "ids":
        return InputError("bad_column", f"`{name}` {fault}.", "Send a list with one value a row.")
    remedy = f"Give each row an integer, or printable text of at most {limits.ROW_ID_LENGTH} "
    return InputError("bad_ids", f"`ids` {fault}.", f"{remedy}characters.")


def text_prior(text: str) -> NamedPrior:
    """A prior in a query string: a name, or shares joined by commas."""
    try:
        return [float(share) for share in text.split(",", limits.CLASSES)]
    except ValueError:
        return text  # type: ignore[return-value]  # `Predictor.asking` checks the name.


def _kind(name: str, adjuster: Adjuster, given: Any) -> Any:
    """The kind of outputs in a field. Those called `outputs` are what the version was fitted on."""
    if name != "outputs":
        return name
    if adjuster.input in given:
        cause = f"There are both `outputs` and `{adjuster.input}`."
        raise InputError("conflicting_outputs", cause, "Send one of them.")
    return adjuster.input


def _unicode(name: str, array: Vector) -> Vector:
    """numpy does not check that text is Unicode, and fails obscurely once it is used."""
    if array.dtype.kind == "U" and array.size:
        points = array.ravel().view(np.dtype(np.uint32).newbyteorder(array.dtype.byteorder))
        if points.max() > sys.maxunicode:
            raise bad_column(name[:40], "is not text")
    return array


def _entries(value: Any, name: str, admit: Admit) -> tuple[list[Any], list[int]]:
    """The innermost entries of a list, or of equally long lists, and their shape."""
    entries, shape = [value], list[int]()
    if not isinstance(value, simdjson.Array):
        raise bad_column(name, "is not a list")
    while entries and isinstance(entries[0], simdjson.Array) and len(shape) < 8:
        shape.append(size := len(entries[0]))
        limits.within(len(entries) * size, limits.PREDICT_ROWS, "rows", f"`{name}`", SEND_LESS)
        admit(OBJECT_BYTES * len(entries) * size)
        if not all(isinstance(each, simdjson.Array) and len(each) == size for each in entries):
            raise bad_column(name, "holds lists of different lengths")
        entries = [entry for each in entries for entry in each]
    return entries, shape


def _holds_objects(value: Any) -> bool:
    while isinstance(value, simdjson.Array) and len(value):
        if isinstance(value := value[0], simdjson.Object):
            return True
    return False


def _filled(value: Any, kind: Kind, adjuster: Adjuster, admit: Admit) -> Vector:
    """Rows that list some classes by name, as a matrix."""
    (rows, shape), classes = _entries(value, kind, admit), len(adjuster.classes)
    size = 4 * len(rows) * classes
    limits.within(size, limits.PREDICT_BYTES, "unpacked bytes", "the request", SEND_LESS)
    listings = sum(len(row) for row in rows if isinstance(row, simdjson.Object))
    admit(size + OBJECT_BYTES * (4 * len(rows) + listings + classes))

    def listed(row: Any) -> Any:
        if not isinstance(row, simdjson.Object) or len(row) > limits.CLASSES:
            cause = f"Some rows of `{kind}` give scores by class name, and others do not."
            raise InputError("wrong_type", cause, "Send every row in the same form.")
        return row.as_dict()

    return filled_rows(
        map(listed, rows), _names(adjuster.classes), kind, adjuster.intake.task
    ).reshape(*shape, classes)


@lru_cache(maxsize=16)
def _names(classes: Sequence[str]) -> Names:
    return Names(classes)


def _array_prior(array: Vector) -> NamedPrior:
    if array.dtype.kind == "U" and array.shape == () and array == "balanced":
        return "balanced"
    if array.ndim != 1 or len(array) > limits.CLASSES:
        raise _bad_prior()
    return list(as_float32("prior", array).tolist())


def _json_prior(value: Any) -> NamedPrior:
    if isinstance(value, str):
        return text_prior(value)
    if not isinstance(value, simdjson.Object):
        return _array_prior(to_array(value, "prior"))
    if len(value) > limits.CLASSES:
        raise _bad_prior()
    shares: dict[str, Any] = value.as_dict()
    if not all(type(share) in (int, float) for share in shares.values()):
        raise _bad_prior()
    return shares


def _bad_prior() -> InputError:
    remedy = "Give `balanced`, a list with a share for each class, or shares by class name."
    return InputError("bad_prior", "The prior is not a list of numbers.", remedy)


def _members(body: bytes, admit: Admit) -> dict[str, bytes]:
    try:
        with open_zip(io.BytesIO(body), "the request body") as archive:
            found = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            wanted = {n: member for n, member in found.items() if n in _FIELDS or is_row_column(n)}
            limits.within(len(wanted), MOST_FIELDS, "arrays", "the request", "Send fewer segments.")
            size = sum(member.file_size for member in wanted.values())
            limits.within(size, limits.PREDICT_BYTES, "unpacked bytes", "the request", SEND_LESS)
            admit(size)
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
