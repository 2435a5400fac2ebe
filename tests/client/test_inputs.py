"""However the rows are held, the server stores the same thing."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from safetensors.numpy import load_file

from calibrant.errors import InputError, NotFoundError

CLASSES = ["cat", "dog", "bird"]
LOGITS = np.array([[2, 0.5, -1], [0, 3, 1], [-2, 0, 4], [1, 1.5, 0]], np.float32)
LABELS = np.array([0, 1, 2, 0])
NAMES = np.array(CLASSES)[LABELS]
FRAME = pd.DataFrame(LOGITS, columns=CLASSES, index=[7, 3, 9, 1])[["dog", "bird", "cat"]]


def stored(model, folder, *data, **arrays):
    model.upload("d", *data, **arrays)
    return load_file(model.download_dataset("d", folder / "d.safetensors"))


OUTPUTS = {
    "list": LOGITS.tolist(),
    "fortran": np.asfortranarray(LOGITS, ">f8"),
    "with gradients": torch.tensor(LOGITS, requires_grad=True) * 1,
    "bfloat16": torch.tensor(LOGITS).bfloat16(),
    "columns out of order": FRAME,
    "unnamed columns": pd.DataFrame(LOGITS),
    "arrow": pa.table(FRAME),
}


@pytest.mark.parametrize("logits", OUTPUTS.values(), ids=OUTPUTS)
def test_outputs(model, tmp_path, logits):
    assert np.array_equal(stored(model, tmp_path, logits=logits, labels=LABELS)["logits"], LOGITS)
    assert np.array_equal(model.predict(logits, include="logits").logits, LOGITS)


@pytest.mark.parametrize(
    "labels",
    [
        *(NAMES, list(NAMES), torch.tensor(LABELS), pd.Series(NAMES, dtype="category")),
        *(pa.array(NAMES), pd.DataFrame({"y": NAMES}, FRAME.index), pd.DataFrame(NAMES)),
        pd.get_dummies(NAMES),
    ],
    ids=["array", "list", "tensor", "categories", "arrow", "frame", "unnamed frame", "dummies"],
)
def test_labels(model, tmp_path, labels):
    assert np.array_equal(stored(model, tmp_path, logits=LOGITS, labels=labels)["labels"], LABELS)


@pytest.mark.parametrize(
    "labels",
    [
        ["cat", None, "bird", 0],
        pd.Series(["cat", None, "bird", "cat"]),
        pd.Series([0, None, 2, 0], dtype="Int64"),
    ],
)
def test_missing_labels_stay_unlabelled(model, tmp_path, labels):
    assert stored(model, tmp_path, logits=LOGITS, labels=labels)["labels"].tolist() == [0, -1, 2, 0]


def test_whole_datasets(model, tmp_path):
    torch.save(
        {"logits": torch.tensor(LOGITS).bfloat16(), "labels": list(NAMES.tolist())},
        tmp_path / "d.pt",
    )
    for data in (FRAME.assign(label=NAMES), {"logits": LOGITS, "labels": NAMES}, tmp_path / "d.pt"):
        found = stored(model, tmp_path, data, replace=True)
        assert np.array_equal(found["logits"], LOGITS) and np.array_equal(found["labels"], LABELS)
        assert model.predict(data).labels == ["cat", "dog", "bird", "dog"]


def test_single_values_in_a_mapping_are_passed_over(model):
    output = {"loss": torch.tensor(0.5), "epoch": 3, "logits": torch.tensor(LOGITS)}
    assert model.predict(output).labels == ["cat", "dog", "bird", "dog"]


def test_columns_that_pandas_numbered_are_not_the_names_of_classes(client, model_name, tmp_path):
    model, frame = client.create_model(model_name, [2, 0, 1]), pd.DataFrame(LOGITS)
    assert np.array_equal(stored(model, tmp_path, frame)["logits"], LOGITS)
    assert model.predict(frame).labels == ["2", "0", "1", "0"]
    costs = [[0, 1, 2], [3, 0, 4], [5, 6, 0]]
    assert model.costs.put(pd.DataFrame(costs)).matrix == costs


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"logits": LOGITS, "labels": FRAME}, "one column"),
        ({"data": {"logits": FRAME, "labels": LABELS}}, "logits=table"),
        ({"data": FRAME.assign(note=[1, "a", 2, "b"])}, "column note"),
        ({"logits": LOGITS, "labels": iter(LABELS)}, "cannot be sent"),
    ],
)
def test_what_would_be_misread_is_refused(model, given, words):
    with pytest.raises(InputError, match=words):
        model.upload("d", **given)


def test_probabilities_in_bfloat16_and_in_a_frame(model):
    probabilities = torch.tensor(LOGITS).bfloat16().softmax(1)
    assert model.upload("d", probabilities=probabilities).kind == "probabilities"
    frame = np.exp(FRAME).div(np.exp(FRAME).sum(axis=1), axis=0)
    found = model.predict(probabilities=frame, include="probabilities").probabilities
    assert found == pytest.approx(frame[CLASSES].to_numpy(), abs=1e-6)


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pt_file_cannot_run_code(model, tmp_path):
    torch.save({"logits": RunsCode(tmp_path / "ran")}, tmp_path / "bad.pt")
    with pytest.raises(InputError, match="not a tensor or a dict of tensors"):
        model.upload("d", tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("logits", "code"),
    [
        ([[1, 2, 3], [1, 2]], "wrong_width"),
        (object(), "wrong_type"),
        ("absent.npz", "missing_file"),
        (None, "missing_outputs"),
    ],
)
def test_bad_values_are_refused_in_words(model, logits, code):
    for call in (lambda: model.upload("d", logits=logits), lambda: model.predict(logits)):
        with pytest.raises(InputError) as caught:
            call()
        assert caught.value.code == code


def test_a_large_upload_that_is_refused_at_once_keeps_the_servers_words(client):
    with pytest.raises(NotFoundError, match="nobody"):
        client.model("nobody").upload("d", logits=np.zeros((10_000, 1000), np.float32))


TRAINING = ["dog"] * 5 + ["bird"] * 3 + ["cat"]


@pytest.mark.parametrize(
    "counts",
    [
        np.array([1, 5, 3]),
        torch.tensor([1, 5, 3]),
        Counter(np.array(TRAINING)),
        pd.Series(TRAINING).value_counts(),
        pd.Series(TRAINING).value_counts().to_frame(),
    ],
    ids=["array", "tensor", "counter", "series", "frame"],
)
def test_counts_follow_their_classes(client, model_name, counts):
    assert client.create_model(model_name, np.array(CLASSES), counts).info().counts == [1, 5, 3]


def test_counts_of_numbered_classes_follow_their_names(client, model_name):
    counts = pd.Series([0, 0, 0, 1]).value_counts()
    assert client.create_model(model_name, [1, 0], counts).info().counts == [1, 3]


def test_classes_from_dicts(client, model_name):
    counts = {"cat": 1, "dog": 5, "bird": 3}
    for classes in (counts.keys(), {2: "bird", 0: "cat", 1: "dog"}):
        found = client.create_model(model_name, classes, counts.values()).info()
        assert (found.classes, found.counts) == (CLASSES, [1, 5, 3])


def test_costs_from_a_frame_are_matched_by_its_index(model):
    costs = pd.DataFrame([[0, 1, 2], [3, 0, 4], [5, 6, 0]], CLASSES, CLASSES)
    assert model.costs.put(costs.iloc[::-1]).matrix == costs.to_numpy().tolist()
    assert model.costs.put(2 * costs.to_numpy()).matrix[2] == [10, 12, 0]


def test_a_linear_layer_is_a_head(model):
    head, features = torch.nn.Linear(5, 3), torch.randn(4, 5)
    model.head.put(head)
    found = model.predict(features=features, include="logits").logits
    assert found == pytest.approx(head(features).detach().numpy(), abs=1e-5)
