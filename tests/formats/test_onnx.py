import json
from dataclasses import replace
from typing import get_args

import numpy as np
import onnx
import onnxruntime
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

import calibrant
from calibrant.core.adjuster.adjuster import Adjuster, Rule
from calibrant.core.adjuster.base import STORED, Penalty
from calibrant.core.adjuster.inputs import InputTransform
from calibrant.core.adjuster.one_vs_one import OneVsOne
from calibrant.core.adjuster.steps import Affine
from calibrant.core.outputs import NO_COLUMNS
from calibrant.core.predict import Predictor
from calibrant.core.uncertainty.ood import KnnOodScorer
from calibrant.errors import InputError
from calibrant.formats.export import onnx_parts, parts
from calibrant.formats.export.onnx_model import appended, standalone, triton_files
from tests.support.adjusters import (
    ADJUSTERS,
    HEAD,
    ON_PROBABILITIES,
    PLAIN,
    TAGGER,
    WITH_COLUMNS,
    D,
    K,
    column_arrays,
    rows_for,
)

EXAMPLES = ADJUSTERS | WITH_COLUMNS


def run(model, **inputs):
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def assert_same_answers(found, adjuster, outputs, columns=NO_COLUMNS):
    predictor = Predictor.asking(adjuster, include=["probabilities", "logits", *adjuster.extras])
    for name, expected in predictor(predictor.checked(outputs, columns)).arrays.items():
        name = f"adjusted_{name}" if name in ("logits", "probabilities") else name
        np.testing.assert_allclose(found[name], expected, atol=2e-5, rtol=1e-5, err_msg=name)


def classifier(opset, output="scores"):
    text = f"""<ir_version: 8, opset_import: ["" : {opset}]>
    net (float[N, {D}] x) => (float[N, {K}] {output}) {{ {output} = Gemm<transB = 1>(x, w, b) }}"""
    model = onnx.parser.parse_model(text)
    weights = {"w": HEAD.weight, "b": HEAD.bias}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


def test_every_stored_part_that_predicts_has_an_equivalent_and_an_example():
    roles = ("apply", "expected", "answer", "decide")
    predicting = {cls for cls in STORED.values() if any(hasattr(cls, role) for role in roles)}
    predicting |= set(get_args(Rule)) - {Penalty}
    tables = (onnx_parts.apply, onnx_parts.risks, onnx_parts.answer, onnx_parts.decide)
    assert predicting - {cls for table in tables for cls in table.registry} == set()
    assert predicting - {type(value) for value in parts.contents((EXAMPLES, TAGGER))} == set()


@pytest.mark.parametrize("adjuster", EXAMPLES.values(), ids=EXAMPLES)
def test_onnx_gives_the_same_answers(adjuster):
    outputs, model = rows_for(adjuster, 500), standalone(adjuster)
    given = {**outputs.arrays, **column_arrays(adjuster, 500)}
    assert {each.name for each in model.graph.input} == set(given)
    assert_same_answers(run(model, **given), adjuster, outputs.arrays, outputs.columns)


@pytest.mark.parametrize("kind", ["logits", "probabilities"])
@pytest.mark.parametrize("rule", [None, TAGGER.rule], ids=["half", "thresholds"])
def test_a_multilabel_version(kind, rule):
    adjuster, outputs = replace(TAGGER, rule=rule), rows_for(TAGGER, kind=kind)
    found, scored = run(standalone(adjuster, kind), **outputs.arrays), adjuster.score(outputs)
    np.testing.assert_array_equal(found["labels"], scored.decided)
    np.testing.assert_allclose(found["adjusted_probabilities"], scored.probabilities, rtol=1e-4)


def test_the_default_input_is_what_the_version_was_fitted_on():
    assert [each.name for each in standalone(ON_PROBABILITIES).graph.input] == ["probabilities"]


def test_an_expected_cost_alone_does_not_make_amounts_required():
    graph = standalone(replace(WITH_COLUMNS["amounts"], rule=None)).graph
    assert [each.name for each in graph.input] == ["logits"]


