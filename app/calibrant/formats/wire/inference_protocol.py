"""Requests and replies of the Open Inference Protocol, with its binary tensor extension.

A binary body is a JSON header followed by the tensors' bytes, little-endian and in row order.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import simdjson

from calibrant import limits
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.arrays import Vector
from calibrant.core.outputs import KINDS
from calibrant.core.predict import PredictionArrays, Predictor, warm_up
from calibrant.errors import InputError
from calibrant.formats.arrays.binary import from_bfloat16
from calibrant.formats.arrays.json_arrays import JsonRequest
from calibrant.formats.names import listed, role_of
from calibrant.formats.wire.answers import as_arrays, is_one_decision
from calibrant.formats.wire.native import (
    SEGMENT,
    SEND_LESS,
    Admit,
    Rows,
    dumps,
    is_row_column,
    json_column,
    json_fields,
    json_value,
    text_prior,
)

T = TypeVar("T")
Fields: TypeAlias = dict[str, Any]

RANKED = ("top_k_labels", "top_k_indices", "top_k_confidences")

_NUMBERS = {"FP16": "<f2", "BF16": "<u2", "FP32": "<f4", "FP64": "<f8"} | {
    f"{sign}INT{8 * size}": f"<{kind}{size}"
    for sign, kind in (("", "i"), ("U", "u"))
    for size in (1, 2, 4, 8)
}
_DATATYPES: dict[np.dtype[Any], str] = {np.dtype(code): name for name, code in _NUMBERS.items()}
_DATATYPES |= {np.dtype(object): "BYTES", np.dtype(bool): "BOOL"}
_UNSUPPORTED = ("classification", "shared_memory_region")
_EXAMPLE = (
    '{"inputs": [{"name": "logits", "datatype": "FP32", "shape": [rows, classes], "data": [...]}], '
    '"parameters": {"top_k": 3, "include": "probabilities,logits", "prior": "balanced"}}'
)
_WORDS = {str: "a string", int: "an integer", bool: "true or false", simdjson.Array: "a list"}


class Inference(NamedTuple):
    rows: Rows
    id: str | None
    top_k: int | None = None
    include: tuple[str, ...] = ()
    outputs: Mapping[str, bool] = {}
    """The outputs that were named, and whether each is wanted in binary."""
    binary: bool = False
    """Whether outputs are wanted in binary when none is named."""


def read_request(
    body: bytes, header_length: int | None, adjuster: Adjuster, admit: Admit
) -> Inference:
    """A request, or the reply of an upstream model, which has `outputs` where `inputs` would be."""
    if header_length is not None and header_length > len(body):
        raise _malformed(f"has {len(body)} bytes, fewer than its Inference-Header-Content-Length")
    request = JsonRequest(body[:header_length], most_values=limits.PREDICT_JSON_VALUES)
    raw = memoryview(body)[len(body) if header_length is None else header_length :]
    fields = json_fields(request.fields)
    tensors, wanted = _named(fields, "inputs"), _named(fields, "outputs")
    if is_reply := not tensors and any("shape" in each for each in wanted.values()):
        tensors, wanted = wanted, {}
    roles, rows = _roles(tensors, adjuster, is_reply), Rows({}, {})
    for name, tensor in tensors.items():
        content, parameters = None, _parameters(tensor)
        if parameters and (size := _field(parameters, "binary_data_size", int)) is not None:
            if not 0 <= size <= len(raw):
                raise _malformed(
                    f"gives `{name[:40]}` {size} binary bytes, but {len(raw)} are left"
                )
            content, raw = raw[:size], raw[size:]
        if role := roles.get(name):
            array = _read_tensor(request, tensor, role, content, admit)
            (rows.arrays if role in KINDS else rows.columns)[role] = array
    if len(raw):
        raise _malformed(f"ends with {len(raw)} binary bytes that belong to no input")
    identifier, parameters = _field(fields, "id", str), _parameters(fields)
    if not (parameters or wanted):
        return Inference(rows, identifier)
    if prior := _field(parameters, "prior", str):
        rows = rows._replace(prior=text_prior(prior))
    binary = bool(_field(parameters, "binary_data_output", bool))
    top_k, include = _field(parameters, "top_k", int), [_field(parameters, "include", str) or ""]
    for name in wanted:  # Naming an output is enough to have it worked out.
        if name in RANKED and top_k is None:
            cause = f"The output `{name}` was asked for without a `top_k`."
            raise InputError("bad_top_k", cause, 'Add "parameters": {"top_k": 5}.')
        if not name.isidentifier():
            raise _malformed(f"asks for an output called {name[:40]!r}")
        if name not in _default_outputs(adjuster) + RANKED:
            include.append(name)
    outputs = {name: _wants_binary(output, binary) for name, output in wanted.items()}
    return Inference(rows, identifier, top_k, tuple(include), outputs, binary)


def write_reply(
    request: Inference,
    model: str,
    version: int,
    answers: PredictionArrays,
    shape: tuple[int, ...] | None,
) -> tuple[bytes, int | None]:
    """The body, and the length of its JSON header if binary tensors follow."""
    outputs: list[Fields] = []
    tensors = []
    if is_one_decision(answers, shape) and not (request.outputs or request.binary):
        arrays = answers.arrays
        label = answers.adjuster.decisions[arrays["indices"].item()]
        outputs = [
            {"name": "labels", "datatype": "BYTES", "shape": [1], "data": [label]},
            {"name": "indices", "datatype": "INT64", "shape": [1], "data": arrays["indices"]},
            {
                "name": "confidences",
                "datatype": "FP32",
                "shape": [1],
                "data": arrays["confidences"],
            },
        ]
    else:
        arrays = as_arrays(answers, shape)
        for name, binary in (request.outputs or dict.fromkeys(arrays, request.binary)).items():
            array = arrays[name]
            outputs.append(
                {"name": name, "datatype": _DATATYPES[array.dtype], "shape": array.shape}
            )
            if binary:
                tensors.append(_to_bytes(array))
                outputs[-1]["parameters"] = {"binary_data_size": len(tensors[-1])}
            else:
                outputs[-1]["data"] = _to_json(name, array)
    reply = {"model_name": model, "model_version": str(version), "outputs": outputs}
    header = dumps(reply if request.id is None else {**reply, "id": request.id})
    return b"".join([header, *tensors]), len(header) if tensors else None


def signature(adjuster: Adjuster) -> tuple[list[Fields], list[Fields]]:
    """The inputs that a version requires, and the outputs that a request naming none gets."""
    predictor, head = Predictor.asking(adjuster), adjuster.intake.head
    width = head.width if head and adjuster.input == "features" else len(adjuster.classes)
    inputs = [{"name": adjuster.input, "datatype": "FP32", "shape": [-1, width]}]
    for need in predictor.needs:
        if need != "features":
            name, datatype = (
                need.replace("segments.", SEGMENT, 1),
                "BYTES" if "." in need else "FP32",
            )
            inputs.append({"name": name, "datatype": datatype, "shape": [-1]})
    outputs = [
        {"name": name, "datatype": _DATATYPES[array.dtype], "shape": [-1, *array.shape[1:]]}
        for name, array in as_arrays(warm_up(adjuster)).items()
        if name in _default_outputs(adjuster) or name in predictor.include
    ]
    return inputs, outputs


def _default_outputs(adjuster: Adjuster) -> tuple[str, ...]:
    is_multilabel = adjuster.intake.task == "multilabel"
    return ("labels", "probabilities") if is_multilabel else ("labels", "indices", "confidences")


def _roles(tensors: dict[str, Fields], adjuster: Adjuster, is_reply: bool) -> dict[str, str]:
    """What each tensor holds, by its name. An upstream's other tensors are passed over."""
    roles = {name: name for name in tensors if name in KINDS or is_row_column(name)}
    if len(tensors) == len(roles) == 1:
        return roles
    others = [name for name in tensors if name not in roles]
    if is_reply and "logits" in roles and "probabilities" in roles:
        del roles["logits" if adjuster.input == "probabilities" else "probabilities"]
    if others and "logits" not in roles and "probabilities" not in roles:
        scores = [name for name in others if _may_be_scores(tensors[name])]
        for wanted in (adjuster.input, "logits", "probabilities"):
            scores = [name for name in scores if role_of(name) == wanted] or scores
        scores = [name for name in scores if role_of(name) != "features"] or scores
        if len(scores) == 1:
            role = role_of(scores[0])
            if (kind := role if role in KINDS else adjuster.input) not in roles:
                roles[scores[0]] = kind
    unread = [name for name in others if name not in roles]
    if unread and not (is_reply and set(roles.values()).intersection(KINDS)):
        raise InputError(
            code="unknown_input",
            cause=f"It is not clear what the tensors {listed(unread)} hold.",
            remedy="Send one tensor of scores, with rows and not of predicted labels, under any "
            f"name; or use the names {', '.join(KINDS)}, ids, amounts and {SEGMENT}NAME.",
        )
    return roles


