import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import torch

import calibrant
from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.steps import Affine
from calibrant.errors import InputError
from calibrant.formats.export import parts
from tests.support.adjusters import ADJUSTERS, PLAIN, TREE, K, rows_for
from tests.support.data import long_tailed

SPEC, DATA = long_tailed(400, 6)
LOGITS = DATA.outputs.logits

NUMPY_ALONE = """
import sys
import numpy
before = set(sys.modules)
import calibrant
print(calibrant.load(sys.argv[1]).predict([[0, 9, 0, 0, 0, 0, 0]], include="sets").labels[0])
added = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*sorted(added - sys.stdlib_module_names - {"numpy"}))
"""


def send(api, model, content):
    files = {"file": ("version.safetensors", content)}
    return api.post(f"/v1/models/{model}/versions/import", files=files)


@pytest.fixture(scope="module")
def fitted(server, api):
    base = "/v1/models/exported"
    api.put(base, json={"classes": SPEC.classes, "counts": SPEC.counts.tolist()})
    api.put(
        f"{base}/datasets/val", json={"logits": LOGITS.tolist(), "labels": DATA.labels.tolist()}
    )
    fit = {"dataset": "val", "method": "1vs1", "coverage": 0.9, "tags": {"run": "7", "x": "y"}}
    assert server.wait(api.post(f"{base}/fits", json=fit))["status"] == "succeeded"
    return base


def predict(api, base):
    query = "version=1&top_k=2&include=sets,probabilities"
    return api.post(f"{base}/predict?{query}", json={"logits": LOGITS.tolist()}).json()


def test_the_loaded_file_gives_the_services_answers(api, fitted, tmp_path):
    (path := tmp_path / "v1.safetensors").write_bytes(
        api.get(f"{fitted}/versions/1/export").content
    )
    local, served = calibrant.load(path), predict(api, fitted)
    found = local.predict(LOGITS, top_k=2, include=["sets", "probabilities"])
    assert (local.classes, local.metadata["method"]) == (SPEC.classes, "1vs1")
    assert (found.labels, found.sets) == (served["labels"], served["sets"])
    assert found.top_k.labels == served["top_k"]["labels"]
    np.testing.assert_array_equal(found.probabilities, np.float32(served["probabilities"]))


def test_onnx_gives_the_services_answers(api, fitted):
    session = onnxruntime.InferenceSession(
        api.get(f"{fitted}/versions/1/export?format=onnx").content
    )
    indices, confidences = session.run(["indices", "confidences"], {"logits": LOGITS})
    served = predict(api, fitted)
    assert indices.tolist() == served["indices"]
    np.testing.assert_allclose(confidences, served["confidences"], atol=1e-5)


def test_an_imported_version_is_the_same_version(api, fitted, model_name):
    imported = send(api, model_name, api.get(f"{fitted}/versions/1/export").content).json()
    original = api.get(f"{fitted}/versions/1").json()
    assert imported | {"created_at": None} == original | {"created_at": None}
    assert predict(api, f"/v1/models/{model_name}") == predict(api, fitted)
    assert api.get(f"/v1/models/{model_name}").json()["live_version"] == 0


def test_tags_and_a_description_can_be_edited_and_are_exported(api, fitted, model_name):
    url = f"/v1/models/{model_name}/versions/1"
    send(api, model_name, api.get(f"{fitted}/versions/1/export").content)
    api.patch(url, json={"description": "<b>Week 42</b>"}).raise_for_status()
    api.patch(url, json={"tags": {"x": None, "checkpoint": "s3://a"}}).raise_for_status()
    for bad in ({"tags": {"k": "v" * 1001}}, {"description": "\0"}, {"method": "mla"}):
        assert api.patch(url, json=bad).status_code == 422
    copy = send(api, model_name, api.get(f"{url}/export").content).json()
    assert copy["tags"] == {"run": "7", "checkpoint": "s3://a"}
    assert copy["description"] == "<b>Week 42</b>"
    assert api.patch(url, json={"tags": None}).json()["tags"] == {}


