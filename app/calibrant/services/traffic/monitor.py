"""The one call that `predict` makes, and the thread that does everything else."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from calibrant.core.arrays import Vector
from calibrant.core.outputs import Outputs
from calibrant.errors import UnavailableError
from calibrant.limits import MIB
from calibrant.services.traffic import ledger
from calibrant.services.traffic.tally import RowIds, Tally, Window
from calibrant.storage.store import Store

WRITE_SECONDS = 2.0
LONGEST_UNWRITTEN = 30.0
EXPIRE_SECONDS = 300.0
ESTIMATE_SECONDS = 30.0
DUTY = 0.005
"""The share of a process's time that each chore may take. A slow one is repeated less often."""

log = logging.getLogger(__name__)


class Monitor:
    """Collects in memory. Use the store's own, from `monitor_for`."""

    def __init__(self, store: Store) -> None:
        self._settings = store.settings
        self._seconds = store.settings.traffic_window_seconds
        self._tallies: dict[Window, Tally] = {}
        self._loads: dict[Window, float] = {}
        self._unwritten: dict[Window, Tally] = {}
        self._unestimated: dict[Window, None] = {}
        self._tallying = threading.Lock()
        self._writing = threading.Lock()

    def observe(
        self,
        model_id: str,
        version: int,
        outputs: Outputs,
        indices: Vector,
        confidences: Vector,
        ids: RowIds | None = None,
    ) -> None:
        """Note a reply, in about a microsecond. The rows that are sampled are copied."""
        key = (model_id, version, int(time.time()) // self._seconds * self._seconds)
        with self._tallying:
            tally = self._tallies.get(key)  # type: ignore[call-overload]  # A Window is a tuple.
            if tally is None:
                tally = self._open(Window(*key))
            tally.add(outputs, indices, confidences, ids)

    def flush(self, store: Store) -> None:
        """Write all that has been observed. While the database is away it stays in memory."""
        with self._writing:
            self._forget_old_windows()
            self._write(store)
            with self._tallying:
                self._unwritten, self._tallies = self._tallies, {}
                for window, tally in self._unwritten.items():
                    self._loads[window] = tally.earlier_load + tally.load
            self._write(store)

    def forget(self, model_id: str) -> None:
        """Drop what is held for a model, so that its sample starts afresh."""
        with self._writing, self._tallying:
            self._keep(lambda window: window.model_id != model_id)

    def next_to_estimate(self) -> Window | None:
        """The window that has waited longest since rows were added to it."""
        with self._writing:
            if (window := next(iter(self._unestimated), None)) is not None:
                del self._unestimated[window]
            return window

    def _open(self, window: Window) -> Tally:
        rows, size = self._settings.traffic_sample_rows, self._settings.traffic_sample_mb * MIB
        tally = self._tallies[window] = Tally(rows, size, self._loads.get(window, 0.0))
        return tally

    def _write(self, store: Store) -> None:
        while self._unwritten:
            window, tally = self._unwritten.popitem()
            try:
                self._loads[window] = ledger.write(store, window, tally)
            except UnavailableError:
                self._unwritten[window] = tally
                raise
            self._unestimated[window] = None

    def _forget_old_windows(self) -> None:
        """Bounds memory through a long outage."""
        oldest = time.time() - self._seconds - ledger.LABEL_PATIENCE_SECONDS
        with self._tallying:
            held = (*self._tallies.items(), *self._unwritten.items())
            lost = sum(tally.served for window, tally in held if window.opens < oldest)
            self._keep(lambda window: window.opens >= oldest)
        if lost:
            log.warning("Monitoring dropped %d rows that it could not write in time.", lost)

    def _keep(self, wanted: Callable[[Window], bool]) -> None:
        for held in (self._tallies, self._loads, self._unwritten, self._unestimated):
            for window in [window for window in held if not wanted(window)]:
                del held[window]


_monitors: WeakKeyDictionary[Store, Monitor] = WeakKeyDictionary()


def monitor_for(store: Store) -> Monitor | None:
    """This process's monitor; None when retention is turned off."""
    if store.settings.traffic_retention_days == 0:
        return None
    return _monitors.setdefault(store, Monitor(store))


def flush(store: Store) -> None:
    """Let a caller see at once what this process has served."""
    if monitor := monitor_for(store):
        monitor.flush(store)


@contextmanager
def monitoring(store: Store, estimate: Callable[[Store, Window], None]) -> Iterator[None]:
    """Write, expire and estimate in the background, and write once more on the way out."""
    monitor, stop = monitor_for(store), threading.Event()
    if monitor is None:
        yield
        return

    def repeat(chore: Callable[[], None], seconds: float, longest: float = math.inf) -> None:
        pause = min(seconds, ESTIMATE_SECONDS)
        while not stop.wait(pause):
            started = time.thread_time()
            _attempt(chore)
            pause = min(longest, max(seconds, (time.thread_time() - started) / DUTY))

    def estimate_some() -> None:
        deadline = time.thread_time() + ESTIMATE_SECONDS * DUTY
        while time.thread_time() < deadline and (window := monitor.next_to_estimate()):
            estimate(store, window)

    # The gauge shows only recent windows, so however slow an estimate is, each window gets one.
    window_seconds = store.settings.traffic_window_seconds
    for chore in (
        (lambda: monitor.flush(store), WRITE_SECONDS, LONGEST_UNWRITTEN),
        (lambda: ledger.expire(store), min(EXPIRE_SECONDS, window_seconds)),
        (estimate_some, ESTIMATE_SECONDS, max(ESTIMATE_SECONDS, window_seconds / 2)),
    ):
        threading.Thread(target=repeat, args=chore, name="traffic", daemon=True).start()
    try:
        yield
    finally:
        stop.set()
        _attempt(lambda: monitor.flush(store))


def _attempt(chore: Callable[[], None]) -> None:
    try:
        chore()
    except UnavailableError as error:
        log.debug("Monitoring waits for the database: %s", error)
    except Exception:
        log.exception("Monitoring failed, and will try again.")
