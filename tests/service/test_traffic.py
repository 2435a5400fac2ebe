"""Live traffic: through a real server, and with several monitors on one store."""

import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from calibrant.core.adjuster.inputs import Head
from calibrant.core.arrays import softmax
from calibrant.core.outputs import Outputs
from calibrant.errors import ConflictError, UnavailableError
from calibrant.results.records import Timeline
from calibrant.services import datasets, maintenance, models
from calibrant.services.traffic import estimates, labels, monitor, timeline, windows
from calibrant.services.traffic.monitor import Monitor, monitor_for, monitoring
from calibrant.services.traffic.sampling import SampledRows
from calibrant.services.traffic.windows import DAY, Span
from calibrant.settings import Settings
from calibrant.storage.migrate import open_store
from calibrant.storage.store import used_blobs
from calibrant.storage.tables import Model, TrafficWindow
from tests.support.server import eventually
from tests.support.shifts import BINARY, CLASSES, accuracy, binary, fit, register, rows, upload


@pytest.fixture(autouse=True)
def within_one_window():
    """Windows are aligned to the hour, and these tests expect theirs to be the only one."""
    if (left := 3600 - time.time() % 3600) < 20:
        time.sleep(left)


def predict(api, path, outputs, ids=None, **columns):
    body = {kind: array.tolist() for kind, array in outputs.arrays.items()} | columns
    reply = api.post(f"{path}/predict", json=body | ({"ids": ids} if ids else {}))
    return reply.raise_for_status().json()


def label(api, path, ids, truth, **query):
    body = {"ids": np.array(ids, object).tolist(), "labels": np.array(truth, object).tolist()}
    reply = api.post(f"{path}/traffic/labels", json=body, params=query)
    assert reply.is_success, reply.text
    return reply.json()


def only_window(api, path):
    (window,) = api.get(f"{path}/traffic").raise_for_status().json()["windows"]
    return window


def gauges(api, model):
    """A model's gauges, by their name and any label besides the model and the version."""
    return {
        " ".join([sample.name.removeprefix("calibrant_"), *list(more.values())]): sample.value
        for family in text_string_to_metric_families(api.get("/metrics").text)
        for sample in family.samples
        if sample.labels.get("model") == model
        for more in [{k: v for k, v in sample.labels.items() if k not in ("model", "version")}]
    }


def refresh(store, name):
    """As the server does every 30 seconds."""
    for stored in windows.read(store, Span().of(store, models.get(store, name))):
        estimates.refresh(store, windows.Window.of(stored.row))


def covers(interval, truth):
    return interval["low"] <= truth <= interval["high"]


@pytest.fixture
def fraud(api, model_name):
    api.put(f"/v1/models/{model_name}", json={"classes": BINARY.classes}).raise_for_status()
    return f"/v1/models/{model_name}"