def _may_be_scores(tensor: Fields) -> bool:
    """Text, flags, or one integer a row are predicted labels. A scalar has no rows at all."""
    datatype = _field(tensor, "datatype", str) or ""
    shape = _field(tensor, "shape", simdjson.Array)
    if shape is not None and (not shape or 0 in shape):
        return False
    if "INT" in datatype:
        return math.prod(_shape(tensor, "")[1:]) > 1
    return datatype not in ("BYTES", "BOOL")


def _read_tensor(
    request: JsonRequest, tensor: Fields, role: str, content: memoryview | None, admit: Admit
) -> Vector:
    """From its binary `content`, or else from its `data`."""
    datatype, shape = _field(tensor, "datatype", str) or "", _shape(tensor, role)
    is_text = role not in KINDS and role != "amounts"
    if datatype not in _NUMBERS and not (is_text and datatype in ("BYTES", "BOOL")):
        cause = f"`{role[:40]}` has the datatype {datatype[:20]!r}."
        raise InputError("wrong_type", cause, "Send FP16, BF16, FP32 or FP64.")
    if content is None:
        data = tensor.get("data")
        array = (
            request.array(data, role)
            if role in KINDS
            else json_column(request.value(data), role, admit)
        )
    else:
        if role not in KINDS:
            admit(8 * len(content))  # Each value becomes a Python object.
        array = _strings(content) if datatype == "BYTES" else _from_bytes(content, datatype, role)
    if array.shape not in ((math.prod(shape),), tuple(shape)):
        found = " by ".join(map(str, array.shape))
        cause = f"`{role[:40]}` has the shape {shape}, but its data holds {found} values."
        raise InputError("wrong_shape", cause, "Make the two agree.")
    return array.reshape(shape)


