"""A whole version in ONNX: on its own, or appended to the classifier's graph."""

import json

import numpy as np
from onnx import ModelProto, helper

from calibrant import __version__
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.data.checks import check_shapes
from calibrant.core.outputs import KINDS, MASKED_BELOW, Kind
from calibrant.errors import InputError
from calibrant.formats.export.onnx_graph import FLOAT, INT, Graph, Value
from calibrant.formats.export.onnx_parts import Decided, Output, answer, apply, risks
from calibrant.formats.names import role_of

OPSET = 18
OLDEST_OPSET = 16
"""The first in which ScatterElements adds."""


def standalone(adjuster: Adjuster, kind: Kind | None = None) -> ModelProto:
    """A model whose one input is called `kind`: by default, whichever the version needs."""
    kind = _usable(adjuster.intake, kind)
    given = Value(Graph(OPSET), kind)
    head, classes = adjuster.intake.head, len(adjuster.classes)
    width: int | str = "one_or_two" if classes == 2 else classes
    shape = ("rows", head.width if head and kind == "features" else width)
    graph = helper.make_graph([], "calibrant", [given.typed(FLOAT, shape)], [])
    model = helper.make_model_gen_version(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="calibrant",
        producer_version=__version__,
    )
    return _extend(model, adjuster, given, kind)


def appended(
    adjuster: Adjuster, classifier: ModelProto, output: str | None = None, kind: Kind | None = None
) -> ModelProto:
    """A copy of `classifier` that also answers as the version does, from its tensor `output`."""
    opset = max(
        (o.version for o in classifier.opset_import if o.domain in ("", "ai.onnx")), default=0
    )
    if opset < OLDEST_OPSET:
        cause = f"The model uses opset {opset}, and {OLDEST_OPSET} or later is needed."
        remedy = f"Convert it first: onnx.version_converter.convert_version(model, {OPSET})."
        raise InputError("old_opset", cause, remedy)
    outputs = [each.name for each in classifier.graph.output]
    if output is None and len(outputs) == 1:
        output = outputs[0]
    if output not in _tensor_names(classifier):
        cause = f"The model's outputs are {', '.join(outputs)}, and `output` is {output!r}."
        raise InputError("unknown_output", cause, "Name the tensor to adjust.")
    if any(name.startswith("calibrant/") for name in _tensor_names(classifier)):
        cause = "The model already has a version appended."
        raise InputError("already_appended", cause, "Append to the classifier's own file.")
    makers = {name: node.op_type for node in classifier.graph.node for name in node.output}
    is_squashed = makers.get(str(output)) in ("Softmax", "Sigmoid")
    if kind is None and (is_squashed or role_of(str(output)) == "probabilities"):
        cause = f"The tensor {output!r} seems to hold probabilities, not logits."
        raise InputError("not_logits", cause, 'Say which: input="probabilities" or "logits".')
    kind = _usable(adjuster.intake, kind)
    _check_width(adjuster, classifier, str(output), kind)
    model = ModelProto()
    model.CopyFrom(classifier)
    given = Value(Graph(opset), str(output))
    return _extend(model, adjuster, given, kind)


def _check_width(adjuster: Adjuster, classifier: ModelProto, output: str, kind: Kind) -> None:
    """Where the graph states it. A wrong one could be broadcast, and give answers."""
    graph = classifier.graph
    stated = {each.name: each.type.tensor_type for each in (*graph.value_info, *graph.output)}
    if output in stated and (dimensions := stated[output].shape.dim):
        head, classes = adjuster.intake.head, len(adjuster.classes)
        width = head.width if head and kind == "features" else classes
        row = [each.dim_value or width for each in dimensions[1:]]
        try:
            check_shapes({kind: (1, *row)}, classes, width)
        except InputError:
            cause = f"Each row of the tensor {output!r} has the shape {row}, but the version reads "
            remedy = "Name the tensor to adjust."
            raise InputError("wrong_width", f"{cause}{width} {kind}.", remedy) from None