def test_traffic_is_estimated_then_labelled_then_refitted_on(server, api, model_name):
    path, data = register(api, model_name), rows(1500, seed=1, signal=0.6, features=True)
    fit(server, path)
    ids = [f"row {n}" for n in range(len(data))]
    served = predict(api, path, data.outputs, ids)

    window = only_window(api, path)
    assert (window["version"], window["rows"], window["sampled_rows"]) == (1, 1500, 1500)
    assert window["mean_confidence"] == pytest.approx(np.mean(served["confidences"]))
    assert window["predicted_mix"] == pytest.approx(np.bincount(served["indices"]) / 1500)
    assert window["drift"]["kind"] == "other"
    assert "outputs_changed" in window["states"]
    assert window["realised_accuracy"] is None
    found = gauges(api, model_name)
    assert found["estimated_accuracy"] == window["accuracy"]["estimate"]
    assert (found["drift other"], found["decision_rate cat"]) == (1, window["predicted_mix"][0])
    assert 0 <= found["estimate_age_seconds"] < 600

    names = [CLASSES[y] for y in data.labels[:1001]]
    reply = label(api, path, [*ids[:1000], "never sent"], names)
    assert reply == {"received": 1001, "matched": 1000, "reused": 0, "warnings": []}
    labelled = only_window(api, path)
    first = replace(data, outputs=data.outputs[:1000], labels=data.labels[:1000])
    assert labelled["realised_accuracy"]["estimate"] == accuracy(first)
    assert (labelled["accuracy"], labelled["label_sample"]) == (window["accuracy"], "fair")
    estimates.refresh_realised(server.store)
    label(api, path, ids[:1], names[:1])  # The gauge must not lapse until it is next refreshed.
    assert gauges(api, model_name)["realised_accuracy"] == accuracy(first)

    made = api.post(f"{path}/traffic/datasets", json={"name": "live"}).json()
    assert (made["rows"], made["labelled_rows"], made["features"]) == (1000, 1000, 8)
    assert (made["row_columns"], made["promotion_refusal"]) == ([], None)
    report = api.get(f"{path}/datasets/live/report?version=0").json()
    assert report["accuracy"] == pytest.approx(accuracy(first))

    assert api.get(f"{path}/traffic").json()["warnings"] == []
    api.delete(f"{path}/datasets/val").raise_for_status()
    refresh(server.store, model_name)
    assert "estimate_age_seconds" in gauges(api, model_name)
    upload(api, model_name, "val", rows(seed=3))
    for route in ("traffic", "datasets/live/ood-estimate?version=1"):
        assert "'val' has been replaced" in api.get(f"{path}/{route}").json()["warnings"][0]


def test_a_stuck_model_exports_its_state_and_no_accuracy(server, api, model_name, fraud):
    upload(api, model_name, "val", binary(0.3, seed=0))
    fit(server, fraud)
    predict(api, fraud, binary(0.3, seed=1, count=100).outputs)
    assert only_window(api, fraud)["states"] == []
    assert {"estimated_accuracy", "estimated_recall_low"} <= set(gauges(api, model_name))

    predict(api, fraud, Outputs(np.tile([0.0, -7.0], (3000, 1))))
    window, found = only_window(api, fraud), gauges(api, model_name)
    assert (window["states"], window["accuracy"]) == (["withheld"], None)
    assert "stuck" in window["withheld"]
    assert found["estimate_withheld"] == 1
    assert not [name for name in found if name.startswith("estimated_")]


@pytest.mark.parametrize("task", ["multiclass", "multilabel"])
def test_a_stuck_model_is_found_without_a_reference(server, api, model_name, task):
    path = f"/v1/models/{model_name}"
    api.put(path, json={"classes": BINARY.classes, "task": task}).raise_for_status()

    def after(score, count):
        predict(api, path, Outputs(np.tile([1.0, score], (count, 1))))
        states = only_window(api, path)["states"]
        refresh(server.store, model_name)
        found = gauges(api, model_name)
        assert "estimate_age_seconds" not in found
        return states, found.get("estimate_withheld")

    assert after(-20, 999) == ([], None)
    assert after(-20, 1) == (["withheld"], 1)
    assert after(-21, 1) == ([], 0)  # The same decision, and as confident, but another score.


def test_labels_for_only_the_reviewed_alerts_give_precision_and_promote_nothing(server, api, fraud):
    data, ids = binary(0.05, seed=1, count=6000, separation=1.0), np.arange(6000)
    eager = Outputs(data.outputs.logits + np.float32([0, 3]))
    flagged = np.array(predict(api, fraud, eager, ids.tolist())["indices"]) == 1
    truth, precision = np.mean(flagged == data.labels), data.labels[flagged].mean()
    assert truth > precision + 0.3

    label(api, fraud, ids[flagged], data.labels[flagged])
    window = only_window(api, fraud)
    assert (window["label_sample"], window["realised_accuracy"]) == ("unfair", None)
    assert window["realised_precision"]["estimate"] == pytest.approx(precision)
    assert window["realised_recall"] is None
    assert "not a fair sample" in api.get(f"{fraud}/traffic").json()["warnings"][-1]
    api.post(f"{fraud}/traffic/datasets", json={"name": "alerts"}).raise_for_status()
    body = {"dataset": "alerts", "method": "vector", "promote": True}
    result = server.wait(api.post(f"{fraud}/fits", json=body))["result"]
    assert (result["promoted"], result["live"]) == (False, 0)
    assert "not a fair sample" in result["reason"]

    audited = ~flagged & (ids % 10 == 0)
    label(api, fraud, ids[audited], data.labels[audited])
    (found,) = api.get(f"{fraud}/traffic").json()["realised"]
    assert found["label_sample"] == "weighted"
    assert covers(found["accuracy"], truth)
    assert covers(found["recall"], flagged[data.labels == 1].mean())
    made = api.post(f"{fraud}/traffic/datasets", json={"name": "both"}).json()
    assert (made["row_columns"], made["promotion_refusal"]) == (["weights"], None)


