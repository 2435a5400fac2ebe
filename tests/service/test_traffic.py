"""Live traffic: through a real server, and with several monitors on one store."""

import time
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa

from calibrant.core.adjuster.inputs import Head
from calibrant.core.arrays import softmax
from calibrant.core.outputs import Outputs
from calibrant.errors import ConflictError, UnavailableError
from calibrant.services import datasets, models
from calibrant.services.traffic import labels, ledger, timeline
from calibrant.services.traffic.monitor import Monitor, monitor_for, monitoring
from calibrant.services.traffic.timeline import Span
from calibrant.storage.tables import Model, TrafficLabel, TrafficRow, TrafficWindow
from tests.support.server import eventually
from tests.support.shifts import CLASSES, accuracy, fit, register, rows, upload

TABLES = (TrafficWindow, TrafficRow, TrafficLabel)


@pytest.fixture(autouse=True)
def within_one_window():
    """Windows are aligned to the hour, and these tests expect theirs to be the only one."""
    if (left := 3600 - time.time() % 3600) < 20:
        time.sleep(left)


def predict(api, path, outputs, ids=None, **query):
    body = {kind: array.tolist() for kind, array in outputs.arrays.items()}
    reply = api.post(f"{path}/predict", json=body | ({"ids": ids} if ids else {}), params=query)
    return reply.raise_for_status().json()


def stored(store, model_id):
    with store.reading() as db:
        counts = (sa.select(sa.func.count()).where(each.model_id == model_id) for each in TABLES)
        return [db.scalar(count) for count in counts]


def test_traffic_is_estimated_then_labelled_then_refitted_on(server, api, model_name):
    path, data = register(api, model_name), rows(1500, seed=1, signal=0.6, features=True)
    fit(server, path)
    ids = [f"row {n}" for n in range(len(data))]
    served = predict(api, path, data.outputs, ids)

    (window,) = api.get(f"{path}/traffic").json()["windows"]
    assert (window["version"], window["rows"], window["sampled_rows"]) == (1, 1500, 1500)
    assert window["mean_confidence"] == pytest.approx(np.mean(served["confidences"]))
    assert window["predicted_mix"] == pytest.approx(np.bincount(served["indices"]) / 1500)
    assert window["drift"]["kind"] == "other"
    assert window["realised_accuracy"] is None
    gauge = f'calibrant_estimated_accuracy{{model="{model_name}",version="1"}}'
    assert f"{gauge} {window['accuracy']['estimate']}" in api.get("/metrics").text

    late = {"ids": [*ids[:1000], "never sent"], "labels": [CLASSES[y] for y in data.labels[:1001]]}
    assert api.post(f"{path}/traffic/labels", json=late).json() == {
        "received": 1001,
        "matched": 1000,
    }
    (labelled,) = api.get(f"{path}/traffic").json()["windows"]
    first = replace(data, outputs=data.outputs[:1000], labels=data.labels[:1000])
    assert labelled["realised_accuracy"]["estimate"] == accuracy(first)
    assert labelled["accuracy"] == window["accuracy"]

    made = api.post(f"{path}/traffic/datasets", json={"name": "live"}).json()
    assert (made["rows"], made["labelled_rows"], made["features"]) == (1000, 1000, 8)
    assert api.get(f"{path}/datasets/live/report?version=0").json()["accuracy"] == pytest.approx(
        accuracy(first)
    )
    fit(server, path, dataset="live")

    assert api.get(f"{path}/traffic").json()["warnings"] == []
    api.delete(f"{path}/datasets/val").raise_for_status()
    upload(api, model_name, "val", rows(seed=3))
    for route in ("traffic", "datasets/live/ood-estimate?version=1"):
        assert "'val' has been replaced" in api.get(f"{path}/{route}").json()["warnings"][0]


def test_the_raw_model_needs_a_reference_and_takes_mixed_inputs(api, model_name):
    path, data = register(api, model_name), rows(600, seed=2, features=True)
    predict(api, path, data.outputs[:300])
    predict(api, path, Outputs(data.outputs.logits[300:]))
    predict(api, path, Outputs(probabilities=softmax(data.outputs.logits[:10])))
    bare = api.get(f"{path}/traffic").json()
    assert bare["windows"][0]["accuracy"] is None
    assert "`reference`" in bare["warnings"][0]
    (window,) = api.get(f"{path}/traffic?reference=val").json()["windows"]
    assert window["accuracy"]["estimate"] == pytest.approx(accuracy(data), abs=0.04)
    assert not window["drift"]["drifted"]
    for query in ("version=1", "since=2200-01-01T00:00:00", "until=2001-01-01T00:00:00Z"):
        assert api.get(f"{path}/traffic?{query}").json()["windows"] == []


