"""Tell the others that this worker lives, and rescue the jobs of those that do not."""

import logging
import threading
import time

from dbos import DBOS

from calibrant.services import workers
from calibrant.storage.store import Store

log = logging.getLogger(__name__)

BEATS_PER_TIMEOUT = 5


class Heartbeat:
    def __init__(self, store: Store, worker_id: str) -> None:
        self.store = store
        self.worker_id = worker_id
        self.device = store.settings.device
        self.timeout = store.settings.worker_timeout_seconds
        self.interval = self.timeout / BEATS_PER_TIMEOUT
        self._lock = threading.Lock()
        self._stopped = False
        self._last_beat = time.monotonic()
        self._trusted_from = 0.0

    def beat(self) -> None:
        with self._lock:
            if self._stopped:
                return
            workers.beat(self.store, self.worker_id, self.device)
            if self._has_lapsed():
                # What silenced this worker, such as an outage, may have silenced the others too.
                self._trusted_from = time.monotonic() + self.timeout
            self._last_beat = time.monotonic()

    def rescue(self) -> None:
        dead = workers.dead_with_jobs(self.store)
        if dead and not self._has_lapsed() and time.monotonic() >= self._trusted_from:
            log.warning("Queueing again the jobs of dead workers: %s", ", ".join(dead))
            DBOS.recover_workflows(dead)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            workers.sign_off(self.store, self.worker_id)

    def _has_lapsed(self) -> bool:
        return time.monotonic() - self._last_beat > self.timeout / 2