def test_reused_ids_are_detected_and_retries_are_not(api, model_name):
    path, ids = register(api, model_name), list(range(300))
    first, second = rows(300, seed=1), rows(300, seed=2)
    for _ in range(2):
        predict(api, path, first.outputs, ids)
    assert label(api, path, ids[:100], first.labels[:100])["reused"] == 0
    assert api.post(f"{path}/traffic/datasets", json={"name": "once"}).json()["rows"] == 100

    predict(api, path, second.outputs, ids)
    reply = label(api, path, ids, second.labels)
    assert reply["reused"] == pytest.approx(300, abs=3)
    assert "reused" in reply["warnings"][0]
    window = only_window(api, path)
    assert (window["reused_ids"], window["realised_accuracy"]) == (reply["reused"], None)
    made = api.post(f"{path}/traffic/datasets", json={"name": "twice"}).json()
    assert "reused" in made["promotion_refusal"]


def test_retries_add_no_evidence(api, model_name):
    path, data, ids = register(api, model_name), rows(200, seed=1), list(range(200))

    def found():
        label(api, path, ids[:60], data.labels[:60])
        (window,) = api.get(f"{path}/traffic?reference=val").json()["windows"]
        realised, p_value = window["realised_accuracy"], window["drift"]["other_p_value"]
        assert (window["labelled_rows"], window["label_sample"]) == (60, "fair")
        return realised["low"], realised["high"], window["accuracy"]["low"], p_value

    predict(api, path, data.outputs, ids)
    once = found()
    predict(api, path, data.outputs[np.tile(ids, 9)], ids * 9)
    assert found() == pytest.approx(once, rel=0.01)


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

    def realised(ids, truth, **query):
        label(api, path, ids, truth, **query)
        window = only_window(api, path)
        return window["labelled_rows"], (window["realised_accuracy"] or {}).get("estimate")

    assert realised([7, "8"], ["cat", "cat"]) == (2, 0.5)
    assert realised([8], [1.0]) == (2, 1.0)
    for ids, wrong, code in [
        ([7], ["cow"], "unknown_label"),
        ([7], [{"cat": 1}], "unknown_label"),
        ([7], ["cat", "dog"], "length_mismatch"),
        ([[7]], ["cat"], "invalid_request"),
    ]:
        reply = api.post(f"{path}/traffic/labels", json={"ids": ids, "labels": wrong})
        assert (reply.status_code, reply.json()["code"]) == (422, code)
    assert realised([7], ["cow"], out_of_scope="cow") == (2, 0.5)
    assert realised([7], [None]) == (1, 1.0)
    assert realised([8], [None]) == (0, None)