def _named(fields: Fields, key: str) -> dict[str, Fields]:
    found: dict[str, Fields] = {}
    for entry in _field(fields, key, simdjson.Array) or ():
        tensor = json_fields(entry) if isinstance(entry, simdjson.Object) else {}
        name = _field(tensor, "name", str)
        if name is None or name in found:
            raise _malformed(f"has an entry of `{key}` without a name of its own")
        found[name] = tensor
        limits.within(len(found), 32, key, "the request", "Name each tensor once.")
    return found


def _wants_binary(output: Fields, default: bool) -> bool:
    wanted = _field(_parameters(output), "binary_data", bool)
    return default if wanted is None else wanted


def _parameters(owner: Fields) -> Fields:
    if "parameters" not in owner or not (given := _field(owner, "parameters", simdjson.Object)):
        return {}
    parameters = json_fields(given)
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


def _shape(tensor: Fields, name: str) -> list[int]:
    given = _field(tensor, "shape", simdjson.Array)
    shape: list[Any] = list(given) if given is not None and len(given) <= 8 else []
    if set(map(type, shape)) != {int} or min(shape) < 1:
        raise _malformed(f"gives `{name}` no `shape` of the form [rows, columns]")
    return shape


def _from_bytes(content: memoryview, kind: str, name: str) -> Vector:
    dtype = np.dtype(_NUMBERS.get(kind, "?"))
    if len(content) % dtype.itemsize:
        raise _malformed(f"gives `{name}` {len(content)} bytes, no whole number of {kind} values")
    array = np.frombuffer(content, dtype)
    # A header of any length leaves it unaligned, which slows numpy less than a large copy would.
    if not array.flags.aligned and len(content) <= 8 * limits.MIB:
        array = np.frombuffer(content, np.uint8).copy().view(dtype)
    return from_bfloat16(array) if kind == "BF16" else array


def _strings(content: memoryview) -> Vector:
    """BYTES: each string follows its length, which takes four bytes."""
    strings: list[str] = []
    while len(content):
        end = 4 + int.from_bytes(content[:4], "little")
        if end > len(content):
            raise _malformed("has a string that runs past its tensor's end")
        strings.append(str(content[4:end], errors="surrogateescape"))
        content = content[end:]
        limits.within(len(strings), limits.PREDICT_ROWS, "strings", "a tensor", SEND_LESS)
    return np.fromiter(strings, object, len(strings))


def _to_bytes(array: Vector) -> bytes:
    if array.dtype != object:
        return array.tobytes()
    content = bytearray()
    for text in map(str.encode, array.flat):
        content += len(text).to_bytes(4, "little") + text
    return bytes(content)


def _to_json(name: str, array: Vector) -> Any:
    if array.dtype == object:
        return json_value(array.ravel(), np.ndarray.tolist)
    if name == "logits":  # JSON has no -inf, and a tensor has no null.
        array = np.maximum(array, np.finfo(array.dtype).min)
    return json_value(array.ravel(), np.ascontiguousarray)


def _malformed(fault: str) -> InputError:
    return InputError(
        code="bad_inference_request",
        cause=f"The inference request {fault}.",
        remedy=f"Send {_EXAMPLE}. Only `inputs` is needed.",
    )
