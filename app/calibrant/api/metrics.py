"""What the API processes count. With several, each writes a file that any of them can read."""

import os
from functools import lru_cache

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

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


def counted() -> Collector:
    """The figures of all this server's processes, those that have died included."""
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        return MultiProcessCollector(None)  # type: ignore[no-untyped-call]
    return _registry