def test_row_columns_travel_with_their_rows(api, model_name, fraud):
    costs = {"matrix": [[0, 2], [0, 0]], "per_amount": [[0, 0], [1, 0]]}
    api.put(f"{fraud}/costs", json=costs).raise_for_status()
    data, amounts = binary(0.3, seed=1, count=60), np.arange(60.0)
    for part in (range(1), range(1, 60)):
        columns = {"amounts": list(part), "segments": {"shop": [f"s{n % 3}" for n in part]}}
        predict(api, fraud, data.outputs[np.array(part)], list(part), **columns)
    label(api, fraud, range(60), data.labels)
    flagged = data.outputs.logits.argmax(axis=1) == 1
    cost = np.mean(np.where(data.labels, ~flagged * amounts, 2 * flagged))
    assert only_window(api, fraud)["realised_cost"]["estimate"] == pytest.approx(cost)

    made = api.post(f"{fraud}/traffic/datasets", json={"name": "served"}).json()
    assert made["row_columns"] == ["amounts", "segments.shop"]
    report = api.get(f"{fraud}/datasets/served/report").json()
    assert report["segments"]["shop"]["s1"]["accuracy"] == np.mean((flagged == data.labels)[1::3])


def test_costs_that_have_lost_a_versions_action_price_nothing(server, api, model_name, fraud):
    costs = {"actions": ["review"], "matrix": [[0, 5, 1], [5, 0, 1]]}
    api.put(f"{fraud}/costs", json=costs).raise_for_status()
    upload(api, model_name, "val", data := binary(0.3, seed=0, count=300))
    fit(server, fraud, objective="cost", promote=False)
    api.put(f"{fraud}/live", json={"version": 1}).raise_for_status()
    predict(api, fraud, data.outputs, list(range(300)))
    label(api, fraud, range(300), data.labels)
    assert gauges(api, model_name)["decision_rate review"] > 0
    assert None not in map(only_window(api, fraud).get, ("cost", "realised_cost"))
    for other in (costs | {"actions": ["block"]}, {"matrix": [[0, 1], [5, 0]]}):
        api.put(f"{fraud}/costs", json=other).raise_for_status()
        window = only_window(api, fraud)
        assert window["cost"] is window["realised_cost"] is None
        api.post(f"{fraud}/traffic/label-requests", json={"seed": 10**30}).raise_for_status()


def test_tags_have_rates_and_late_labels(api, model_name):
    path, names = f"/v1/models/{model_name}", ["red", "round", "ripe"]
    api.put(path, json={"classes": names, "task": "multilabel"}).raise_for_status()
    rng = np.random.default_rng(0)
    truth = rng.random((200, 3)) < [0.6, 0.3, 0.1]
    logits = rng.normal(size=(200, 3)) + 3 * (truth - 0.5)
    predict(api, path, Outputs(logits[:1]), [0])
    predict(api, path, Outputs(logits[1:]), list(range(1, 200)))
    lists = [[name for name, has in zip(names, row, strict=True) if has] for row in truth]
    api.post(f"{path}/traffic/labels", json={"ids": list(range(200)), "labels": lists})

    window, given = only_window(api, path), logits > 0
    assert window["predicted_mix"] == pytest.approx(given.mean(axis=0))
    assert gauges(api, model_name)["decision_rate ripe"] == given[:, 2].mean()
    assert window["realised_accuracy"]["estimate"] == np.mean((given == truth).all(axis=1))
    assert window["realised_precision"]["estimate"] == pytest.approx(truth[given].mean())
    assert window["realised_recall"]["estimate"] == pytest.approx(given[truth].mean())
    printed = str(Timeline(api.get(f"{path}/traffic").json()))
    assert "micro precision" in printed
    assert "`estimate`" not in printed
    assert api.post(f"{path}/traffic/datasets", json={"name": "x"}).json()["labelled_rows"] == 200
    assert (
        api.post(f"{path}/traffic/label-requests", json={}).json()["code"] == "not_for_multilabel"
    )


