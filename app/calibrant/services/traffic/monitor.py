"""The one call that `predict` makes, and the threads that do everything else."""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.outputs import Outputs
from calibrant.errors import UnavailableError
from calibrant.limits import MIB
from calibrant.services.traffic import estimates, labels, windows
from calibrant.services.traffic.sampling import Buffer, RowId, Totals, join_outputs
from calibrant.services.traffic.upgrade import move_old_traffic
from calibrant.services.traffic.windows import Window
from calibrant.storage.store import Store

WRITE_SECONDS = 2.0
LONGEST_UNWRITTEN = 30.0
EXPIRE_SECONDS = 60.0
ESTIMATE_SECONDS = 30.0
LONGEST_BUSY = 120
"""How long estimates wait for a second in which they would hold up few predictions."""
REALISED_SECONDS = 5.0
DUTY = 0.005
"""The share of a process's time that each task may take. A slow one is repeated less often."""
_QUEUED_BYTES = 2 * MIB
"""A batch has a fixed cost of some 0.3 ms, and holds up other requests while it is joined."""
_REPLY_BYTES = 2000
"""About what a queued reply takes beside its outputs."""

log = logging.getLogger(__name__)


class Monitor:
    """Collects in memory. Use the store's own, from `monitor_for`."""

    def __init__(self, store: Store) -> None:
        self._settings = store.settings
        self._seconds = store.settings.traffic_window_seconds
        self._queue: list[tuple[Any, ...]] = []
        self._queued_bytes = 0
        self._began, self._opens, self._due = 0.0, 0, 0
        """When the queue was begun, and the start and end of the window that its rows are in."""
        self._buffers: dict[Window, Buffer] = {}
        self._totals: dict[Window, Totals] = {}
        self._unwritten: dict[Window, Buffer] = {}
        self._unestimated: dict[Window, None] = {}
        self._observing = threading.Lock()
        self._writing = threading.Lock()

    def observe(
        self,
        model_id: str,
        version: int,
        outputs: Outputs,
        indices: Vector,
        confidences: Vector,
        ids: Sequence[RowId] | None = None,
    ) -> None:
        """Note a reply. Small ones are queued, to be counted and sampled a batch at a time."""
        if time.time() >= self._due or self._queued_bytes >= _QUEUED_BYTES:
            with self._observing:
                self._empty_queue()
                self._began = time.time()
                self._opens = int(self._began) // self._seconds * self._seconds
                self._due = self._opens + self._seconds
        if (size := outputs.nbytes) > _QUEUED_BYTES // 16:
            with self._observing:
                self._buffer(model_id, version).add(outputs, indices, confidences, ids)
        elif size:
            width = None if outputs.features is None else outputs.features.shape[1]
            alike = model_id, version, ids is None, outputs.kind, width
            self._queue.append((alike, outputs, indices, confidences, ids))
            self._queued_bytes += size + _REPLY_BYTES

    def flush(self, store: Store, patience: float = -1) -> None:
        """Write all that has been observed. While the database is away it stays in memory.

        Gives up after `patience` seconds if an earlier write is still waiting for the database.
        """
        if not self._writing.acquire(timeout=patience):
            return
        try:
            self._forget_old_windows()
            self._write(store)
            with self._observing:
                self._empty_queue()
                self._unwritten, self._buffers = self._buffers, {}
                for window, buffer in self._unwritten.items():
                    self._totals[window] = buffer.earlier + buffer.totals()
            self._write(store)
        finally:
            self._writing.release()

    def forget(self, model_id: str) -> None:
        """Drop what is held for a model, so that its sample starts afresh."""
        with self._writing, self._observing:
            self._empty_queue()
            self._keep(lambda window: window.model_id != model_id)

    def next_to_estimate(self) -> Window | None:
        """The window that has waited longest since rows were added to it."""
        with self._writing:
            if (window := next(iter(self._unestimated), None)) is not None:
                del self._unestimated[window]
            return window

    def _buffer(self, model_id: str, version: int) -> Buffer:
        window = Window(model_id, version, self._opens)
        if window not in self._buffers:
            earlier = self._totals.get(window, Totals())
            self._buffers[window] = Buffer(self._settings, earlier, self._began)
        return self._buffers[window]

    def _empty_queue(self) -> None:
        """Needs `_observing`. Replies may be appended meanwhile, so only a slice is taken."""
        replies, groups = self._queue[:], defaultdict(list)
        del self._queue[: len(replies)]
        self._due = self._queued_bytes = 0
        for reply in replies:
            groups[reply[0]].append(reply)
        for (model_id, version, has_no_ids, *_), group in groups.items():
            _, outputs, indices, confidences, ids = zip(*group, strict=True)
            self._buffer(model_id, version).add(
                join_outputs(outputs, list(map(len, indices))),
                np.concatenate(indices),
                np.concatenate(confidences),
                None if has_no_ids else list(chain.from_iterable(ids)),
            )

    def _write(self, store: Store) -> None:
        while self._unwritten:
            window, buffer = self._unwritten.popitem()
            try:
                totals = windows.append(store, window, buffer)
            except UnavailableError:
                self._unwritten[window] = buffer
                raise
            if totals is None:  # Its traffic was deleted, so the sample starts afresh.
                self._totals.pop(window, None)
                continue
            self._totals[window], self._unestimated[window] = totals, None
            labels.apply_posts(store, window, buffer.began)
            windows.merge_if_due(store, window)

    def _forget_old_windows(self) -> None:
        """Bounds memory through a long outage."""
        oldest = time.time() - self._seconds - windows.UNWRITTEN_SECONDS
        with self._observing:
            self._empty_queue()
            held = (*self._buffers.items(), *self._unwritten.items())
            lost = sum(each.totals().served for window, each in held if window.opens < oldest)
            self._keep(lambda window: window.opens >= oldest)
        if lost:
            log.warning("Monitoring dropped %d rows that it could not write in time.", lost)

    def _keep(self, wanted: Callable[[Window], bool]) -> None:
        for held in (self._buffers, self._totals, self._unwritten, self._unestimated):
            for window in [window for window in held if not wanted(window)]:
                del held[window]


