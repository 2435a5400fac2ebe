"""A whole version in ONNX: on its own, appended to the classifier's graph, or for Triton."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, helper, version_converter

from calibrant import __version__
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.data.checks import check_shapes
from calibrant.core.outputs import KINDS, Kind
from calibrant.errors import InputError
from calibrant.formats.export.onnx_graph import BOOL, FLOAT, INT, ML_DOMAIN, TEXT, Graph, Value
from calibrant.formats.export.onnx_parts import Output, answer, score
from calibrant.formats.names import role_of

OPSET = 18
OLDEST_OPSET = 16
"""The first in which ScatterElements adds."""
TRITON_BATCH = 4096
"""Triton's `max_batch_size`, which also caps the rows of one request."""

_STANDARD = ("", "ai.onnx")
_KIND_BY_OPERATOR: dict[str, Kind] = {
    **dict.fromkeys(("Softmax", "Sigmoid", "ZipMap"), "probabilities"),
    **dict.fromkeys(("LogSoftmax", "Gemm", "MatMul", "Add"), "logits"),
}
_TRITON_TYPES = {FLOAT: "TYPE_FP32", INT: "TYPE_INT64", BOOL: "TYPE_BOOL", TEXT: "TYPE_STRING"}


def standalone(adjuster: Adjuster, kind: Kind | None = None) -> ModelProto:
    """A model whose first input is called `kind`: by default, what the version was fitted on."""
    kind = _checked(kind or adjuster.input)
    given, width = Value(Graph(OPSET), kind), _width(adjuster, kind)
    shape = ("rows", "one_or_two" if _takes_one_score(adjuster, kind) else width)
    graph = helper.make_graph([], "calibrant", [given.typed(FLOAT, shape)], [])
    model = helper.make_model_gen_version(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="calibrant",
        producer_version=__version__,
    )
    return _extend(model, adjuster, given, kind)


def triton_files(adjuster: Adjuster, name: str, kind: Kind | None = None) -> dict[str, bytes]:
    """The files of a Triton model folder called `name`, by their paths inside it."""
    model = standalone(adjuster, kind)
    lines = [f"name: {json.dumps(name, ensure_ascii=False)}", 'platform: "onnxruntime_onnx"']
    lines += [f"max_batch_size: {TRITON_BATCH}", "dynamic_batching { }"]
    for role, tensors in {"input": model.graph.input, "output": model.graph.output}.items():
        for tensor in tensors:
            stated = tensor.type.tensor_type
            dims = [each.dim_value or -1 for each in stated.shape.dim[1:]]
            # Triton adds the batch axis itself, and wants at least one more.
            shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
            quoted, datatype = json.dumps(tensor.name, ensure_ascii=False), stated.elem_type
            lines.append(
                f"{role} {{ name: {quoted} data_type: {_TRITON_TYPES[datatype]} {shape} }}"
            )
    return {
        "config.pbtxt": "\n".join([*lines, ""]).encode(),
        "1/model.onnx": model.SerializeToString(),
        "labels.txt": "\n".join([*adjuster.decisions, ""]).encode(),
    }


def appended(
    adjuster: Adjuster, classifier: ModelProto, output: str | None = None, kind: Kind | None = None
) -> ModelProto:
    """A copy of `classifier` that also answers as the version does, from its tensor `output`."""
    if any(name.startswith("calibrant/") for name in _tensor_names(classifier)):
        cause = "The model already has a version appended."
        raise InputError("already_appended", cause, "Append to the classifier's own file.")
    output = _scores_tensor(classifier, output)
    maker = next((node for node in classifier.graph.node if output in node.output), None)
    operator = maker.op_type if maker else ""
    kind = _checked(kind or _kind_of(output, operator, adjuster.input))
    if maker and operator == "ZipMap":  # A list of dictionaries, which no operator can read.
        output = maker.input[0]
    labels = () if kind == "features" else _class_labels(classifier)
    _check_width(adjuster, classifier, output, kind, len(labels))
    model, opset = _in_recent_opset(classifier)
    is_named = sorted(labels) == sorted(adjuster.classes)
    order = [labels.index(name) for name in adjuster.classes] if is_named else None
    return _extend(model, adjuster, Value(Graph(opset, _tensor_names(model)), output), kind, order)


def _scores_tensor(classifier: ModelProto, output: str | None) -> str:
    """`output`, or else the one output that is not a predicted label."""
    outputs = classifier.graph.output
    scores = [each.name for each in outputs if each.type.tensor_type.elem_type not in (INT, TEXT)]
    if output is None and len(scores) == 1:
        return str(scores[0])
    if output is None or output not in _tensor_names(classifier):
        names = ", ".join(each.name for each in outputs)
        cause = f"The model's outputs are {names}, and `output` is {output!r}."
        raise InputError("unknown_output", cause, "Name the tensor to adjust.")
    return output


def _kind_of(output: str, operator: str, fitted_on: Kind) -> Kind:
    """The kind that the version was fitted on, unless the graph suggests the other."""
    role = "probabilities" if "probabilit" in output.lower() else role_of(output)
    signs = {role, _KIND_BY_OPERATOR.get(operator)}
    if fitted_on == "probabilities" and role == "logits" and "probabilities" not in signs:
        return "logits"
    other = {"logits": "probabilities", "probabilities": "logits"}.get(fitted_on)
    if other and other in signs and (fitted_on == "logits" or fitted_on not in signs):
        cause = f"The tensor {output!r} seems to hold {other}, not {fitted_on}."
        raise InputError(f"not_{fitted_on}", cause, 'Say which: input="probabilities" or "logits".')
    return fitted_on