@pytest.mark.parametrize("source", ["datasets/today", "traffic"])
def test_a_label_request_measures_rows_that_have_no_labels(api, model_name, fraud, source):
    data = binary(0.3, seed=1, count=3000, signal=0.5)
    upload(api, model_name, "today", data, labelled=False)
    predict(api, fraud, data.outputs, list(range(1000, 4000)))
    requests = f"{fraud}/{source}/label-requests"

    def measured(count):
        request = api.post(requests, json={"rows": count, "seed": 0}).json()
        chosen = np.array(request["ids"]) - 1000 if source == "traffic" else request["rows"]
        assert len(set(chosen)) == min(count, 3000)
        body = {"labels": [BINARY.classes[y] for y in data.labels[chosen]]}
        return request["id"], api.put(f"{requests}/{request['id']}", json=body).json()

    assert measured(5000)[1]["accuracy"]["estimate"] == pytest.approx(accuracy(data))
    number, found = measured(100)
    assert found["accuracy"]["estimate"] == pytest.approx(accuracy(data), abs=0.2)
    assert (found["labelled_rows"], found["target_class"]) == (100, "fraud")
    path = f"{fraud}/label-requests/{number}"
    assert api.put(path, json={"labels": ["ok"]}).json()["code"] == "wrong_length"
    assert api.get(path).json()["metrics"] == found
    api.delete(f"{fraud}/traffic" if source == "traffic" else path).raise_for_status()
    assert api.get(path).json()["code"] == "label_request_not_found"


def files_with(store, text):
    """Reading SQLite's files here would release this process's locks on them, so it is dumped."""
    with store.reading() as db:
        tables = TrafficWindow.metadata.sorted_tables
        dump = repr([db.execute(table.select()).all() for table in tables])
    found = ["the database"] * (text in dump)
    for path in (store.settings.data_dir / "blobs").glob("*-*"):
        with suppress(FileNotFoundError):
            found += [path.name] * (text.encode() in path.read_bytes())
    return found


@pytest.mark.parametrize("what", ["", "/traffic"])
def test_deleting_the_model_or_its_traffic_leaves_no_id(server, api, model_name, what):
    path, secret = register(api, model_name), f"customer-of-{model_name}"
    predict(api, path, rows(5).outputs, [f"{secret}-{n}" for n in range(5)])
    label(api, path, [f"{secret}-0"], [0])
    api.post(f"{path}/traffic/label-requests", json={}).raise_for_status()
    assert len(found := files_with(server.store, secret)) == 2
    assert "the database" not in found
    predict(api, path, rows(5).outputs)
    api.delete(path + what).raise_for_status()
    assert files_with(server.store, secret) == []
    register(api, model_name)
    found = api.get(f"{path}/traffic").json()
    assert (found["windows"], found["stored_bytes"]) == ([], 0)
    assert api.post(f"{path}/traffic/datasets", json={"name": "x"}).json()["code"] == "no_traffic"


def test_the_timeline_is_read_while_nothing_can_be_written(server, api, pets):
    predict(api, f"/v1/models/{pets}", Outputs(np.eye(3)))
    only_window(api, f"/v1/models/{pets}")
    with server.store.writing() as db:
        db.execute(sa.select(TrafficWindow).with_for_update())
        predict(api, f"/v1/models/{pets}", Outputs(np.eye(3)))
        assert only_window(api, f"/v1/models/{pets}")["rows"] == 3
    assert eventually(lambda: only_window(api, f"/v1/models/{pets}")["rows"] == 6)


@pytest.fixture
def model(store):
    configure(store, traffic_sample_rows=500)
    with store.writing() as db:
        db.add(row := Model(name="m", classes=["even", "odd"]))
    return row


@pytest.fixture
def travel(monkeypatch):
    """Call it with a number of days from now."""
    now = time.time()
    return lambda days: monkeypatch.setattr(time, "time", lambda: now + days * DAY)


def configure(store, **settings):
    store.settings = store.settings.model_copy(update=settings)


def serve(watcher, model, numbers, every=2, with_ids=True):
    """Each row's id and first logit are its number, and one in `every` is decided as odd."""
    numbers = np.array(numbers)
    outputs = Outputs(np.column_stack([numbers, -numbers]).astype(np.float32))
    decided, ids = (numbers % every == 1).astype(int), numbers.tolist() if with_ids else None
    watcher.observe(model.id, 0, outputs, decided, np.full(len(numbers), 0.75), ids)


