"""Requests and replies of the Open Inference Protocol, with its binary tensor extension.

A binary body is a JSON header followed by the tensors' bytes, little-endian and in row order.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np
import simdjson

from calibrant import limits
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.arrays import Vector
from calibrant.core.outputs import KINDS
from calibrant.core.predict import PredictionArrays, Predictor, warm_up
from calibrant.errors import InputError
from calibrant.formats.arrays.json_arrays import JsonRequest
from calibrant.formats.arrays.tensors import from_bfloat16
from calibrant.formats.wire.answers import as_arrays
from calibrant.formats.wire.reply import dumps, sliced
from calibrant.formats.wire.request import SEND_LESS, Rows, array_ids, json_ids, text_prior

T = TypeVar("T")
Fields: TypeAlias = dict[str, Any]

CHOSEN = ("labels", "indices", "confidences")
RANKED = tuple(f"top_k_{name}" for name in CHOSEN)

_NUMBERS = {"FP16": "<f2", "BF16": "<u2", "FP32": "<f4", "FP64": "<f8"} | {
    f"{sign}INT{8 * size}": f"<{kind}{size}"
    for sign, kind in (("", "i"), ("U", "u"))
    for size in (1, 2, 4, 8)
}
_INPUTS = (*KINDS, "ids")
_UNSUPPORTED = ("classification", "shared_memory_region")
_KEYS = frozenset(
    {"id", "inputs", "outputs", "name", "datatype", "shape", "data", "parameters", *_UNSUPPORTED}
    | {"binary_data", "binary_data_output", "binary_data_size", "include", "prior", "top_k"}
)
_EXAMPLE = (
    '{"inputs": [{"name": "logits", "datatype": "FP32", "shape": [rows, classes], "data": [...]}], '
    '"parameters": {"top_k": 3, "include": "probabilities,logits", "prior": "balanced"}}'
)
_WORDS = {str: "a string", int: "an integer", bool: "true or false", simdjson.Array: "a list"}


@dataclass(frozen=True, slots=True)
class Inference:
    rows: Rows
    id: str | None
    top_k: int | None
    include: str
    outputs: dict[str, bool]
    """The outputs that were named, and whether each is wanted in binary."""
    binary: bool
    """Whether outputs are wanted in binary when none is named."""

    def predictor(self, adjuster: Adjuster) -> Predictor:
        """Naming an output is enough to have it worked out."""
        ranked = [name for name in self.outputs if name in RANKED]
        if ranked and self.top_k is None:
            cause = f"The output `{ranked[0]}` was asked for without a `top_k`."
            raise InputError("bad_top_k", cause, 'Add "parameters": {"top_k": 5}.')
        more = [name for name in self.outputs if name not in CHOSEN + RANKED]
        predictor = Predictor.asking(adjuster, self.top_k, (self.include, *more), self.rows.prior)
        if unknown := set(more) - set(predictor.include):
            raise _malformed(f"asks for an output called {unknown.pop()[:40]!r}")
        return predictor


def read_request(body: bytes, header_length: int | None) -> Inference:
    if header_length is not None and header_length > len(body):
        raise _malformed(f"has {len(body)} bytes, fewer than its Inference-Header-Content-Length")
    request = JsonRequest(body[:header_length])
    raw = memoryview(body)[len(body) if header_length is None else header_length :]
    fields = _fields(request.fields)
    parameters = _parameters(fields)
    binary = bool(_field(parameters, "binary_data_output", bool))
    prior = _field(parameters, "prior", str)
    arrays, ids = _read_inputs(request, fields, raw)
    return Inference(
        Rows(arrays, ids, text_prior(prior) if prior else None),
        _field(fields, "id", str),
        _field(parameters, "top_k", int),
        _field(parameters, "include", str) or "",
        {name: _wants_binary(output, binary) for name, output in _named(fields, "outputs")},
        binary,
    )


def write_reply(
    request: Inference, model: str, version: int, answers: PredictionArrays
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON header if binary tensors follow."""
    arrays = as_arrays(answers)
    outputs, tensors = [], []
    for name, binary in (request.outputs or dict.fromkeys(arrays, request.binary)).items():
        array = arrays[name]
        output: dict[str, Any] = {
            "name": name,
            "datatype": _datatype_of(array),
            "shape": array.shape,
        }
        if binary:
            tensors.append(_to_bytes(array))
            output["parameters"] = {"binary_data_size": len(tensors[-1])}
        else:
            output["data"] = _to_json(name, array)
        outputs.append(output)
    reply = {"model_name": model, "model_version": str(version), "outputs": outputs}
    header = dumps(reply if request.id is None else {**reply, "id": request.id})
    return b"".join([header, *tensors]), len(header) if tensors else None


