"""`calibrant.fit`, and the version that it returns."""

import pickle
import subprocess
import sys
import tempfile
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax, softmax
from sklearn import metrics

import calibrant
from calibrant.core.selection import METHODS
from calibrant.errors import InputError

PETS = ["cat", "dog", "bird"]


def quick(*data, **options):
    return calibrant.fit(*data, **{"method": "temperature", **options})


def probabilities(version, *outputs, **columns):
    return version.predict(*outputs, include="probabilities", **columns).probabilities


def test_a_version_predicts_reports_estimates_and_saves(outputs, tmp_path):
    (z, y), (new, truth) = outputs(), outputs(seed=1)
    version = calibrant.fit(logits=z, labels=y, classes=PETS, counts=[90, 9, 3], coverage=0.9)
    assert version.metrics.change.log_loss.high < 0 and "Out of fold" in str(version)

    found = version.predict(new, include=["probabilities", "sets"])
    covered = [PETS[label] in members for label, members in zip(truth, found.sets, strict=True)]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.05)
    report = version.report(logits=new, labels=truth)
    assert report.log_loss == pytest.approx(metrics.log_loss(truth, found.probabilities), rel=1e-4)
    assert not report.in_sample
    assert version.compare(new, truth).before.log_loss > report.log_loss
    assert version.compare(new, truth, baseline=version).changed == 0
    estimate = version.estimate(new)
    assert estimate.accuracy.low < report.accuracy < estimate.accuracy.high

    loaded = calibrant.load(version.save(tmp_path / "version.safetensors"))
    assert type(loaded) is type(version) and loaded.metadata == version.metadata
    assert loaded.report(new, truth) == report
    with pytest.raises(InputError, match="reference="):
        loaded.estimate(new)
    again = loaded.estimate(new, reference={"logits": z, "labels": y})
    assert again.accuracy.estimate == pytest.approx(estimate.accuracy.estimate, abs=0.02)


@pytest.mark.parametrize(
    ("classes", "listed"),
    [
        ([0, 1, 2], False),
        ([1, 2, 3], False),
        ([2, 0, 1], True),
        ([10, 30, 20], True),
        ([-1, 1], False),
        ([False, True], False),
        ([0.0, 1.0], False),
        (["bird", "cat", "dog"], False),
        (["0", "1"], True),
    ],
    ids=str,
)
def test_labels_come_back_in_the_type_that_they_went_in(outputs, tmp_path, classes, listed):
    z, indices = outputs(200, len(classes))
    y = np.array(classes)[indices]
    version = quick(z, y, classes=classes if listed else None, coverage=0.9)
    for each in (
        version,
        calibrant.load(version.save(tmp_path / "v")),
        pickle.loads(pickle.dumps(version)),
    ):
        found = each.predict(z, top_k=2, include="sets")
        assert np.array_equal(found.labels == y, z.argmax(axis=1) == indices)
        kinds = {type(x) for x in (found.labels[0], found.top_k.labels[0][1], found.sets[0][0])}
        assert kinds == {type(classes[0])}
    assert version.report(z, y).accuracy == np.mean(found.labels == y)


def test_classes_are_told_from_frames_and_flags(outputs, payments):
    z, y = outputs(200)
    assert quick(logits=pd.DataFrame(z).add_prefix("logit_"), labels=y).classes == (0, 1, 2)
    assert quick(logits=pd.DataFrame(z, columns=PETS), labels=y).classes == tuple(PETS)
    assert list(map(type, quick(z, np.eye(3)[y]).classes)) == [int] * 3
    floats = payments["labels"].astype(float)
    version = quick(
        probabilities=payments["probabilities"],
        labels=floats,
        target={"class": 1, "threshold": 0.2},
    )
    assert version.decision.threshold == pytest.approx(0.2)


@pytest.mark.parametrize("name", ["task", "device", "input", "labels_are"])
def test_an_unknown_choice_is_refused(outputs, name):
    with pytest.raises(InputError, match=f"`{name}` is 'other'"):
        quick(*outputs(), **{name: "other"})


def test_numbered_classes_in_a_file_come_back_as_numbers(outputs, tmp_path):
    z, y = outputs(200)
    (path := tmp_path / "classes.csv").write_text("name,count\n7,90\n8,9\n9,3\n")
    assert quick(z, y + 7, classes=path).predict(z).labels == (z.argmax(axis=1) + 7).tolist()