def kept(store):
    """The numbers of the rows that are kept whole."""
    parts = [part for stored in windows.read(store, sa.true()) for part in stored.parts]
    with store.reading() as db:
        assert used_blobs(db) == set(store.blobs.backend.listing())
    if not (parts := [part for part in parts if part.outputs.arrays]):
        return np.zeros(0, int)
    found = SampledRows.join(parts)
    numbers, has_id = found.outputs.logits[:, 0].astype(int), found.keys != 0
    assert found[has_id].row_ids() == numbers[has_id].tolist()
    return np.sort(numbers)


def shown(store):
    monitor.flush(store)
    return timeline.get(store, "m", Span()).windows


def test_nothing_is_kept_when_retention_is_off(store, model):
    configure(store, traffic_retention_days=0)
    assert monitor_for(store) is None
    assert not timeline.get(store, "m", Span()).enabled
    with pytest.raises(ConflictError, match="keeps no traffic"):
        labels.post(store, "m", [1], [0])


def test_processes_merge_into_exact_totals_and_one_fair_bounded_sample(store, model, travel):
    busy, quiet = Monitor(store), Monitor(store)
    for start in range(0, 40_000, 2000):
        serve(busy, model, range(start, start + 1500))
        for number in range(start + 1500, start + 2000):
            serve(quiet, model, [number])
        busy.flush(store)
        if start % 6000 == 2000:
            quiet.flush(store)
    (stored,) = windows.read(store, sa.true())
    assert len(stored.files) <= 16
    travel(1)
    monitor.expire(store)
    (window,) = shown(store)
    assert (window.rows, window.mean_confidence, window.predicted_mix) == (40_000, 0.75, [0.5, 0.5])
    numbers = kept(store)
    assert window.sampled_rows == len(numbers) == pytest.approx(500, abs=110)
    assert np.mean(numbers % 2000 >= 1500) == pytest.approx(0.25, abs=0.1)
    assert np.mean(numbers < 20_000) == pytest.approx(0.5, abs=0.11)


def test_wide_rows_are_bounded_by_bytes(store, model):
    configure(store, traffic_sample_mb=1)
    wide = Outputs(features=np.ones((1000, 2**12), np.float32))
    monitor_for(store).observe(model.id, 0, wide, np.zeros(1000, int), np.ones(1000))
    assert shown(store)[0].sampled_rows == pytest.approx(64, abs=40)


def test_every_rare_alert_is_kept_for_a_label_that_comes_weeks_later(store, model, travel):
    configure(store, traffic_sample_rows=10_000)
    for start in range(0, 200_000, 20_000):
        serve(monitor_for(store), model, range(start, start + 20_000), every=19)
    serve(monitor_for(store), model, range(-50, 0), with_ids=False)
    monitor.flush(store)
    travel(45)
    monitor.expire(store)
    assert shown(store) == []
    assert kept(store).min() >= 0

    alerts = list(range(1, 200_000, 19))
    assert labels.post(store, "m", alerts, ["odd"] * len(alerts)).matched == len(alerts) == 10_527
    labels.post(store, "m", range(0, 200_000, 19), ["odd", "even"] * 5263 + ["even"])
    travel(1000)
    monitor.expire(store)
    (window,) = shown(store)
    assert window.labelled_rows == len(kept(store)) > len(alerts)
    assert window.realised_accuracy.estimate == pytest.approx(0.526, abs=0.1)
    assert window.realised_precision.estimate == 1


def test_unlabelled_windows_expire_and_labelled_rows_never_do(store, model, travel):
    for days, numbers, with_ids in [(0, range(3), True), (1, [3], False), (2, [4, 5], True)]:
        travel(days)
        serve(monitor_for(store), model, numbers, with_ids=with_ids)
        monitor.flush(store)
    labels.post(store, "m", [1], ["odd"])
    for days, left, count in [(6, [0, 1, 2, 3, 4, 5], 3), (10, [0, 1, 2, 4, 5], 2), (93, [1], 1)]:
        travel(days)
        monitor.expire(store)
        assert (kept(store).tolist(), len(list(windows.read(store, sa.true())))) == (left, count)
    assert labels.make_dataset(store, "m", "old", Span()).labelled_rows == 1
    labels.post(store, "m", [1], [None])
    travel(94)
    monitor.expire(store)
    assert store.blobs.backend.listing().keys() == {datasets.stored_file(store, "m", "old").name}


