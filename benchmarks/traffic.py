"""Late labels under each kind of selection, and the storage of a busy week."""

import argparse
import tempfile
import threading
import time
from contextlib import closing
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.support.service import running_server
from benchmarks.support.timing import best_time, print_table, seconds
from calibrant.core.outputs import Outputs
from calibrant.core.shift.late_labels import realised_metrics
from calibrant.services import audit, models
from calibrant.services.traffic import labels, monitor, timeline
from calibrant.services.traffic.windows import Span
from calibrant.settings import Settings
from calibrant.storage.migrate import open_store
from tests.support.late_labels import SELECTIONS, SPEC, served

METRICS = ("accuracy", "precision", "recall", "cost")


def selection_row(selection, draws):
    """Over rare and common positives, and a weak and a strong model."""
    kinds, errors, covered = [], [], {name: [] for name in METRICS}
    for at, (share, separation, _) in enumerate(product((0.02, 0.2), (1, 2.5), range(draws))):
        rows, truth = served(selection, 1000 + at, share=share, separation=separation)
        found, right = realised_metrics(rows, SPEC, 1), truth == rows.decided
        cost = SPEC.costs.between(truth, rows.decided)
        kinds.append(found.label_sample)
        each = right, right[rows.decided == 1], right[truth == 1], cost
        for name, values in zip(METRICS, each, strict=True):
            if interval := getattr(found, name):
                covered[name].append(interval.low <= values.mean() <= interval.high)
        estimate = found.accuracy.estimate if found.accuracy else np.nan
        errors.append(100 * abs(np.array([right[rows.labelled].mean(), estimate]) - right.mean()))
    plain, ours = np.array(errors).T
    given = ours[~np.isnan(ours)]
    return [
        selection,
        " / ".join(f"{kinds.count(k) / len(kinds):.0%}" for k in ("fair", "weighted", "unfair")),
        f"{plain.mean():.1f}",
        f"{given.mean():.1f}" if len(given) else "withheld",
        *(f"{np.mean(each):.0%}" if each else "" for each in covered.values()),
    ]


def storage(hours):
    """One version with 1,000 classes fills its sample, with ids, in every hour."""
    logits = np.random.default_rng(0).standard_normal((2000, 1000), np.float32)
    reply, now = (Outputs(logits), logits.argmax(axis=1), np.full(2000, 0.5)), time.time()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(open_store(Settings(data_dir=folder))) as store,
    ):
        model = models.register(store, "m", [f"c{n}" for n in range(1000)])
        for hour in range(hours):
            with patch("time.time", return_value=now - 3600 * (hours - hour)):
                ids = list(range(2000 * hour, 2000 * (hour + 1)))
                monitor.monitor_for(store).observe(model.id, 0, *reply, ids)
                monitor.flush(store)
        monitor.expire(store)
        yield ["on disk", f"{size(folder):,.0f} MB"]
        yield ["in the database", f"{size(folder, 'calibrant.db*'):,.1f} MB"]
        for name, work in {
            "posting one label": lambda: labels.post(store, "m", [7], [0]),
            "reading the timeline": lambda: timeline.get(store, "m", Span()),
        }.items():
            yield [name, seconds(best_time(work)[0])]

        def write():
            with store.writing() as db:
                audit.record(db, "benchmark", None)

        taken, longest = longest_wait(lambda: monitor.clear(store, "m"), write)
        yield ["deleting it all", seconds(taken)]
        yield ["the slowest other write meanwhile", seconds(longest)]
        yield ["on disk afterwards", f"{size(folder):,.1f} MB"]


def many_labels(count=100_000):
    with running_server() as server:
        api, path, ids = server.api, "/v1/models/m", [f"order-{n}" for n in range(count)]
        api.put(path, json={"classes": SPEC.classes}).raise_for_status()
        scores = np.random.default_rng(0).beta(1, 4, count).tolist()
        api.post(f"{path}/predict", json={"probabilities": scores, "ids": ids}).raise_for_status()
        post = api.build_request(
            "POST", f"{path}/traffic/labels", json={"ids": ids, "labels": ["ok"] * count}
        )
        taken, longest = longest_wait(
            lambda: api.send(post).raise_for_status(),
            lambda: api.post(f"{path}/predict", json={"probabilities": [0.1]}).raise_for_status(),
        )
    yield [f"posting {count:,} labels over HTTP", seconds(taken)]
    yield ["the slowest prediction meanwhile", seconds(longest)]


def longest_wait(work, probe):
    """The time of `work`, and of the slowest of the probes that run beside it."""
    taken = []
    thread = threading.Thread(target=lambda: taken.append(best_time(work, 1)[0]))
    thread.start()
    waits = [best_time(probe, 1)[0]]
    while thread.is_alive():
        time.sleep(0.002)
        waits.append(best_time(probe, 1)[0])
    return taken[0], max(waits)


def size(folder, pattern="*"):
    return sum(path.stat().st_size for path in Path(folder).rglob(pattern)) / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=50, help="of each of four models")
    parser.add_argument("--hours", type=int, default=168)
    options = parser.parse_args()
    if options.draws:
        header = ["labelled rows", "fair / weighted / unfair", "plain error", "error"]
        rows = (selection_row(selection, options.draws) for selection in SELECTIONS)
        print_table([*header, *(f"{name} covered" for name in METRICS)], rows)
    if options.hours:
        print_table([f"{options.hours} busy hours", ""], [*storage(options.hours), *many_labels()])


if __name__ == "__main__":
    main()
