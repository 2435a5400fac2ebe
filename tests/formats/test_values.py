"""Odd values, from the file that holds them to the answers of a version that was fitted on them."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.costs import DenseCosts
from calibrant.core.adjuster.hierarchy import build_tree
from calibrant.core.adjuster.inputs import Head
from calibrant.core.data.checks import checked_outputs, flattened, for_each_token
from calibrant.core.data.spec import ModelSpec
from calibrant.core.fit import fit
from calibrant.core.methods.base import lacking
from calibrant.core.predict import Predictor
from calibrant.core.request import FitRequest
from calibrant.core.selection import METHODS
from calibrant.formats.arrays import binary
from calibrant.formats.datasets.dataset import dataset_of
from calibrant.formats.export import parts
from calibrant.formats.names import filled_rows
from calibrant.training.trainers import TRAINERS
from tests.support.equipped import NEED_LABELS
from tests.support.files import PETS, dataset, refused

ROWS = 240


def sample(classes, seed=0):
    """The spec, features, logits and labels of an overconfident model with a long-tailed bias."""
    rng, names = np.random.default_rng(seed), ("cat", "dog", "bird", "fish")[:classes]
    counts, labels = np.array([900, 200, 60, 20][:classes]), np.arange(ROWS) % classes
    features = (1.8 * np.eye(classes)[labels] + rng.normal(size=(ROWS, classes))).astype("f4")
    head = Head(3 * np.eye(classes, dtype="f4"), np.log(counts).astype("f4") - 5)
    tree, _ = build_tree([(f"group {k // 2}", name) for k, name in enumerate(names)], names)
    costs = DenseCosts(actions=(), matrix=rng.uniform(1, 5, (classes,) * 2) * (1 - np.eye(classes)))
    return ModelSpec(names, counts, tree, costs, head), features, head.apply(features), labels


SPEC, X, Z, Y = sample(4)


def fitted(folder, method="temperature", spec=SPEC, **arrays):
    data = dataset(folder, spec.classes, **arrays).labelled(spec)
    params = {"steps": 8} if "steps" in METHODS[method].params else {}
    return fit(data, spec, FitRequest(method, params=params, coverage=0.9), trainers=TRAINERS)


def answers(adjuster, **arrays):
    outputs = checked_outputs(arrays, len(adjuster.classes))
    return Predictor.asking(adjuster, include=["probabilities", *adjuster.extras])(outputs).arrays


def sample_for(method):
    spec, *rest = sample(2 if "binary" in METHODS[method].needs else 4)
    assert not lacking(METHODS[method], spec, has_features=True)
    return spec, *rest


def assert_sound(outcome, found):
    assert np.isfinite([outcome.metrics.log_loss, outcome.metrics.ece]).all()
    np.testing.assert_allclose(found["probabilities"].sum(axis=1), 1, atol=1e-4)
    assert all(np.isfinite(array).all() for array in found.values())


def test_class_order_is_honoured_and_renaming_changes_no_figure(tmp_path):
    def metrics(*classes):
        spec = ModelSpec(classes, SPEC.counts)
        return fitted(tmp_path, "ala", spec, logits=Z, labels=np.array(classes)[Y]).metrics

    by_index = fitted(tmp_path, "ala", ModelSpec(SPEC.classes, SPEC.counts), logits=Z, labels=Y)
    assert metrics("dog", "cat", "zebra", "ant") == metrics("a", "b", "c", "d") == by_index.metrics


@pytest.mark.parametrize("shape", [(-1,), (-1, 1)])
def test_one_logit_a_row_is_zero_and_z(tmp_path, shape):
    z = np.array([-2, 0.5, 3], np.float16).reshape(shape)
    assert dataset(tmp_path, "ny", logits=z).outputs.logits.tolist() == [[0, -2], [0, 0.5], [0, 3]]
    probabilities = answers(Adjuster(("no", "yes")), logits=z)["probabilities"]
    np.testing.assert_allclose(probabilities, softmax([[0, -2], [0, 0.5], [0, 3]], 1), rtol=1e-6)


def test_one_row_in_the_unit_range_is_still_logits(tmp_path):
    row = np.array([[0.2, 0.3, 0.5]], np.float32)
    np.testing.assert_allclose(
        answers(Adjuster(PETS), logits=row)["probabilities"], softmax(row), 1e-6
    )
    assert dataset(tmp_path, logits=row).outputs.kind == "logits"
    assert not dataset(tmp_path, logits=np.vstack([row, Z[:, :3]])).warnings


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_probabilities_sent_as_logits_are_refused(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(binary, "BLOCK_BYTES", 200)
    with refused("probabilities_as_logits", "val.npz", "`probabilities`"):
        dataset(tmp_path, SPEC.classes, logits=softmax(Z, 1).round(3).astype(dtype))
    with refused("probabilities_as_logits", "`probabilities`"):
        dataset(tmp_path, "ny", logits=softmax(Z, 1)[:, 0].astype(dtype))


def test_sigmoids_sent_as_logits_earn_a_warning(tmp_path):
    assert "sigmoid" in dataset(tmp_path, SPEC.classes, logits=1 / (1 + np.exp(-Z))).warnings[0]


@pytest.mark.parametrize("scores", [Z, log_softmax(Z, 1), 100 * softmax(Z, 1), softmax(Z, 1) / 2])
def test_other_scores_sent_as_probabilities_are_refused(tmp_path, scores):
    with refused("not_probabilities", "Row 0 ", "`logits`"):
        dataset(tmp_path, SPEC.classes, probabilities=scores)
    with refused("not_probabilities", "Row 0 ", "`logits`"):
        checked_outputs({"probabilities": scores}, 4)


P = softmax(2 * Z.astype(float), 1)


@pytest.mark.parametrize(
    ("probabilities", "floor"),
    [
        (P.round(3), 1e-4),
        (P.round(3).astype("f4"), 1e-4),
        (P.round(3).astype("f2"), 1e-4),
        (P.round(2), 1e-3),
        (np.eye(4)[P.argmax(1)], 1 / 40),
        ((256 * P).round() / 256, 1 / 2560),
        (((256 * P).round() / 256).round(5), 1 / 2560),
        (((255 * P).round() / 255).astype("f2"), 1 / 2550),
        (np.random.default_rng(0).multinomial(7, P) / 7, 1 / 70),
        ((np.random.default_rng(0).multinomial(15, P) / 15).round(3), 1 / 150),
        (np.random.default_rng(0).multinomial(300, P) / 300, 1 / 3000),
        (P.astype("f2"), 2**-24 / 10),
        (P.astype("f2").astype("f4"), 2**-24 / 10),
    ],
)
@pytest.mark.parametrize("method", ["temperature", "mla"])
def test_coarse_probabilities_get_a_floor_that_the_version_keeps(
    tmp_path, probabilities, floor, method
):
    assert (probabilities == 0).any() and (probabilities == 1).any()
    outcome = fitted(tmp_path, method, probabilities=probabilities, labels=Y)
    adjuster = parts.parse(parts.dump(outcome.adjuster), Adjuster)
    assert adjuster.intake.floor == pytest.approx(floor, rel=1e-3)
    assert_sound(outcome, answers(adjuster, probabilities=probabilities))
    assert outcome.metrics.log_loss < np.log(4)


@pytest.mark.parametrize(
    ("column", "floor"),
    [
        (P[:, 0].round(3), 1e-4),
        (P[:, 0].astype("f2"), 2**-11 / 10),
        (P[:, 0].astype("f4"), 2**-24 / 10),
    ],
)
def test_one_probability_a_row_is_only_as_precise_as_its_complement(tmp_path, column, floor):
    assert dataset(tmp_path, "ny", probabilities=column).floor == pytest.approx(floor)


def test_precise_probabilities_lose_nothing_to_the_floor(tmp_path):
    from_logits = fitted(tmp_path, logits=2 * Z, labels=Y).metrics.log_loss
    assert fitted(tmp_path, probabilities=P, labels=Y).metrics.log_loss == pytest.approx(
        from_logits, 1e-4
    )


@pytest.mark.parametrize("method", ["temperature", "ala", "mla", "1vs1"])
def test_log_probabilities_are_as_good_as_the_logits(tmp_path, method):
    centred = Z - Z.mean(axis=1, keepdims=True)
    from_logits = fitted(tmp_path, method, logits=centred, labels=Y).metrics
    from_logs = fitted(tmp_path, method, logits=log_softmax(Z, 1), labels=Y).metrics
    assert from_logs.balanced_accuracy >= from_logits.balanced_accuracy - 0.01
    assert from_logs.log_loss <= from_logits.log_loss + 0.01


@pytest.mark.parametrize("method", NEED_LABELS)
def test_a_masked_class_is_never_predicted(tmp_path, method):
    spec, x, z, y = sample_for(method)
    rows, classes = np.arange(ROWS), len(spec.classes)
    seen = z.copy()
    seen[rows[::5], (y[::5] + 1) % classes] = np.resize([-np.inf, -1e9], len(rows[::5]))
    seen[1, y[1]] = -np.inf  # Even the true class.
    outcome = fitted(tmp_path, method, spec, logits=seen, features=x, labels=y)
    assert outcome.metrics.accuracy > 0.6
    for masked in (z.argmax(axis=1), np.full(ROWS, classes - 1)):
        asked = z.copy()
        asked[rows, masked] = np.resize([-np.inf, -1e9, np.finfo("f4").min], ROWS)
        found = answers(outcome.adjuster, logits=asked, features=x)
        assert_sound(outcome, found)
        assert not found["probabilities"][rows, masked].any()
        assert not found["sets"][rows, masked].any()
        assert (found["indices"] != masked).all()


@pytest.mark.parametrize("method", NEED_LABELS)
def test_huge_logits_do_not_overflow(tmp_path, method):
    spec, x, z, y = sample_for(method)
    huge = (z * (65_000 / np.abs(z).max())).astype(np.float16)
    with np.errstate(over="raise", invalid="raise"):
        outcome = fitted(tmp_path, method, spec, logits=huge, features=x, labels=y)
        extreme = np.vstack([huge, 1e4 * np.sign(z), np.zeros_like(z)]).astype(np.float16)
        assert_sound(
            outcome, answers(outcome.adjuster, logits=extreme, features=np.tile(x, (3, 1)))
        )
    assert outcome.metrics.accuracy > (z.argmax(axis=1) == y).mean() - 0.05
    assert outcome.metrics.log_loss < np.log(len(spec.classes))


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8"])
@pytest.mark.parametrize(
    ("kind", "row", "code", "words"),
    [
        ("logits", [0, np.nan, 0, 0], "not_finite", "NaN, or no value, in column 1"),
        ("logits", [0, 0, np.inf, 0], "not_finite", "+inf in column 2"),
        ("logits", [-np.inf] * 4, "masked_row", "every class"),
        ("features", [0, 0, 0, -np.inf], "not_finite", "-inf in column 3"),
        ("probabilities", [0, 0, 0, 0], "not_probabilities", "sums to 0"),
        ("probabilities", [np.nan, 0, 0, 1], "not_finite", "NaN"),
    ],
)
def test_a_bad_row_is_refused_by_number(tmp_path, monkeypatch, dtype, kind, row, code, words):
    monkeypatch.setattr(binary, "BLOCK_BYTES", 200)
    values = (P if kind == "probabilities" else Z).astype(dtype)
    values[137] = row
    with refused(code, "val.npz", "Row 137 ", words):
        dataset(tmp_path, SPEC.classes, **{kind: values})
    with refused(code, "Row 137 ", words):
        checked_outputs({kind: values}, 4)


def test_numbers_past_single_precision_are_refused_or_mask():
    with refused("not_finite", "Row 0 "):
        checked_outputs({"logits": np.array([[0, 1e300, 0]])}, 3)
    with refused("out_of_range", "+1e+30"):
        checked_outputs({"logits": np.array([[0, 1e30, 0]])}, 3)
    assert answers(Adjuster(PETS), logits=np.array([[0, -1e300, 0]]))["probabilities"][0, 1] == 0


def test_unlabelled_rows_change_no_figure(tmp_path):
    padded = {"logits": np.vstack([Z, -Z[:6]]), "labels": [*Y, -100, -1, -1, -100, -1, -1]}
    assert fitted(tmp_path, **padded).metrics == fitted(tmp_path, logits=Z, labels=Y).metrics


def test_labels_at_chance_warn_and_are_not_promotable(tmp_path):
    assert fitted(tmp_path, logits=Z, labels=Y).promotable
    outcome = fitted(tmp_path, logits=Z, labels=(Y + 1) % 4)
    assert "class order may be wrong" in outcome.warnings[0] and not outcome.promotable


@pytest.mark.parametrize(
    ("arrays", "code", "words"),
    [
        ({"logits": Z.T, "labels": Y}, "wrong_width", ["(4, 240)", "(240, 4)", "transposed"]),
        ({"logits": Z[:, :3]}, "wrong_width", ["3 logits", "4 classes"]),
        ({"logits": Z[0]}, "wrong_shape", ["(4,)", "(rows, 4)"]),
        ({"logits": Z, "features": X[:9]}, "length_mismatch", ["(240, 4)", "(9, 4)"]),
        ({"logits": Z > 0}, "wrong_type", ["bool"]),
    ],
)
def test_a_wrong_shape_is_refused_with_both_shapes(tmp_path, arrays, code, words):
    with refused(code, *words):
        dataset(tmp_path, SPEC.classes, **arrays)
    with refused(code, *words):
        checked_outputs(arrays, 4)


@pytest.mark.parametrize(
    "odd", [Z.astype(">f4"), np.asfortranarray(Z), np.asfortranarray(Z, ">f8")]
)
def test_byte_order_and_memory_order_do_not_matter(tmp_path, odd):
    stored = dataset(tmp_path, SPEC.classes, logits=odd).outputs.logits
    for logits in (stored, checked_outputs({"logits": odd}, 4).logits):
        np.testing.assert_array_equal(logits, Z, strict=True)
        assert logits.flags.c_contiguous


def test_features_alone_go_through_the_head(tmp_path):
    spec = replace(SPEC, hierarchy=None, costs=None)
    through_head = fitted(tmp_path, spec=spec, features=X, labels=Y).metrics
    assert through_head == fitted(tmp_path, spec=spec, logits=Z, labels=Y).metrics


@pytest.mark.parametrize(
    ("rows", "fitted_on", "is_refused"),
    [(1, "probabilities", True), (3, "logits", False), (10, "logits", True)],
)
def test_a_request_of_probabilities_called_logits(rows, fitted_on, is_refused):
    assert checked_outputs({"logits": np.abs(Z[:rows])}, 4, fitted_on=fitted_on).kind == "logits"
    with refused("probabilities_as_logits") if is_refused else nullcontext():
        checked_outputs({"logits": P[:rows]}, 4, fitted_on=fitted_on)


def test_arrays_in_memory_are_checked_without_a_copy():
    found = dataset_of({"logits": Z, "labels": Y.tolist(), "amounts": Y, "groups": None}, SPEC)
    assert np.shares_memory(found.outputs.logits, Z) and (found.outputs.columns.amounts == Y).all()
    with refused("probabilities_as_logits"):
        dataset_of({"logits": P.astype("f4")}, SPEC)


def test_tokens_are_rows_without_their_padding_and_each_sentence_is_a_group(tmp_path, monkeypatch):
    monkeypatch.setattr(binary, "BLOCK_BYTES", 200)
    z, y = Z.reshape(40, 6, 4).copy(), Y.reshape(40, 6).copy()
    y[:, 0], y[::3, 4:], y[1, 1], z[::3, 5] = -100, -100, -1, np.nan
    kept, sentences = y != -100, np.arange(40).repeat(6).reshape(40, 6)
    arrays = {"logits": z, "labels": y.tolist(), "weights": np.arange(40)}
    trainer = dataset(tmp_path, SPEC.classes, predictions=z, label_ids=y, weights=np.arange(40))
    for found in (trainer, dataset_of(arrays, SPEC)):
        np.testing.assert_array_equal(found.outputs.logits, z[kept])
        np.testing.assert_array_equal(found.labels, y[kept])
        np.testing.assert_array_equal(found.outputs.columns.weights, sentences[kept])
        assert ((np.diff(found.outputs.columns.groups) != 0) == np.diff(sentences[kept])).all()
    with refused("length_mismatch", "each token"):
        dataset(tmp_path, SPEC.classes, logits=z, labels=Y[:40])


def test_an_axis_of_one_is_just_rows(tmp_path):
    found = dataset(tmp_path, SPEC.classes, logits=Z[:, None], labels=Y)
    assert (found.outputs.logits == Z).all() and found.outputs.columns.groups is None
    assert flattened({"logits": Z[:, None]})[1] is None
    rows, shape = flattened({"logits": Z.reshape(2, -1, 4)})
    assert (rows["logits"] == Z).all() and shape == (2, 120)
    assert for_each_token("ids", ["a", "b"], shape)[119:121].tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"cat": 0.5, "dog": 0.1}, [0.5, 0.1, 0.01]),
        ({"cat": 0.9}, [0.9, 0.005, 0.005]),
        ({"cat": 0.25, " Cat": 0.25, "the": 0.02}, [0.5, 0.002, 0.002]),
        ({"the": 0.1}, [0.01] * 3),
        ({}, [1 / 30] * 3),
        ({"cat": 20, "dog": 5}, [20, 5, 0.5]),
    ],
)
def test_a_label_that_is_left_out_gets_a_tenth_of_the_most_it_can_have_had(row, expected):
    logs = {key: np.log(value) for key, value in row.items()}
    np.testing.assert_allclose(np.exp(filled_rows([logs], PETS)[0]), expected, rtol=1e-5)


def test_listed_rows_keep_masks_and_must_name_some_class():
    assert filled_rows([{"cat": -1, "dog": -np.inf}], PETS)[0, 1] == -np.inf
    assert filled_rows([{"cat": -1, "dog": -9999.0}], PETS)[0, 1] > -10
    with refused("unknown_class", "'cat'"):
        dataset_of({"logits": [{"LABEL_0": -1.0}]}, ModelSpec(PETS))
    with refused("wrong_type", "Row 1 "):
        filled_rows([{}, {"cat": float("nan")}], PETS)