def test_a_class_order_that_cannot_be_told_is_asked_for(payments):
    scores, labels = payments["probabilities"], np.array(["ok", "fraud"])[payments["labels"]]
    with pytest.raises(InputError, match="Pass `classes`"):
        quick(probabilities=scores, labels=labels)  # Sorted, "fraud" would be the first class.
    with pytest.raises(InputError, match="for 3 classes"):
        quick(np.eye(3) - 2, ["a", "b", "a"])


def test_every_form_of_a_dataset_gives_the_same_version(outputs, tmp_path):
    pytest.importorskip("pyarrow")
    z, y = outputs(200)
    names, frame = np.array(PETS)[y], pd.DataFrame(z, columns=PETS)
    np.savez(tmp_path / "val.npz", logits=z, labels=y)
    table = frame.iloc[:, ::-1].assign(truth=names)
    table.to_csv(tmp_path / "val.csv", index=False)
    expected = probabilities(quick(z, y), z)
    for version in (
        quick(z.tolist(), names.tolist(), classes=dict(enumerate(PETS))),
        quick(logits=frame, labels=pd.Series(names, dtype="category")),
        quick(logits=frame.iloc[:, ::-1], labels=pd.get_dummies(names), classes=PETS),
        quick({"logits": z, "labels": y, "loss": 0.3}),
        quick(tmp_path / "val.npz"),
        quick(table, "truth", classes=PETS),
        quick(frame, names),
        quick(tmp_path / "val.csv", labels="truth", outputs=PETS, classes=PETS),
    ):
        assert probabilities(version, z) == pytest.approx(expected, abs=1e-5)
    for given in (table, tmp_path / "val.csv", tmp_path / "val.npz", {"logits": z}):
        assert probabilities(version, given) == pytest.approx(expected, abs=1e-5)


def test_resources_may_be_values_or_files_and_outlive_saving(outputs, tmp_path):
    z, y = outputs(200)
    costs = pd.DataFrame([[0, 1, 1], [1, 0, 1], [9, 9, 0]], PETS, PETS)
    costs.to_csv(tmp_path / "costs.csv")
    (tmp_path / "tree.csv").write_text("parent,child\npet,cat\npet,dog\nall,pet\nall,bird\n")
    np.savez(tmp_path / "head.npz", weight=np.eye(3), bias=np.zeros(3))
    common = {"features": z, "labels": y, "classes": PETS, "objective": "cost"}
    from_values = quick(
        **common,
        counts=pd.Series([3, 9, 90], PETS[::-1]),
        costs=costs.to_numpy(),
        hierarchy={"all": {"pet": ["cat", "dog"], "bird": []}},
        head={"weight": np.eye(3)},
    )
    files = {"costs": "costs.csv", "hierarchy": "tree.csv", "head": "head.npz"}
    from_files = quick(**common, counts=[90, 9, 3], **{k: tmp_path / v for k, v in files.items()})
    report = calibrant.load(from_files.save(tmp_path / "v")).report(features=z, labels=y)
    own = from_values.report(features=z, labels=y)
    assert own.in_sample and dict(report, in_sample=True, warnings=own.warnings) == own
    decided = from_values.predict(features=z).indices
    assert report.cost == pytest.approx(costs.to_numpy()[y, decided].mean())
    assert report.lca.all > 0 and report.per_class[0].count == 90


def test_arrays_in_memory_are_neither_written_nor_changed(outputs, monkeypatch):
    z, y = outputs(200)
    for name in ("TemporaryFile", "TemporaryDirectory"):
        monkeypatch.delattr(tempfile, name)
    z.flags.writeable = False
    version = quick(
        z, y, counts=[9, 5, 3], costs=1 - np.eye(3), hierarchy={"a": ["0", "1"], "b": ["2"]}
    )
    assert np.shares_memory(version.fitted_on.outputs.logits, z)
    assert z[:5].tobytes() not in pickle.dumps(version)


def test_unnamed_outputs_are_of_the_kind_that_was_fitted_on(outputs, tmp_path):
    z, y = outputs(200)
    p = softmax(z, axis=1)
    version = calibrant.load(quick(probabilities=p, labels=y).save(tmp_path / "v"))
    expected = probabilities(version, probabilities=p)
    np.save(tmp_path / "bare.npy", p)
    for unnamed in (p, tmp_path / "bare.npy", pd.DataFrame(p, columns=["0", "1", "2"])):
        assert np.array_equal(probabilities(version, unnamed), expected)
    assert version.report(p, y) == version.report(probabilities=p, labels=y)
    with pytest.raises(InputError, match="probabilities"):
        version.predict(logits=p)


