import json

import numpy as np
import onnx
import onnxruntime
import pytest

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.base import STORED
from calibrant.core.adjuster.one_vs_one import OneVsOne
from calibrant.core.adjuster.steps import Affine
from calibrant.core.predict import Predictor
from calibrant.core.uncertainty.ood import KnnOodScorer
from calibrant.errors import InputError
from calibrant.formats.export import parts
from calibrant.formats.export.onnx_model import appended, standalone
from tests.support.adjusters import ADJUSTERS, HEAD, PLAIN, D, K, rows_for


def run(model, **inputs):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_same_answers(found, adjuster, outputs):
    predictor = Predictor.asking(adjuster, include=["probabilities", "logits", *adjuster.extras])
    for name, expected in predictor(predictor.checked(outputs)).arrays.items():
        name = f"adjusted_{name}" if name in ("logits", "probabilities") else name
        np.testing.assert_allclose(found[name], expected, atol=2e-5, rtol=1e-5, err_msg=name)


def classifier(opset, output="scores"):
    text = f"""<ir_version: 8, opset_import: ["" : {opset}]>
    net (float[N, {D}] x) => (float[N, {K}] {output}) {{ {output} = Gemm<transB = 1>(x, w, b) }}"""
    model = onnx.parser.parse_model(text)
    weights = {"w": HEAD.weight, "b": HEAD.bias}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


def test_the_examples_hold_every_part_that_predicts():
    parts.parse(parts.dump(PLAIN))  # Registers them all.
    roles = ("apply", "expected", "answer")
    predicting = {cls for cls in STORED.values() if any(hasattr(cls, role) for role in roles)}
    assert predicting <= {type(value) for value in parts.contents(ADJUSTERS)}


@pytest.mark.parametrize("adjuster", ADJUSTERS.values(), ids=ADJUSTERS)
def test_onnx_gives_the_same_answers(adjuster):
    arrays = rows_for(adjuster, 500).arrays
    assert_same_answers(run(standalone(adjuster), **arrays), adjuster, arrays)


@pytest.mark.parametrize("kind", ["probabilities", "features"])
def test_other_inputs(kind):
    adjuster = ADJUSTERS["everything"]
    arrays = rows_for(adjuster, kind=kind).arrays
    assert_same_answers(run(standalone(adjuster, kind), **arrays), adjuster, arrays)


@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_one_score_a_row_of_a_binary_model(kind):
    arrays = {kind: np.linspace(0, 1, 9, dtype=np.float32)[:, None]}
    adjuster = ADJUSTERS["binary"]
    assert_same_answers(run(standalone(adjuster, kind), **arrays), adjuster, arrays)


def test_1vs1_with_many_classes_and_close_contests():
    rng = np.random.default_rng(1)
    steps = (OneVsOne(rng.standard_normal(120, np.float32) * 3, center=False), Affine.of(0.5))
    adjuster = Adjuster(tuple(map(str, range(120))), steps=steps)
    logits = (
        rng.standard_normal((300, 120), np.float32)
        + np.float32(np.arange(300) % 3 - 1)[:, None] * 3
    )
    logits[0] = 0
    assert_same_answers(run(standalone(adjuster), logits=logits), adjuster, {"logits": logits})


def test_ood_scores_of_rows_wide_enough_to_be_sketched():
    reference, logits = np.random.default_rng(2).standard_normal((2, 30, 300), np.float32)
    extras = {"ood_scores": KnnOodScorer.of(reference, None)}
    adjuster = Adjuster(tuple(map(str, range(300))), extras=extras)
    assert_same_answers(run(standalone(adjuster), logits=logits), adjuster, {"logits": logits})


@pytest.mark.parametrize("opset", [16, 17, 21])
@pytest.mark.parametrize("name", ["everything", "1vs1"])
def test_appending_to_a_classifier(opset, name):
    adjuster, features = ADJUSTERS[name], rows_for(PLAIN, kind="features").features
    model = appended(adjuster, classifier(opset))
    found = run(model, x=features)
    assert_same_answers(found, adjuster, {"logits": found["scores"]})
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert tuple(metadata["calibrant.labels"]) == adjuster.decisions


def test_the_classifier_keeps_its_names():
    model = appended(PLAIN, classifier(18, "confidences"))
    found = run(model, x=np.ones((2, D), np.float32))
    assert (found["confidences"].shape, found["calibrant_confidences"].shape) == ((2, K), (2,))


def with_softmax():
    model = classifier(18)
    model.graph.node.append(onnx.helper.make_node("Softmax", ["scores"], ["last"]))
    return model


def test_appending_to_probabilities():
    model = appended(PLAIN, with_softmax(), "last", "probabilities")
    found = run(model, x=np.ones((2, D), np.float32) / 10)
    odds = np.exp(found["scores"])
    assert_same_answers(found, PLAIN, {"probabilities": odds / odds.sum(axis=1, keepdims=True)})


def test_a_binary_model_does_not_answer_for_three_columns():
    with pytest.raises(Exception, match="broadcast"):
        run(standalone(ADJUSTERS["binary"]), logits=np.ones((4, 3), np.float32))


@pytest.mark.parametrize(
    ("attempt", "code"),
    [
        (lambda: appended(PLAIN, classifier(13)), "old_opset"),
        (lambda: appended(PLAIN, classifier(18), "logits"), "unknown_output"),
        (lambda: appended(PLAIN, appended(PLAIN, classifier(18)), "scores"), "already_appended"),
        (lambda: appended(ADJUSTERS["binary"], classifier(18)), "wrong_width"),
        (lambda: appended(PLAIN, classifier(18, "probabilities")), "not_logits"),
        (lambda: appended(PLAIN, with_softmax(), "last"), "not_logits"),
        (lambda: standalone(PLAIN, "probs"), "invalid_request"),
        (lambda: standalone(ADJUSTERS["raw"], "features"), "missing_head"),
        (lambda: standalone(ADJUSTERS["retrained"], "logits"), "missing_features"),
    ],
)
def test_refusals(attempt, code):
    with pytest.raises(InputError) as refusal:
        attempt()
    assert refusal.value.code == code
