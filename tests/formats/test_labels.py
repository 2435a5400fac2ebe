"""Labels in every form that people have them, and the ones that must not be guessed at."""

import numpy as np
import pytest

from calibrant.core.data.spec import ModelSpec
from calibrant.formats.datasets.labels import RawLabels, read_labels
from tests.support.files import PETS, dataset, refused

Z = np.arange(12.0).reshape(4, 3)
Y = np.array([2, 0, 1, 2])


def resolved(labels, classes=PETS, labels_are=None, is_text=False):
    return read_labels(RawLabels(labels, is_text=is_text), ModelSpec(classes), labels_are).tolist()


@pytest.mark.parametrize(
    "labels",
    [Y.astype(float), Y.astype(np.uint8), Y[:, None], np.eye(3)[Y], np.eye(3, dtype=bool)[Y]],
    ids=["whole floats", "bytes", "a column", "one-hot", "one-hot booleans"],
)
def test_forms_of_the_same_labels(tmp_path, labels):
    assert dataset(tmp_path, logits=Z, labels=labels).labels.tolist() == Y.tolist()
    assert resolved(labels.tolist()) == Y.tolist()


def test_booleans_are_a_binary_models_columns(tmp_path):
    found = dataset(tmp_path, ("no", "yes"), logits=[-1.0, 2.0], labels=[False, True])
    assert found.labels.tolist() == [0, 1]
    assert resolved(["TRUE", "False"], ("no", "yes"), is_text=True) == [1, 0]


@pytest.mark.parametrize(
    "labels",
    [
        [2, -100, -1, 0],
        [2, np.nan, np.nan, 0],
        ["bird", "", " ", "cat"],
        np.eye(4, 3)[[2, 3, 3, 0]],
    ],
)
def test_unlabelled_rows_are_kept_and_counted(tmp_path, labels):
    found = dataset(tmp_path, logits=Z, labels=labels)
    assert found.labels.tolist() == [2, -1, -1, 0]
    assert "2 of 4 rows are unlabelled" in found.warnings[0]


@pytest.mark.parametrize(
    ("labels", "code", "words"),
    [
        (Y + 1, "one_based_labels", ["look one-based", "Subtract 1"]),
        ([3, -100, 2, 2], "one_based_labels", ["one-based"]),
        ([0, 1, 3, 3], "unknown_label", ["Row 2 ", "label 3", "2 of 4 rows"]),
        ([0, -2, 1, 1], "unknown_label", ["Row 1 ", "label -2"]),
        ([0, 0.5, 1, 1], "unknown_label", ["label 0.5"]),
        ([0, np.inf, 1, 1], "unknown_label", ["label inf"]),
        (["cat", "cow", "dog", "dog"], "unknown_label", ["Row 1 ", "'cow'", "'cat', 'dog'"]),
        (["0", "1", "2", "2"], "unknown_label", ["labels_are=indices"]),
        (np.full((4, 3), 1 / 3), "not_one_hot", ["Row 0 ", "argmax"]),
        (np.ones((4, 3)), "not_one_hot", ["Row 0 ", "`multilabel`"]),
        (np.eye(4), "wrong_shape", ["(4, 4)"]),
        (Y[:3], "length_mismatch", ["(4, 3)", "(3,)"]),
        (Y[None], "length_mismatch", ["(4, 3)", "(1, 4)"]),
    ],
)
def test_bad_labels_are_refused(tmp_path, labels, code, words):
    with refused(code, "val.npz", *words):
        dataset(tmp_path, logits=Z, labels=labels)