def test_whole_weights_are_repeated_rows(outputs):
    z, y = outputs(200)
    weights = 1 + 3 * (y == z.argmax(axis=1))
    weighted, repeated = (
        quick(z, y, weights=weights),
        quick(z.repeat(weights, 0), y.repeat(weights)),
    )
    assert probabilities(weighted, z) == pytest.approx(probabilities(repeated, z), abs=1e-4)
    assert probabilities(weighted, z) != pytest.approx(probabilities(quick(z, y), z), abs=1e-2)
    expected = metrics.accuracy_score(y, z.argmax(axis=1), sample_weight=weights)
    assert weighted.report(z, y, weights=weights).accuracy == pytest.approx(expected)


def test_a_target_sets_the_threshold(payments):
    p, y = payments["probabilities"], payments["labels"]
    version = quick(probabilities=p, labels=y, method="beta", target={"class": 1, "recall": 0.8})
    assert 0.8 < metrics.recall_score(y, version.predict(p).labels) < 0.86
    report = version.report(p, y)
    assert report.roc_auc == pytest.approx(metrics.roc_auc_score(y, p), abs=1e-4)
    assert "ROC-AUC" in str(report) and "average precision" in str(report)


def test_amounts_and_segments_reach_the_decisions(payments):
    costs = {"matrix": [[0, 20], [0, 20]], "per_amount": [[0, 0], [1, 0]]}
    version = calibrant.fit(**payments, costs=costs, objective="cost")
    assert set(version.metadata["needs"]) == {"amounts", "segments.channel"}
    p = payments["probabilities"]
    columns = {name: payments[name] for name in ("amounts", "segments")}
    found = version.predict(p, **columns, include="probabilities")
    assert np.array_equal(found.indices, found.probabilities[:, 1] * payments["amounts"] > 20)
    table = pd.DataFrame({"probability": p, "value": payments["amounts"], **payments["segments"]})
    assert version.predict(table, amounts="value").labels == found.labels
    assert "channel" in str(version.report(**payments))
    with pytest.raises(InputError, match="channel"):
        version.predict(p, amounts=payments["amounts"])