def test_the_cap_drops_old_common_rows_first_and_never_labelled_ones(store, model, travel):
    configure(store, traffic_sample_rows=10_000)
    for day in range(4):
        travel(day)
        serve(monitor_for(store), model, range(day * 10_000, (day + 1) * 10_000), every=20)
        monitor.flush(store)
    labels.post(store, "m", [0], ["even"])

    def under(megabytes):
        configure(store, traffic_total_mb=megabytes)
        monitor.expire(store)
        return timeline.get(store, "m", Span()), kept(store)

    found, numbers = under(1.3)
    assert 2**19 < found.stored_bytes <= 1.3 * 2**20
    assert set(numbers) >= {0, *range(1, 40_000, 20), *range(30_000, 40_000)}
    assert "dropped early" in " ".join(found.warnings)
    found, numbers = under(1e-6)
    assert numbers.tolist() == [0]
    assert [window.rows for window in found.windows] == [10_000] * 4


def test_a_label_may_come_before_its_row_and_keeps_it_from_being_thinned(store, model, travel):
    elsewhere = Monitor(store)
    serve(elsewhere, model, range(30))
    assert labels.post(store, "m", range(30), ["even", "odd"] * 15).matched == 0
    labels.post(store, "m", [0], ["odd"])
    elsewhere.flush(store)
    serve(elsewhere, model, range(30, 100_000))
    elsewhere.flush(store)
    travel(1)
    monitor.expire(store)
    (window,) = shown(store)
    assert window.labelled_rows == 30
    assert window.realised_accuracy.estimate == pytest.approx(29 / 30)


def test_a_label_that_comes_while_its_window_is_thinned_is_not_lost(store, model, monkeypatch):
    serve(monitor_for(store), model, range(10))
    monitor.flush(store)
    (stored,), merged = windows.read(store, sa.true()), windows.merged

    def label_then_merge(parts):
        monkeypatch.undo()
        assert labels.post(store, "m", [3], ["odd"]).matched == 1
        return merged(parts)

    monkeypatch.setattr(windows, "merged", label_then_merge)
    windows.thin(store, windows.Window.of(stored.row), windows.Kept.NONE)
    assert kept(store).tolist() == [3]


def test_a_backup_holds_the_rows_and_their_labels(store, model, tmp_path):
    serve(monitor_for(store), model, range(10))
    monitor.flush(store)
    labels.post(store, "m", range(10), ["odd"] * 10)
    assert maintenance.backup(store, tmp_path / "backup") == maintenance.damaged(store) == []
    with closing(open_store(Settings(data_dir=tmp_path / "restored"))) as restored:
        maintenance.restore(tmp_path / "backup", restored)
        assert shown(restored) == shown(store)
        assert kept(restored).tolist() == list(range(10))


def test_replicas_on_a_bucket_share_rows_and_forget_deleted_ones(s3, tmp_path):
    shared = {"database_url": f"sqlite:///{tmp_path}/shared.db", "storage_url": s3.new_bucket()}
    with ExitStack() as stack:
        one, other = (
            stack.enter_context(closing(open_store(Settings(data_dir=tmp_path / name, **shared))))
            for name in "ab"
        )
        model = models.register(one, "m", ["even", "odd"])
        for replica, numbers in ((one, range(5)), (other, range(5, 10))):
            serve(monitor_for(replica), model, numbers)
            monitor.flush(replica)
        assert labels.post(one, "m", range(10), ["odd"] * 10).matched == 10
        assert shown(other)[0].realised_accuracy.estimate == 0.5
        monitor.clear(one, "m")
        assert list((tmp_path / "b" / "cache").iterdir())
        monitor.expire(other)
        assert other.blobs.backend.listing() == {}
        assert not list(tmp_path.glob("?/cache/*"))