def _extend(model: ModelProto, adjuster: Adjuster, given: Value, kind: Kind) -> ModelProto:
    taken, graph = _tensor_names(model), given.graph
    for name, output in _outputs(adjuster, given.cast(FLOAT), kind).items():
        named = Value(graph, f"calibrant_{name}" if name in taken else name)
        graph.nodes.append(helper.make_node("Identity", [output.value.name], [named.name]))
        model.graph.output.append(named.typed(output.kind, ("rows", *output.columns)))
    model.graph.node.extend(graph.nodes)
    model.graph.initializer.extend(graph.constants)
    names = {name: getattr(extra, "names", ()) for name, extra in adjuster.extras.items()}
    for name, listed in {"labels": adjuster.decisions, **names}.items():
        if listed:
            model.metadata_props.add(key=f"calibrant.{name}", value=json.dumps(listed))
    return model


def _outputs(adjuster: Adjuster, given: Value, kind: Kind) -> dict[str, Output]:
    rows = _decide(adjuster, given, kind)
    extras = {name: answer(extra, rows) for name, extra in adjuster.extras.items()}
    return {
        "indices": Output(rows.decided.flat(), INT),
        "confidences": Output(rows.confidence.flat(), FLOAT),
        "adjusted_probabilities": Output(rows.probabilities, FLOAT, (rows.classes,)),
        "adjusted_logits": Output(rows.logits, FLOAT, (rows.classes,)),
    } | {name: output for name, output in extras.items() if output}


def _decide(adjuster: Adjuster, given: Value, kind: Kind) -> Decided:
    classes = len(adjuster.classes)
    raw = _logits(adjuster.intake, given, kind, classes)
    mask = raw <= MASKED_BELOW
    raw = mask.where(
        mask.where(0.0, raw).reduce("Sum") / mask.op("Not").cast(FLOAT).reduce("Sum"), raw
    )
    logits = raw
    for step in adjuster.steps:
        logits = apply(step, logits)
    logits = mask.where(-np.inf, logits)
    probabilities = mask.where(0.0, logits.op("Softmax", axis=1))
    if adjuster.rule is None:
        decided = logits.argmax()
    else:
        barred = mask.where(np.inf, 0.0).op("Pad", [0, 0, 0, len(adjuster.rule.actions)])
        decided = (risks(adjuster.rule, probabilities) + barred).op("ArgMin", axis=1)
    is_class = decided < classes
    confidence = is_class.where(probabilities.pick(is_class.where(decided, 0)), 0.0)
    features = given if kind == "features" else None
    width = adjuster.intake.head.width if adjuster.intake.head else None
    return Decided(classes, raw, mask, features, width, logits, probabilities, decided, confidence)


def _logits(intake: InputTransform, given: Value, kind: Kind, classes: int) -> Value:
    if kind == "features":
        return apply(intake.head, given)
    if classes == 2:  # The other class goes in front, and is dropped if there were two already.
        given = given.op("Reshape", [0, -1])
        other = given.per_row(np.zeros(1)) if kind == "logits" else given.op("Neg") + 1.0
        first = other.op("Concat", given, axis=1).columns([-2])
        given = given.graph.op("Where", [True, False], first, given)  # Fails on three or more.
    return given if kind == "logits" else given.op("Max", float(intake.floor)).op("Log")


def _usable(intake: InputTransform, kind: Kind | None) -> Kind:
    kind = kind or ("features" if intake.retrained else "logits")
    if kind not in KINDS:
        raise InputError("invalid_request", f"`input` is {kind!r}.", f"Use {', '.join(KINDS)}.")
    if kind == "features" and intake.head is None:
        cause = "This version has no head to turn features into logits."
        raise InputError("missing_head", cause, "Export it for logits or probabilities.")
    if kind != "features" and intake.retrained:
        cause = "This version has a retrained head, so it predicts from features."
        raise InputError("missing_features", cause, "Export it for features.")
    return kind


def _tensor_names(model: ModelProto) -> set[str]:
    graph = model.graph
    given = {each.name for each in (*graph.input, *graph.initializer)}
    return given | {name for node in graph.node for name in node.output}