def test_tokens_fit_as_rows_in_groups_and_come_back_in_their_shape(outputs, tmp_path):
    z, y = outputs(600)
    y = np.where(np.arange(600) % 6 == 5, -100, y)
    version = quick(z.reshape(100, 6, 3), y.reshape(100, 6), coverage=0.9)
    kept = y >= 0
    by_hand = quick(z[kept], y[kept], groups=np.arange(600)[kept] // 6, coverage=0.9)
    assert version.metrics == by_hand.metrics
    found = version.predict(z.reshape(100, 6, 3), top_k=2, include=["probabilities", "sets"])
    flat = by_hand.predict(z, include="sets")
    assert (found.probabilities.shape, found.top_k.indices.shape) == ((100, 6, 3), (100, 6, 2))
    assert (found.labels[1], found.sets[1]) == (flat.labels[6:12], flat.sets[6:12])
    assert "590 more rows" in str(found)
    assert np.load(found.save(tmp_path / "tokens.npz"))["labels"].shape == (100, 6)


def test_a_multilabel_version_gives_each_row_its_tags(tmp_path):
    rng = np.random.default_rng(0)
    z = 2 * rng.normal(size=(400, 3)) - 1
    flags = rng.logistic(size=z.shape) < z
    tags = [[PETS[at] for at in np.flatnonzero(row)] for row in flags]
    version = calibrant.fit(3 * z, tags, classes=PETS, task="multilabel")
    found = version.predict(3 * z)
    flagged = found.probabilities > 0.5
    assert found.labels == [[PETS[at] for at in np.flatnonzero(row)] for row in flagged]
    assert found.confidences[0] == found.probabilities[0, found.indices[0]].tolist()
    report = version.report(3 * z, flags)
    assert report.micro_f1 == pytest.approx(metrics.f1_score(flags, flagged, average="micro"))
    assert "micro F1" in str(report) and "390 more rows" in str(found)
    numbered = calibrant.fit(3 * z, flags, task="multilabel")
    assert numbered.predict(3 * z).labels == found.indices


@pytest.mark.filterwarnings("ignore:.*validated")
def test_a_language_models_top_labels_lose_their_bias_without_labels(outputs):
    z, y = outputs(400)
    biased = log_softmax(z / 2 + [3, 0, -2], axis=1)
    rows = [{PETS[at]: row[at] for at in row.argsort()[-2:]} for row in biased]
    version = calibrant.fit(rows, classes=PETS, method="match-prior", prior="balanced")
    assert version.metrics is None and "match-prior" in str(version)
    assert np.mean(version.predict(rows).indices == y) > np.mean(biased.argmax(axis=1) == y) + 0.05


def test_rows_of_no_class_count_against_the_target(outputs):
    z, y = outputs(1500)
    labels = np.array([*PETS, "other"])[np.where(np.arange(1500) % 8, y, 3)]
    z = np.where((labels == "other")[:, None], z / 6, z)
    version = quick(z, labels, classes=PETS, out_of_scope="other", target_accuracy=0.9)
    found = version.predict(z)
    assert np.mean((found.labels == labels)[~found.abstain]) >= 0.9
    assert version.report(z, labels).abstention.accuracy.estimate >= 0.9


def test_requested_labels_reveal_a_failure_that_the_outputs_hide(outputs):
    (z, y), (new, truth) = outputs(), outputs(2000, seed=1)
    version, truth = quick(z, 10 * y + 5), np.where(np.arange(2000) % 2, truth, 0) * 10 + 5
    request = version.request_labels(new, rows=150, seed=0)
    measured = version.answer_labels(request, truth[request.rows])
    accuracy = np.mean(version.predict(new).labels == truth)
    assert measured.accuracy.low < accuracy < measured.accuracy.high < version.metrics.accuracy
    assert "From 150 labels" in str(measured)


def test_a_withheld_estimate_says_why(outputs):
    estimate = quick(*outputs()).estimate(np.tile([9.0, 0, -9], (500, 1)))
    assert estimate.accuracy is None and estimate.withheld[:30] in str(estimate)


def test_a_mistyped_argument_is_named(outputs):
    with pytest.raises(TypeError, match="Did you mean 'coverage'"):
        calibrant.fit(*outputs(), coverge=0.9)


def test_fitting_imports_neither_torch_nor_the_server():
    script = (
        "import calibrant, numpy as np, sys; y = np.arange(60) % 3;"
        "z = np.eye(3)[y] + np.sin(np.arange(180)).reshape(60, 3);"
        "calibrant.fit(z, y).report(z, y); print(*sys.modules)"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"torch", "fastapi", "sqlalchemy", "pyarrow"}.isdisjoint(imported)


@pytest.mark.filterwarnings("ignore:csada did not help")
def test_tensors_go_in_and_a_head_trains_where_torch_is_installed(outputs):
    torch = pytest.importorskip("torch")
    z, y = outputs(200)
    head, features = torch.nn.Linear(3, 3), torch.tensor(z, requires_grad=True)
    head.load_state_dict({"weight": torch.eye(3), "bias": torch.zeros(3)})
    options = {"costs": 1 - np.eye(3), "head": head, "params": {"steps": 4, "lambda": 1, "tau": 1}}
    version = quick(features=features, labels=torch.tensor(y), method="csada", **options)
    assert np.mean(version.predict(features).labels == y) > 0.6


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", [n for n, each in METHODS.items() if not each.trains])
def test_every_method_runs_on_the_oldest_numpy_too(outputs, method):
    needs = METHODS[method].needs
    z, y = outputs(150, classes := 2 if "binary" in needs else 4)
    tree = {"a": ["0"], "b": list(map(str, range(1, classes)))}
    model = {"counts": 4 ** np.arange(classes), "costs": 1 - np.eye(classes), "hierarchy": tree}
    model |= {"head": np.eye(classes), "prior": "balanced" if "prior" in needs else None}
    promises = {} if "prior" in needs else {"coverage": 0.9, "target_accuracy": 0.8}
    version = calibrant.fit(logits=z, features=z, labels=y, method=method, **model, **promises)
    found = version.predict(logits=z, features=z, top_k=2, include=version.metadata["includes"])
    assert np.mean(found.labels == y) > 0.5
    assert version.report(logits=z, features=z, labels=y).rows == 150
    assert not find_spec("onnx") or version.to_onnx().graph.node