def test_labels_are_checked_replaced_and_withdrawn(api, pets):
    path = f"/v1/models/{pets}"
    predict(api, path, Outputs(np.array([[3.0, 0, 0], [0, 3.0, 0]])), [7, 8])

    def realised(ids, labels):
        api.post(f"{path}/traffic/labels", json={"ids": ids, "labels": labels}).raise_for_status()
        (window,) = api.get(f"{path}/traffic").json()["windows"]
        return window["labelled_rows"], window["realised_accuracy"]["estimate"]

    assert realised([7, "8"], ["cat", "cat"]) == (2, 0.5)
    assert realised([8], [1]) == (2, 1.0)
    for wrong, code in [(["cow"], "unknown_label"), (["cat", "dog"], "length_mismatch")]:
        reply = api.post(f"{path}/traffic/labels", json={"ids": [7], "labels": wrong})
        assert (reply.status_code, reply.json()["code"]) == (422, code)
    assert realised([7], [None]) == (1, 1.0)


@pytest.mark.parametrize("what", ["", "/traffic"])
def test_deleting_the_model_or_its_traffic_leaves_nothing(server, api, model_name, what):
    path = register(api, model_name)
    predict(api, path, rows(5).outputs, list("abcde"))
    api.post(f"{path}/traffic/labels", json={"ids": ["a"], "labels": [0]}).raise_for_status()
    with server.store.reading() as db:
        model_id = db.scalar(sa.select(Model.id).filter_by(name=model_name))
    assert stored(server.store, model_id) == [1, 5, 1]
    predict(api, path, rows(5).outputs)
    api.delete(path + what).raise_for_status()
    register(api, model_name)
    assert api.get(f"{path}/traffic").json()["windows"] == []
    assert stored(server.store, model_id) == [0, 0, 0]
    assert api.post(f"{path}/traffic/datasets", json={"name": "x"}).json()["code"] == "no_traffic"


def test_nothing_is_kept_when_retention_is_off(start_server):
    api = start_server(worker=False, traffic_retention_days=0).api
    path = register(api, "quiet")
    predict(api, path, rows(50).outputs)
    found = api.get(f"{path}/traffic").json()
    assert (found["enabled"], found["windows"]) == (False, [])
    assert api.post(f"{path}/traffic/labels", json={"ids": [1], "labels": [0]}).status_code == 409


@pytest.fixture
def model(store):
    store.settings = store.settings.model_copy(update={"traffic_sample_rows": 500})
    with store.writing() as db:
        db.add(row := Model(name="m", classes=["even", "odd"]))
    return row


def serve(monitor, model, numbers):
    """Each row's id and first logit are its number."""
    numbers = np.array(numbers)
    outputs = Outputs(np.column_stack([numbers, -numbers]).astype(np.float32))
    monitor.observe(model.id, 0, outputs, numbers % 2, np.full(len(numbers), 0.75), numbers)


def sampled(store):
    with store.reading() as db:
        found = db.execute(sa.select(TrafficRow.row_id, TrafficRow.payload)).all()
    assert all(int(name) == np.frombuffer(payload, "<f4")[0] for name, payload in found)
    return np.array([int(name) for name, _ in found])


def test_processes_merge_into_exact_totals_and_one_fair_bounded_sample(store, model):
    busy, quiet = Monitor(store), Monitor(store)
    for start in range(0, 40_000, 4000):
        serve(busy, model, range(start, start + 3000))
        for number in range(start + 3000, start + 4000):
            serve(quiet, model, [number])
        busy.flush(store)
        if start % 12_000 == 0:
            quiet.flush(store)
    (window,) = timeline.get(store, "m", Span(), None, 5).windows
    assert (window.rows, window.mean_confidence, window.predicted_mix) == (40_000, 0.75, [0.5, 0.5])
    numbers = sampled(store)
    assert window.sampled_rows == len(numbers) == pytest.approx(500, abs=110)
    assert np.mean(numbers % 4000 >= 3000) == pytest.approx(0.25, abs=0.1)
    assert np.mean(numbers < 20_000) == pytest.approx(0.5, abs=0.11)


def test_wide_rows_are_bounded_by_bytes(store, model):
    store.settings = store.settings.model_copy(update={"traffic_sample_mb": 1})
    monitor, wide = Monitor(store), Outputs(features=np.ones((1000, 2**12), np.float32))
    monitor.observe(model.id, 0, wide, np.zeros(1000, int), np.ones(1000))
    monitor.flush(store)
    assert stored(store, model.id)[1] == pytest.approx(64, abs=40)