def test_deleted_traffic_does_not_come_back_from_another_process(store, model):
    elsewhere = Monitor(store)
    serve(elsewhere, model, range(10))
    monitor.clear(store, "m")
    elsewhere.flush(store)
    assert (shown(store), kept(store).tolist()) == ([], [])
    serve(elsewhere, model, [10])
    elsewhere.flush(store)
    assert kept(store).tolist() == [10]


def test_new_classes_do_not_discard_labelled_traffic(store, model):
    serve(monitor_for(store), model, [1])
    monitor.flush(store)
    labels.post(store, "m", [1], ["odd"])
    with pytest.raises(ConflictError, match="labelled traffic"):
        models.register(store, "m", ["odd", "even"])


def test_the_rates_of_many_classes_are_bounded(store):
    model, decided = models.register(store, "m", [f"c{n}" for n in range(300)]), np.arange(301)
    outputs = Outputs(np.zeros((301, 300), np.float32))
    monitor_for(store).observe(model.id, 0, outputs, decided.clip(max=299), np.ones(301))
    monitor.flush(store)
    rates = [gauge for gauge in estimates.gauges(store) if gauge.name == "decision_rate"]
    assert (len(rates), rates[0].labels["decision"], rates[0].value) == (50, "c299", 2 / 301)


def test_a_slow_estimate_does_not_put_off_the_next_for_longer_than_a_window(
    store, model, monkeypatch
):
    def served_and_estimated():
        serve(monitor_for(store), model, [1])
        monitor.flush(store)
        return len(estimated) >= 2

    estimated = []
    configure(store, traffic_window_seconds=1)
    monkeypatch.setattr(monitor, "ESTIMATE_SECONDS", 0.05)
    monkeypatch.setattr(estimates, "refresh", lambda *_: estimated.append(None))
    monkeypatch.setattr(time, "thread_time", lambda: 60.0 * len(estimated))
    with monitoring(store):
        eventually(served_and_estimated, 20)


def test_estimates_wait_for_an_idle_second_but_not_for_ever(monkeypatch):
    waits, cpu = [], iter([0, 1, 1, 2, 2, 2.1, *range(99)])
    monkeypatch.setattr(time, "process_time", lambda: next(cpu))
    for most, total in ((10, 3), (4, 7)):
        monitor._wait_for_idle(SimpleNamespace(wait=waits.append), most)
        assert len(waits) == total


def test_rows_that_are_given_up_on_are_logged(store, model, travel, caplog):
    serve(monitor_for(store), model, range(7))
    travel(1)
    monitor.flush(store)
    assert "dropped 7 rows" in caplog.text


def test_features_of_an_old_head_cost_only_their_own_window_its_estimate(store, travel):
    model, data = models.register(store, "m", CLASSES), rows(100, features=True)
    datasets.add(store, "m", "val", Outputs(data.outputs.logits), data.labels)
    models.put_resource(store, model, "head", Head(np.eye(5, 6, dtype="f4"), np.zeros(5, "f4")))
    for days, outputs in enumerate([Outputs(features=data.outputs.features), rows(100).outputs]):
        travel(days)
        monitor_for(store).observe(model.id, 0, outputs, data.labels, np.ones(100))
        monitor.flush(store)
    found = timeline.get(store, "m", Span(), "val")
    assert [window.accuracy is None for window in found.windows] == [True, False]
    assert "the head reads 6" in found.warnings[0]


def test_rows_wait_in_memory_while_the_database_is_away(store, model, monkeypatch):
    def away():
        raise UnavailableError("database_unavailable", "Away.")

    watcher = Monitor(store)
    with monkeypatch.context() as patch:
        patch.setattr(store, "writing", away)
        for start in (0, 100):
            serve(watcher, model, range(start, start + 100))
            with pytest.raises(UnavailableError):
                watcher.flush(store)
    watcher.flush(store)
    assert (
        sum(len(part) for stored in windows.read(store, sa.true()) for part in stored.parts) == 200
    )