@pytest.mark.parametrize(
    ("labels", "classes", "is_text", "expected"),
    [
        (["cat", "dog"], ("dog", "cat"), False, [1, 0]),
        (["cat", 1, None], PETS, False, [0, 1, -1]),
        ([0, 2], ("0", "1", "2"), False, [0, 2]),
        ([0, 2], ("10", "20", "30"), False, [0, 2]),
        (["0", "1"], ("1", "0"), False, [1, 0]),
        (["-1", "1"], ("-1", "1"), False, [0, 1]),
        (["1", "3"], ("1", "2", "3"), True, [0, 2]),
        (["1", "x"], ("1", "2", "x"), True, [0, 2]),
        (["001", "000"], ("001", "002", "000"), True, [0, 2]),
        (["1", "1.0"], ("1.0", "1"), True, [1, 0]),
        (["NA", "null", "", "nan"], ("null", "NA"), True, [1, 0, -1, -1]),
        (["2.0", "NA", "-100"], PETS, True, [2, -1, -1]),
    ],
)
def test_labels_with_one_reading(labels, classes, is_text, expected):
    assert resolved(labels, classes, is_text=is_text) == expected


@pytest.mark.parametrize(
    ("labels", "classes", "is_text", "as_names", "as_indices"),
    [
        ([1, 2], ("1", "2", "3"), False, [0, 1], [1, 2]),
        (["1", "2"], ("1", "2", "3"), True, [0, 1], [1, 2]),
        ([0.0, 1.0], ("1", "0"), False, [1, 0], [0, 1]),
        ([-1, 1], ("-1", "1"), False, [0, 1], [-1, 1]),
        ([True, False], ("True", "False"), False, [0, 1], [1, 0]),
    ],
)
def test_labels_with_two_readings_must_be_declared(labels, classes, is_text, as_names, as_indices):
    with refused("ambiguous_labels", "labels_are=names"):
        resolved(labels, classes, is_text=is_text)
    assert resolved(labels, classes, "names", is_text) == as_names
    assert resolved(labels, classes, "indices", is_text) == as_indices


def test_integers_that_can_only_be_names_must_still_be_declared():
    with refused("ambiguous_labels"):
        resolved([1, 2, 3], ("1", "2", "3"))
    assert resolved([1, 2, 3], ("1", "2", "3"), "names") == [0, 1, 2]


def test_rows_of_no_class_are_named_by_their_label():
    spec = ModelSpec(PETS)
    assert read_labels(["dog", "OOS", None], spec, out_of_scope="oos").tolist() == [1, -2, -1]
    assert read_labels(np.array([1, 3, -1]), spec, out_of_scope="3").tolist() == [1, -2, -1]
    assert read_labels([1, -1, -100], spec, out_of_scope=-1).tolist() == [1, -2, -1]
    text = RawLabels(["1", "oos"], is_text=True)
    assert read_labels(text, spec, out_of_scope="oos").tolist() == [1, -2]
    with refused("unknown_label", "out_of_scope=LABEL"):
        read_labels(["dog", "oos"], spec)
    with refused("bad_out_of_scope", "'dog'"):
        read_labels(["dog"], spec, out_of_scope="dog")


FLAGS = [[1, 0, 1], [0, 0, 0], [-1, -1, -1]]


@pytest.mark.parametrize(
    "labels",
    [
        np.array(FLAGS),
        np.array([[1, 0, 1], [0, 0, 0], [np.nan] * 3]),
        [[True, False, True], [False] * 3, None],
        [["bird", "cat"], [], None],
        [{0, 2}, (), [-100]],
    ],
)
def test_forms_of_the_same_tags(labels):
    found = read_labels(labels, ModelSpec(PETS, task="multilabel"))
    assert (found.tolist(), found.dtype) == (FLAGS, np.int8)


@pytest.mark.parametrize(
    ("labels", "task", "code", "words"),
    [
        ([["cat"], ["dog", "cat"]], "multiclass", "not_one_hot", ["Row 1 ", "`multilabel`"]),
        ([[], ["dog", "cow"]], "multilabel", "unknown_label", ["Row 1 ", "'cow'"]),
        (np.array([[1, -1, -1]]), "multilabel", "ambiguous_labels", ["±1"]),
        (np.array([[0.9, 0, 0]]), "multilabel", "not_one_hot", ["Round"]),
    ],
)
def test_lists_that_do_not_suit_the_task_are_refused(labels, task, code, words):
    with refused(code, *words):
        read_labels(labels, ModelSpec(PETS, task=task))