@pytest.mark.parametrize("name", ["everything", "binary", "amounts", "segments"])
def test_a_triton_folder_is_valid_for_batching(name):
    files = triton_files(EXAMPLES[name], 'a "model" é')
    config = text_format.Parse(files["config.pbtxt"].decode(), model_config_pb2.ModelConfig())
    assert (config.name, config.platform) == ('a "model" é', "onnxruntime_onnx")
    assert config.max_batch_size > 0 and config.HasField("dynamic_batching")
    session = onnxruntime.InferenceSession(files["1/model.onnx"])
    types = {
        "float": "TYPE_FP32",
        "int64": "TYPE_INT64",
        "bool": "TYPE_BOOL",
        "string": "TYPE_STRING",
    }
    pairs = zip(
        (*config.input, *config.output), session.get_inputs() + session.get_outputs(), strict=True
    )
    for declared, actual in pairs:  # As Triton's backend compares them.
        dims = declared.reshape.shape if declared.HasField("reshape") else declared.dims
        assert declared.dims and declared.name == actual.name
        assert [-1, *dims] == [size if isinstance(size, int) else -1 for size in actual.shape]
        assert model_config_pb2.DataType.Name(declared.data_type) == types[actual.type[7:-1]]
    assert tuple(files["labels.txt"].decode().splitlines()) == EXAMPLES[name].decisions


@pytest.mark.parametrize("kind", ["probabilities", "features"])
@pytest.mark.parametrize("name", ["everything", "abstention with OOD"])
def test_other_inputs(kind, name):
    adjuster = ADJUSTERS[name]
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


@pytest.mark.parametrize("opset", [9, 16, 21])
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


def test_a_tensor_called_logits_holds_logits():
    found = run(appended(ON_PROBABILITIES, classifier(18, "logits")), x=np.ones((2, D), np.float32))
    assert_same_answers(found, ON_PROBABILITIES, {"logits": found["logits"]})


def default_export(library, features, labels):
    """A fitted classifier, and its ONNX model as the converter writes it with no options."""
    if library == "lightgbm":
        from lightgbm import LGBMClassifier
        from onnxmltools import convert_lightgbm
        from onnxmltools.convert.common.data_types import FloatTensorType

        model = LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1).fit(features, labels)
        return model, convert_lightgbm(model, initial_types=[("X", FloatTensorType([None, D]))])
    from skl2onnx import to_onnx
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegression

    forest = RandomForestClassifier(3, min_samples_leaf=20, random_state=0)
    model = (forest if library == "forest" else LogisticRegression()).fit(features, labels)
    return model, to_onnx(model, features[:1])


@pytest.mark.parametrize("library", ["logistic", "forest", "lightgbm"])
@pytest.mark.parametrize("classes", [(0, 1), ("ok", "fraud"), ("cat", "dog", "bird")], ids=str)
def test_appending_to_the_default_export_of(library, classes):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((200, D), np.float32)
    labels = np.array(classes)[(features + rng.normal(size=(200, D)))[:, : len(classes)].argmax(1)]
    model, exported = default_export(library, features, labels)
    steps = (Affine.of(0.7, np.arange(len(classes)) / 2),)
    adjuster = Adjuster(tuple(map(str, classes)), InputTransform(1e-6, kind="probabilities"), steps)
    whole = appended(adjuster, exported)
    session = onnxruntime.InferenceSession(whole.SerializeToString())
    names = [each.name for each in session.get_outputs()]
    found = dict(zip(names, session.run(None, {"X": features}), strict=True))
    assert list(found[names[0]]) == list(model.predict(features))
    order = [list(model.classes_).index(name) for name in classes]  # They sort their classes.
    assert_same_answers(found, adjuster, {"probabilities": model.predict_proba(features)[:, order]})
    with pytest.raises(InputError, match=f"the version reads {K} probabilities"):
        appended(ON_PROBABILITIES, exported)


def test_a_binary_model_does_not_answer_for_three_columns():
    with pytest.raises(Exception, match="broadcast"):
        run(standalone(ADJUSTERS["binary"]), logits=np.ones((4, 3), np.float32))


@pytest.mark.parametrize(
    ("attempt", "code"),
    [
        (lambda: appended(ON_PROBABILITIES, classifier(18)), "not_probabilities"),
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


@pytest.mark.parametrize(
    ("stored", "sent"), [(("False", "True"), (False, True)), (("0.0", "7.0"), (0, 7))]
)
def test_a_segment_is_found_however_a_csv_spelled_it(stored, sent):
    rng = np.random.default_rng(0)
    logits, which = rng.normal(size=600), rng.integers(0, 2, 600)
    labels = logits + 3 * which > rng.logistic(size=600)
    version = calibrant.fit(logits, labels, segments={"s": np.array(stored)[which]})
    expected = version.predict([-1.0] * 2, segments={"s": stored}).confidences
    assert version.needs == ["segments.s"]
    assert (version.predict([-1.0] * 2, segments={"s": sent}).confidences == expected).all()

    session = onnxruntime.InferenceSession(version.to_onnx().SerializeToString())
    texts = np.array([str(value).lower() for value in sent], object)
    feed = {"logits": np.float32([[0, -1]] * 2), "segment_s": texts}
    np.testing.assert_allclose(session.run(["confidences"], feed)[0], expected, atol=1e-5)