def test_the_rows_of_an_imported_version_are_known_while_its_dataset_is_stored(
    server, api, fitted, model_name
):
    base, more = f"/v1/models/{model_name}", long_tailed(400, 6, seed=1)[1]
    send(api, model_name, api.get(f"{fitted}/versions/1/export").content)
    logits, labels = LOGITS.tolist(), DATA.labels.tolist()
    api.put(f"{base}/datasets/old", json={"logits": logits, "labels": labels})
    grown = {
        "logits": logits + more.outputs.logits.tolist(),
        "labels": labels + more.labels.tolist(),
    }
    api.put(f"{base}/datasets/grown", json=grown)
    assert api.get(f"{base}/datasets/grown/report?version=1").json()["shared_rows"] == 400

    api.put(f"{base}/live", json={"version": 1})
    fit = {"dataset": "old", "method": "temperature", "promote": True}
    assert (
        "no out-of-fold results"
        in server.wait(api.post(f"{base}/fits", json=fit))["result"]["reason"]
    )


def test_classes_in_another_order_are_refused(api, model_name):
    api.put(f"/v1/models/{model_name}", json={"classes": ["yes", "no"]})
    reply = send(api, model_name, parts.dump(ADJUSTERS["binary"]))
    assert reply.status_code == 409
    assert "class 0 is 'yes', not 'no'" in reply.json()["detail"]


@pytest.mark.parametrize(
    "content",
    [
        b"not a version",
        parts.dump(PLAIN)[:-1],
        parts.dump(PLAIN, {"metrics": "good"}),
        parts.dump(replace(PLAIN, steps=(Affine.of(np.ones(K + 1)),))),
        parts.dump(replace(PLAIN, steps=(Affine.of(np.nan),))),
        parts.dump(replace(PLAIN, classes=("cat",) * K)),
        parts.dump(replace(PLAIN, rule=replace(TREE, parents=np.r_[0, 2, 1, TREE.parents[3:]]))),
    ],
    ids=["foreign", "cut", "metadata", "width", "nan", "classes", "cycle"],
)
def test_an_unsound_file_is_refused_and_leaves_nothing(api, model_name, content):
    assert send(api, model_name, content).status_code == 422
    assert api.get(f"/v1/models/{model_name}").status_code == 404


@pytest.mark.parametrize("adjuster", ADJUSTERS.values(), ids=ADJUSTERS)
def test_every_kind_of_version_loads(tmp_path, adjuster):
    (path := tmp_path / "version").write_bytes(parts.dump(adjuster))
    outputs, local = rows_for(adjuster), calibrant.load(path)
    found = local.predict(**outputs.arrays, include=adjuster.extras)
    np.testing.assert_array_equal(found.indices, adjuster.score(outputs).decided)
    with pytest.raises(InputError):
        local.predict([[1.0], [1.0, 2.0]])


def test_frames_and_series_are_read_by_class_name(tmp_path):
    (path := tmp_path / "version").write_bytes(parts.dump(ADJUSTERS["everything"]))
    local = calibrant.load(path)
    logits = np.random.default_rng(0).normal(size=(9, len(local.classes)))
    prior = pd.Series(np.arange(1.0, len(local.classes) + 1), local.classes)
    expected = local.predict(logits, prior=prior.tolist(), include="probabilities").probabilities
    wide = pd.DataFrame(logits, columns=local.classes).assign(id=7).iloc[:, ::-1]
    for frame in (wide, pa.table(wide), pd.DataFrame(logits), pa.table({"logits": list(logits)})):
        found = local.predict(frame, prior=prior[::-1], include="probabilities")
        np.testing.assert_allclose(found.probabilities, expected, rtol=1e-6)


def test_loading_needs_numpy_alone(tmp_path):
    (path := tmp_path / "version").write_bytes(parts.dump(ADJUSTERS["everything"]))
    printed = subprocess.check_output([sys.executable, "-c", NUMPY_ALONE, path], text=True)
    assert printed.split() == ["dog", "calibrant"]


def test_a_loaded_version_takes_numbered_frames_and_lists_of_tensors(tmp_path):
    (path := tmp_path / "version").write_bytes(parts.dump(Adjuster(("2", "0", "1"))))
    rows = torch.eye(3, dtype=torch.bfloat16, requires_grad=True)
    for logits in (pd.DataFrame(np.eye(3)), list(rows), rows.to_sparse()):
        assert list(calibrant.load(path).predict(logits).labels) == ["2", "0", "1"]