_monitors: WeakKeyDictionary[Store, Monitor] = WeakKeyDictionary()


def monitor_for(store: Store) -> Monitor | None:
    """This process's monitor; None when retention is turned off."""
    if store.settings.traffic_retention_days == 0:
        return None
    return _monitors.setdefault(store, Monitor(store))


def flush(store: Store, patience: float = -1) -> None:
    """Let a caller see at once what this process has served."""
    if monitor := monitor_for(store):
        monitor.flush(store, patience)


def clear(store: Store, name: str) -> None:
    """Delete all of a model's traffic, in storage and in this process."""
    model = windows.clear(store, name)
    if monitor := monitor_for(store):
        monitor.forget(model.id)


def expire(store: Store) -> None:
    """Apply the retention and the cap."""
    move_old_traffic(store)  # In case that failed at the start: its windows would look empty.
    windows.expire_posts(store)
    windows.expire(store)
    windows.expire_cache(store)


@contextmanager
def monitoring(store: Store) -> Iterator[None]:
    """Write, expire and estimate in the background, and write once more on the way out."""
    attempt(lambda: move_old_traffic(store))
    monitor, stop = monitor_for(store), threading.Event()
    if monitor is None:
        yield
        return

    def repeat(task: Callable[[], None], seconds: float, longest: float = math.inf) -> None:
        pause = min(seconds, ESTIMATE_SECONDS)
        while not stop.wait(pause):
            started = time.thread_time()
            attempt(task)
            pause = min(longest, max(seconds, (time.thread_time() - started) / DUTY))

    def estimate_some() -> None:
        _wait_for_idle(stop, min(LONGEST_BUSY, window_seconds // 4))
        deadline = time.thread_time() + ESTIMATE_SECONDS * DUTY
        while time.thread_time() < deadline and (window := monitor.next_to_estimate()):
            estimates.refresh(store, window)

    # The gauges show only recent windows, so however slow an estimate is, each window gets one.
    window_seconds = store.settings.traffic_window_seconds
    half_window = max(ESTIMATE_SECONDS, window_seconds / 2)
    for task in (
        (lambda: monitor.flush(store), WRITE_SECONDS, LONGEST_UNWRITTEN),
        (lambda: expire(store), min(EXPIRE_SECONDS, window_seconds), min(300, 5 * window_seconds)),
        (estimate_some, ESTIMATE_SECONDS, half_window),
        (lambda: estimates.refresh_realised(store), REALISED_SECONDS, half_window),
    ):
        threading.Thread(target=repeat, args=task, name="traffic", daemon=True).start()
    try:
        yield
    finally:
        stop.set()
        attempt(lambda: monitor.flush(store))


def _wait_for_idle(stop: threading.Event, seconds: int) -> None:
    for _ in range(seconds):
        before = time.process_time()
        if stop.wait(1) or time.process_time() - before < 0.5:
            return


def attempt(task: Callable[[], None]) -> None:
    """Run a task that will be tried again, and only log its failure."""
    try:
        task()
    except UnavailableError as error:
        log.debug("Monitoring waits for storage: %s", error)
    except Exception:
        log.exception("Monitoring failed, and will try again.")
