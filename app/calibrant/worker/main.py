"""A worker: DBOS hands it jobs, and other threads report progress and recover jobs."""

import gc
import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from dbos import DBOS, DBOSPortableJSONSerializer

from calibrant.errors import UnavailableError
from calibrant.logs import logging_failures
from calibrant.services import maintenance, workers
from calibrant.settings import Settings
from calibrant.storage import queue
from calibrant.storage.store import Store
from calibrant.tuning import tune_for_arrays
from calibrant.worker import gpu
from calibrant.worker.runner import Runner

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.2
JOB_NICENESS = 5
BEATS_PER_TIMEOUT = 5


def work(settings: Settings, worker_id: str) -> None:
    """Run jobs until SIGTERM. A process that reuses a dead one's id takes over its job at once."""
    tune_for_arrays()
    store = Store(settings)
    heartbeat = Heartbeat(store, worker_id)
    if not settings.device.startswith("cuda"):
        # Jobs need not warn of having no worker while it loads. A GPU must first prove itself.
        with suppress(UnavailableError):
            heartbeat.beat()
    heartbeat.device = gpu.working_device(settings.device)
    _repeat(heartbeat.beat, heartbeat.interval)
    from calibrant.worker.jobs import JOBS  # Only now: the first heartbeat need not wait for it.

    runner = Runner(store, worker_id, heartbeat.device, JOBS, heartbeat.stop)

    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    gc.freeze()  # The collection after each job then passes over all that was imported.
    _launch(store, runner)
    _repeat(runner.report, REPORT_SECONDS)
    _repeat(heartbeat.recover_jobs, heartbeat.interval, until=stop)
    _repeat(partial(maintenance.sweep, store), settings.orphan_seconds, until=stop)
    log.info(
        "Worker %s is ready, on %s, for %s", worker_id, heartbeat.device, store.engine.url.database
    )
    stop.wait()
    _drain(store, runner, heartbeat)


class Heartbeat:
    """Tells the others that this worker is alive, and requeues the jobs of those that are not."""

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
            workers.record_heartbeat(self.store, self.worker_id, self.device)
            if self._has_lapsed():
                # What silenced this worker, such as an outage, may have silenced the others too.
                self._trusted_from = time.monotonic() + self.timeout
            self._last_beat = time.monotonic()

    def recover_jobs(self) -> None:
        dead = workers.dead_with_jobs(self.store)
        if dead and not self._has_lapsed() and time.monotonic() >= self._trusted_from:
            log.warning("Queueing again the jobs of dead workers: %s", ", ".join(dead))
            DBOS.recover_workflows(dead)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            workers.deregister(self.store, self.worker_id)

    def _has_lapsed(self) -> bool:
        return time.monotonic() - self._last_beat > self.timeout / 2


def _launch(store: Store, runner: Runner) -> None:
    DBOS(
        config={
            "name": queue.APPLICATION,
            "application_version": queue.APPLICATION_VERSION,
            "executor_id": runner.worker_id,
            "system_database_url": store.engine.url.render_as_string(hide_password=False),
            "sys_db_pool_size": 5,
            "serializer": DBOSPortableJSONSerializer(),
            "run_migrations": False,
            "enable_otlp": False,
            "log_level": "WARNING",
        }
    )

    @DBOS.workflow(name=queue.WORKFLOW, max_recovery_attempts=queue.MOST_RUNS - 1)
    def run_job(job_id: str) -> None:
        _lower_priority()
        runner.run(job_id)

    DBOS.launch()
    DBOS.register_queue(queue.QUEUE, worker_concurrency=1, polling_interval_sec=0.1)


def _lower_priority() -> None:
    """Put predictions on this machine before fits. On Linux only this thread is slowed."""
    if os.name == "posix":
        os.nice(max(JOB_NICENESS - os.nice(0), 0))


def _drain(store: Store, runner: Runner, heartbeat: Heartbeat) -> None:
    """Let the current job finish if it is quick; otherwise queue it again, with no run used up."""
    log.info("Worker %s is stopping", runner.worker_id)
    DBOS.destroy(workflow_completion_timeout_sec=int(store.settings.drain_seconds))
    with suppress(UnavailableError):
        workers.requeue_jobs(store, runner.worker_id)
        heartbeat.stop()
    log.info("Worker %s has stopped", runner.worker_id)
    store.close()
    os._exit(0)  # An unfinished job's thread would otherwise keep the process, and its GPU.


def _repeat(
    work: Callable[[], object], seconds: float, until: threading.Event | None = None
) -> None:
    def loop() -> None:
        while not (until and until.is_set()):
            with logging_failures():
                work()
            time.sleep(seconds)

    threading.Thread(target=loop, daemon=True).start()