def test_a_label_may_come_before_its_row_and_keeps_the_row_from_being_thinned_out(store, model):
    elsewhere = Monitor(store)
    serve(elsewhere, model, range(10))
    assert labels.post(store, "m", range(10), ["even"] * 10).matched == 0
    elsewhere.flush(store)
    serve(elsewhere, model, range(10, 100_000))
    elsewhere.flush(store)
    (window,) = timeline.get(store, "m", Span(), None, 5).windows
    assert (window.labelled_rows, window.realised_accuracy.estimate) == (10, 0.5)


def test_deleted_traffic_does_not_come_back_from_another_process(store, model):
    elsewhere = Monitor(store)
    serve(elsewhere, model, range(10))
    timeline.clear(store, "m")
    elsewhere.flush(store)
    assert stored(store, model.id) == [0, 0, 0]
    serve(elsewhere, model, [10])
    elsewhere.flush(store)
    assert sampled(store).tolist() == [10]


def test_new_classes_do_not_discard_labelled_traffic(store, model):
    serve(monitor_for(store), model, [1])
    labels.post(store, "m", [1], ["odd"])
    with pytest.raises(ConflictError, match="labelled traffic"):
        models.register(store, "m", ["odd", "even"])


def test_a_slow_estimate_does_not_put_off_the_next_for_longer_than_a_window(
    store, model, monkeypatch
):
    def served_and_estimated():
        serve(monitor_for(store), model, [1])
        monitor_for(store).flush(store)
        return len(estimated) >= 2

    def slow_estimate(*_):
        estimated.append(None)

    estimated = []
    store.settings = store.settings.model_copy(update={"traffic_window_seconds": 1})
    monkeypatch.setattr("calibrant.services.traffic.monitor.ESTIMATE_SECONDS", 0.05)
    monkeypatch.setattr(time, "thread_time", lambda: 60.0 * len(estimated))
    with monitoring(store, slow_estimate):
        eventually(served_and_estimated, 20)


def test_rows_that_are_given_up_on_are_logged(store, model, monkeypatch, caplog):
    monitor, now = Monitor(store), time.time()
    serve(monitor, model, range(7))
    monkeypatch.setattr(time, "time", lambda: now + 86400)
    monitor.flush(store)
    assert "dropped 7 rows" in caplog.text


def test_features_of_an_old_head_cost_only_their_own_window_its_estimate(store, monkeypatch):
    model, data = models.register(store, "m", CLASSES), rows(100, features=True)
    datasets.add(store, "m", "val", Outputs(data.outputs.logits), data.labels)
    models.put_resource(store, model, "head", Head(np.eye(5, 6, dtype="f4"), np.zeros(5, "f4")))
    now = time.time()
    for hours, outputs in enumerate([Outputs(features=data.outputs.features), rows(100).outputs]):
        monkeypatch.setattr(time, "time", lambda hours=hours: now + hours * 3600)
        monitor_for(store).observe(model.id, 0, outputs, data.labels, np.ones(100))
        found = timeline.get(store, "m", Span(), "val", 5)
    assert [window.accuracy is None for window in found.windows] == [True, False]
    assert "the head reads 6" in found.warnings[0]


def test_rows_wait_in_memory_while_the_database_is_away(store, model, monkeypatch):
    def away():
        raise UnavailableError("database_unavailable", "Away.")

    monitor = Monitor(store)
    with monkeypatch.context() as patch:
        patch.setattr(store, "writing", away)
        for start in (0, 100):
            serve(monitor, model, range(start, start + 100))
            with pytest.raises(UnavailableError):
                monitor.flush(store)
    monitor.flush(store)
    assert sorted(sampled(store)) == list(range(200))


def test_windows_and_their_labels_expire(store, model, monkeypatch):
    monitor, now = Monitor(store), time.time()
    for days, numbers in [(0, range(3)), (6, range(3, 5))]:
        monkeypatch.setattr(time, "time", lambda days=days: now + days * 86400)
        serve(monitor, model, numbers)
        monitor.flush(store)
        labels.post(store, "m", numbers, ["odd"] * len(numbers))
    ledger.expire(store)
    assert stored(store, model.id) == [2, 5, 5]
    monkeypatch.setattr(time, "time", lambda: now + 8 * 86400)
    ledger.expire(store)
    assert stored(store, model.id) == [1, 2, 2]