def signature(adjuster: Adjuster) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The input and output tensors of a version, as its metadata lists them."""
    widths = dict.fromkeys(() if adjuster.intake.retrained else KINDS[:2], len(adjuster.classes))
    if head := adjuster.intake.head:
        widths["features"] = head.width
    inputs = [{"name": name, "datatype": "FP32", "shape": [-1, n]} for name, n in widths.items()]
    outputs = [
        {"name": name, "datatype": _datatype_of(array), "shape": [-1, *array.shape[1:]]}
        for name, array in as_arrays(warm_up(adjuster)).items()
        if name not in RANKED
    ]
    return inputs, outputs


def _datatype_of(array: Vector) -> str:
    kind, bits = array.dtype.kind, 8 * array.dtype.itemsize
    return {"O": "BYTES", "b": "BOOL", "f": f"FP{bits}", "i": f"INT{bits}"}[kind]


def _read_inputs(
    request: JsonRequest, fields: Fields, raw: memoryview
) -> tuple[dict[str, Vector], list[Any] | None]:
    arrays, ids = {}, None
    for name, tensor in _named(fields, "inputs"):
        if name not in _INPUTS:
            cause = f"There is no input tensor called {name[:40]!r}."
            raise InputError("unknown_input", cause, f"The inputs are {', '.join(_INPUTS)}.")
        kind, shape = _datatype(tensor, name), _shape(tensor, name)
        size = _field(_parameters(tensor), "binary_data_size", int)
        if size is None:
            if name == "ids":
                ids = json_ids(tensor.get("data"))
            else:
                arrays[name] = _shaped(request.array(tensor.get("data"), name), shape, name)
            continue
        if not 0 <= size <= len(raw):
            raise _malformed(f"gives `{name}` {size} binary bytes, but {len(raw)} are left")
        content, raw = raw[:size], raw[size:]
        if name != "ids":
            arrays[name] = _shaped(_from_bytes(content, kind, name), shape, name)
        else:
            ids = (
                _strings(content)
                if kind == "BYTES"
                else array_ids(_from_bytes(content, kind, name))
            )
    if len(raw):
        raise _malformed(f"ends with {len(raw)} binary bytes that belong to no input")
    return arrays, ids


def _fields(owner: Any) -> Fields:
    """The protocol's fields in a simdjson object, which is slow to say that it lacks one."""
    return {key: owner[key] for key in _KEYS.intersection(owner)}


def _named(fields: Fields, key: str) -> Iterator[tuple[str, Fields]]:
    seen = set()
    for entry in _field(fields, key, simdjson.Array) or ():
        tensor = _fields(entry) if isinstance(entry, simdjson.Object) else {}
        name = _field(tensor, "name", str)
        if name is None or name in seen:
            raise _malformed(f"has an entry of `{key}` without a name of its own")
        seen.add(name)
        limits.within(len(seen), 32, key, "the request", "Name each tensor once.")
        yield name, tensor


def _wants_binary(output: Fields, default: bool) -> bool:
    wanted = _field(_parameters(output), "binary_data", bool)
    return default if wanted is None else wanted


def _parameters(owner: Fields) -> Fields:
    if (given := _field(owner, "parameters", simdjson.Object)) is None:
        return {}
    parameters = _fields(given)
    for name in _UNSUPPORTED:
        if name in parameters:
            remedy = "Send tensors in the body; for the best few classes, set `top_k`."
            raise InputError("unsupported_extension", f"`{name}` is not supported.", remedy)
    return parameters


def _field(owner: Fields, key: str, kind: type[T]) -> T | None:
    if (value := owner.get(key)) is None:
        return None
    if type(value) is not kind:
        raise _malformed(f"gives `{key}` a value that is not {_WORDS.get(kind, 'an object')}")
    return value


def _datatype(tensor: Fields, name: str) -> str:
    kind = _field(tensor, "datatype", str) or ""
    if kind in _NUMBERS or (name, kind) == ("ids", "BYTES"):
        return kind
    cause = f"`{name}` has the datatype {kind[:20]!r}."
    raise InputError("wrong_type", cause, "Send FP16, BF16, FP32 or FP64.")


def _shape(tensor: Fields, name: str) -> list[int]:
    given = _field(tensor, "shape", simdjson.Array)
    shape: list[Any] = list(given) if given is not None and len(given) <= 8 else []
    if not shape or not all(type(size) is int and 0 < size < 1 << 40 for size in shape):
        raise _malformed(f"gives `{name}` no `shape` of the form [rows, columns]")
    return shape


def _shaped(array: Vector, shape: list[int], name: str) -> Vector:
    if array.shape not in ((math.prod(shape),), tuple(shape)):
        found = " by ".join(map(str, array.shape))
        cause = f"`{name}` has the shape {shape}, but its data holds {found} values."
        raise InputError("wrong_shape", cause, "Make the two agree.")
    return array.reshape(shape)


def _from_bytes(content: memoryview, kind: str, name: str) -> Vector:
    dtype = np.dtype(_NUMBERS[kind])
    if len(content) % dtype.itemsize:
        raise _malformed(f"gives `{name}` {len(content)} bytes, no whole number of {kind} values")
    array = np.frombuffer(content, dtype)
    # A header of any length leaves it unaligned, which slows numpy less than a large copy would.
    if not array.flags.aligned and len(content) <= 8 * limits.MIB:
        array = np.frombuffer(content, np.uint8).copy().view(dtype)
    return from_bfloat16(array) if kind == "BF16" else array


def _strings(content: memoryview) -> list[str]:
    """BYTES: each string follows its length, which takes four bytes."""
    strings: list[str] = []
    while len(content):
        end = 4 + int.from_bytes(content[:4], "little")
        if end > len(content):
            raise _malformed("has a string in `ids` that runs past the tensor's end")
        strings.append(str(content[4:end], errors="surrogateescape"))
        content = content[end:]
        limits.within(len(strings), limits.PREDICT_ROWS, "ids", "the request", SEND_LESS)
    return strings


def _to_bytes(array: Vector) -> bytes:
    if array.dtype != object:
        return array.tobytes()
    texts = map(str.encode, array.flat)
    return b"".join([len(text).to_bytes(4, "little") + text for text in texts])


def _to_json(name: str, array: Vector) -> Any:
    if array.dtype == object:
        return array.ravel().tolist()
    if name == "logits":  # JSON has no -inf, and a tensor has no null.
        array = np.maximum(array, np.finfo(array.dtype).min)
    return sliced(array.ravel())


def _malformed(fault: str) -> InputError:
    return InputError(
        code="bad_inference_request",
        cause=f"The inference request {fault}.",
        remedy=f"Send {_EXAMPLE}. Only `inputs` is needed.",
    )