def _class_labels(classifier: ModelProto) -> list[str]:
    """The class of each column, which the exports of scikit-learn and LightGBM state."""
    for node in reversed(classifier.graph.node):
        for attribute in node.attribute:
            if attribute.name.startswith("classlabels_"):
                return [*map(bytes.decode, attribute.strings), *map(str, attribute.ints)]
    return []


def _check_width(
    adjuster: Adjuster, classifier: ModelProto, output: str, kind: Kind, labels: int
) -> None:
    """Where the graph states it. A wrong one could be broadcast, and give answers."""
    graph, width = classifier.graph, _width(adjuster, kind)
    stated = {each.name: each.type.tensor_type for each in (*graph.value_info, *graph.output)}
    row = [labels or width]
    if output in stated and (dimensions := stated[output].shape.dim):
        row = [each.dim_value or labels or width for each in dimensions[1:]]
    try:
        check_shapes({kind: (1, *row)}, len(adjuster.classes), width)
    except InputError:
        cause = f"Each row of the tensor {output!r} has the shape {row}, but the version reads "
        raise InputError(
            "wrong_width", f"{cause}{width} {kind}.", "Name the tensor to adjust."
        ) from None


def _in_recent_opset(classifier: ModelProto) -> tuple[ModelProto, int]:
    """A copy of the model, converted if its opset is too old, and the copy's opset."""
    model = ModelProto()
    model.CopyFrom(classifier)
    opset = max(
        (each.version for each in model.opset_import if each.domain in _STANDARD), default=0
    )
    if opset >= OLDEST_OPSET:
        return model, opset
    # The converters of scikit-learn list a domain twice, or not at all if nothing uses it.
    others = [each for each in classifier.opset_import if each.domain not in _STANDARD]
    del model.opset_import[:]
    model.opset_import.extend([helper.make_opsetid("", opset or OPSET), *others])
    try:
        model = version_converter.convert_version(model, OPSET)
    except (RuntimeError, version_converter.ConvertError) as error:
        cause = f"The model's opset {opset} cannot be converted to {OPSET} ({error!s:.200})."
        remedy = f"Export the classifier in opset {OLDEST_OPSET} or later."
        raise InputError("old_opset", cause, remedy) from error
    model.ir_version = max(model.ir_version, helper.find_min_ir_version_for(model.opset_import[:1]))
    return model, OPSET


def _extend(
    model: ModelProto,
    adjuster: Adjuster,
    given: Value,
    kind: Kind,
    order: Sequence[int] | None = None,
) -> ModelProto:
    """Add the version to `model`. `order` gives the column of each of its classes in `given`."""
    graph, given = given.graph, given.cast(FLOAT)
    if _takes_one_score(adjuster, kind):
        given = _two_columns(given, kind)
    for name, output in _outputs(adjuster, given.columns(order) if order else given, kind).items():
        named = graph.named(name)
        graph.nodes.append(helper.make_node("Identity", [output.value.name], [named.name]))
        model.graph.output.append(named.typed(output.kind, ("rows", *output.columns)))
    model.graph.input.extend(graph.inputs.values())
    model.graph.node.extend(graph.nodes)
    model.graph.initializer.extend(graph.constants)
    if ML_DOMAIN in {node.domain for node in graph.nodes} - {o.domain for o in model.opset_import}:
        model.opset_import.append(helper.make_opsetid(ML_DOMAIN, 1))
    names: dict[str, Any] = {name: getattr(e, "names", ()) for name, e in adjuster.extras.items()}
    for name, listed in {"labels": adjuster.decisions, **names}.items():
        if listed:
            model.metadata_props.add(key=f"calibrant.{name}", value=json.dumps(listed))
    return model


def _outputs(adjuster: Adjuster, given: Value, kind: Kind) -> dict[str, Output]:
    rows, extras = score(adjuster, given, kind), dict(adjuster.extras)
    if adjuster.needs_for(["expected_cost"]) != adjuster.needs:
        del extras["expected_cost"]  # Nobody asked for it, so it must not add a required input.
    answers = {name: answer(extra, rows) for name, extra in extras.items()}
    if adjuster.intake.task == "multilabel":
        decided = {"labels": Output(rows.decided, BOOL, (rows.classes,))}
    else:
        confidences = Output(rows.confidence.flat(), FLOAT)
        decided = {"indices": Output(rows.decided.flat(), INT), "confidences": confidences}
    return (
        decided
        | {
            "adjusted_probabilities": Output(rows.probabilities, FLOAT, (rows.classes,)),
            "adjusted_logits": Output(rows.logits, FLOAT, (rows.classes,)),
        }
        | {name: output for name, output in answers.items() if output}
    )


def _two_columns(given: Value, kind: Kind) -> Value:
    """The other class goes in front of a lone score, and is dropped if there were two already."""
    given = given.op("Reshape", [0, -1])
    other = given.per_row(np.zeros(1)) if kind == "logits" else given.op("Neg") + 1.0
    first = other.op("Concat", given, axis=1).columns([-2])
    return given.graph.op("Where", [True, False], first, given)  # Fails on three or more.


def _takes_one_score(adjuster: Adjuster, kind: Kind) -> bool:
    return (
        kind != "features" and len(adjuster.classes) == 2 and adjuster.intake.task != "multilabel"
    )


def _width(adjuster: Adjuster, kind: Kind) -> int:
    head = adjuster.intake.head
    return head.width if head and kind == "features" else len(adjuster.classes)


def _checked(kind: Kind) -> Kind:
    if kind not in KINDS:
        raise InputError("invalid_request", f"`input` is {kind!r}.", f"Use {', '.join(KINDS)}.")
    return kind


def _tensor_names(model: ModelProto) -> set[str]:
    graph = model.graph
    given = {each.name for each in (*graph.input, *graph.initializer)}
    return given | {name for node in graph.node for name in node.output}
