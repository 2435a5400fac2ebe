"""Prometheus metrics. With several API processes, each counts in a file that all can read."""

import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from calibrant.errors import UnavailableError
from calibrant.services.job_status import Status
from calibrant.services.service_metrics import vitals
from calibrant.services.traffic.estimates import latest_estimates
from calibrant.storage.store import Store

disable_created_metrics()  # type: ignore[no-untyped-call]

_registry = CollectorRegistry()
_seconds = Histogram(
    "calibrant_request_seconds",
    "Time from a request's headers to the end of its reply.",
    ["method", "route", "status"],
    buckets=(0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 60),
    registry=_registry,
)
_rows = Counter(
    "calibrant_predicted_rows", "Rows predicted.", ["model", "version"], registry=_registry
)

# `labels` takes a lock and rebuilds its key on every call, which the predict path would feel.
_seconds_of = lru_cache(maxsize=4096)(_seconds.labels)
_rows_of = lru_cache(maxsize=4096)(_rows.labels)


def time_request(method: str, route: str, status: int, seconds: float) -> None:
    _seconds_of(method, route, status).observe(seconds)


def count_rows(model: str, version: int, rows: int) -> None:
    _rows_of(model, version).inc(rows)


def exposition(store: Store) -> bytes:
    """The counts of all this server's processes, dead ones included, then the shared state."""
    counted: Collector = _registry
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        counted = MultiProcessCollector(None)  # type: ignore[no-untyped-call]
    return generate_latest(counted) + generate_latest(_SharedState(store))


class _SharedState(Collector):
    def __init__(self, store: Store) -> None:
        self.store = store

    def collect(self) -> list[Metric]:
        try:
            gauges = list(self._gauges())
        except UnavailableError:
            gauges = []
        return [_gauge("database_up", "Whether the database answers.", bool(gauges)), *gauges]

    def _gauges(self) -> Iterator[Metric]:
        state = vitals(self.store)
        jobs = [(status, state.jobs.get(status, 0)) for status in get_args(Status)]
        yield _gauges("jobs", "Jobs on record.", ["status"], jobs)
        yield _gauge("queue_wait_seconds", "Age of the oldest queued job.", state.longest_wait)
        yield _gauge("workers", "Workers that are alive.", state.workers)
        yield _gauges("live_version", "The live version.", ["model"], state.live_versions.items())
        yield _gauges(
            "estimated_accuracy",
            "Estimated accuracy on the latest window of live traffic.",
            ["model", "version"],
            latest_estimates(self.store),
        )


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return _gauges(name, meaning, [], [(value,)])


def _gauges(name: str, meaning: str, labels: list[str], rows: Iterable[tuple[Any, ...]]) -> Metric:
    family = GaugeMetricFamily(f"calibrant_{name}", meaning, labels=labels)
    for *names, value in rows:
        family.add_metric(list(map(str, names)), float(value))
    return family
