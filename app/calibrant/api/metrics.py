"""Prometheus metrics: counts that each API process keeps, and gauges read from the database.

prometheus_client shares counts between processes through sparse mapped files, which kill a
process with SIGBUS once their disk is full. So the counts are kept in memory taken at the start.
"""

import logging
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing.sharedctypes import RawArray
from typing import Any, get_args

import numpy as np
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from calibrant.errors import UnavailableError
from calibrant.services.traffic import estimates
from calibrant.services.workers import service_metrics
from calibrant.storage.queue import Status
from calibrant.storage.store import Store

log = logging.getLogger(__name__)

BUCKETS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 60)
MOST_SERIES = 10_000
"""Label sets that one process counts, in 2.9 MB. The routes and statuses take a few hundred."""

_SERIES = np.dtype([("labels", "S160"), ("counts", "f8", len(BUCKETS) + 2)])
"""A metric's name and labels; then a count for each bucket and for +Inf, and last the sum."""


def shared_memory() -> Any:
    """Room for the counts of one API process. It can be passed to a child process."""
    return RawArray("b", MOST_SERIES * _SERIES.itemsize)


class _Counts(dict[tuple[object, ...], memoryview]):
    """This process's counts by their labels. Only its event loop writes, so there is no lock."""

    def attach(self, blocks: Sequence[Any], own: int) -> None:
        self.tables = [np.frombuffer(block, _SERIES) for block in blocks]
        self._own = self.tables[own]
        self.clear()

    def __missing__(self, labels: tuple[object, ...]) -> memoryview:
        name, names = " ".join(map(str, labels)).encode(), self._own["labels"]
        # A restarted process finds the rows of the one that it replaces.
        if len(rows := np.flatnonzero((names == name) | (names == b""))):
            names[rows[0]] = name
            counts = self._own["counts"][rows[0]]
        else:
            log.warning("There are over %d series, so %r is not counted", MOST_SERIES, name)
            counts = np.zeros(_SERIES["counts"].shape)
        return self.setdefault(labels, counts.data)

    def totals(self) -> dict[bytes, Any]:
        """The sums over all processes."""
        totals: dict[bytes, Any] = defaultdict(float)
        for table in self.tables:
            for name, counts in table[table["counts"].any(axis=1)]:
                totals[name] += counts
        return totals


_counts = _Counts()
_counts.attach([np.zeros(MOST_SERIES, _SERIES)], 0)


def share_counts(blocks: Sequence[Any], own: int) -> None:
    """Count in `blocks[own]` from now on, and report the sum of all `blocks`."""
    _counts.attach(blocks, own)


def time_request(method: str, route: str, status: int, seconds: float) -> None:
    counts: Any = _counts["request", method, route, status]
    counts[bisect_left(BUCKETS, seconds)] += 1
    counts[-1] += seconds


def count_rows(model: str, version: int, rows: int) -> None:
    _counts["rows", model, version][-1] += rows


def exposition(store: Store) -> bytes:
    """The counts of all this server's processes, dead ones included, then the shared state."""
    return generate_latest(_ProcessCounts()) + generate_latest(_SharedState(store))


class _ProcessCounts(Collector):
    def collect(self) -> list[Metric]:
        seconds = HistogramMetricFamily(
            "calibrant_request_seconds",
            "Time from a request's headers to the end of its reply.",
            labels=["method", "route", "status"],
        )
        rows = CounterMetricFamily(
            "calibrant_predicted_rows", "Rows predicted.", labels=["model", "version"]
        )
        bounds = [floatToGoString(bound) for bound in (*BUCKETS, np.inf)]  # type: ignore[no-untyped-call]
        for name, counts in _counts.totals().items():
            metric, *labels = name.decode().split()
            if metric == "rows":
                rows.add_metric(labels, counts[-1])
            else:
                buckets = list(zip(bounds, counts[:-1].cumsum(), strict=True))
                seconds.add_metric(labels, buckets, counts[-1])
        return [seconds, rows]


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
        state = service_metrics(self.store)
        jobs = [(status, state.jobs.get(status, 0)) for status in get_args(Status)]
        yield _gauges("jobs", "Jobs on record.", ["status"], jobs)
        yield _gauge("queue_wait_seconds", "Age of the oldest queued job.", state.longest_wait)
        yield _gauge("workers", "Workers that are alive.", state.workers)
        yield _gauges("live_version", "The live version.", ["model"], state.live_versions.items())
        families = {n: _gauges(n, meaning, [], []) for n, meaning in estimates.GAUGES.items()}
        for name, labels, value in estimates.gauges(self.store):
            families[name].add_sample(f"calibrant_{name}", labels, float(value))
        yield from families.values()


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return _gauges(name, meaning, [], [(value,)])


def _gauges(name: str, meaning: str, labels: list[str], rows: Iterable[tuple[Any, ...]]) -> Metric:
    family = GaugeMetricFamily(f"calibrant_{name}", meaning, labels=labels)
    for *names, value in rows:
        family.add_metric(list(map(str, names)), float(value))
    return family
