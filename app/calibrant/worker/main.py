"""A worker: DBOS hands it jobs, and threads beside that keep the queue honest."""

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
from calibrant.services import upkeep, workers
from calibrant.settings import Settings
from calibrant.storage import queue
from calibrant.storage.store import Store
from calibrant.tuning import tune_for_arrays
from calibrant.worker.heartbeat import Heartbeat
from calibrant.worker.jobs import JOBS
from calibrant.worker.runner import Runner

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.2
JOB_NICENESS = 5


def work(settings: Settings, worker_id: str) -> None:
    """Run jobs until SIGTERM. A process that reuses a dead one's id takes over its job at once."""
    tune_for_arrays()
    store = Store(settings)
    heartbeat = Heartbeat(store, worker_id)
    _repeat(heartbeat.beat, heartbeat.interval)
    heartbeat.device = _device(settings.device)
    runner = Runner(store, worker_id, heartbeat.device, JOBS)

    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    heartbeat.beat()
    gc.freeze()  # The collection after each job then passes over all that was imported.
    _launch(store, runner)
    _repeat(runner.report, REPORT_SECONDS)
    _repeat(heartbeat.rescue, heartbeat.interval, until=stop)
    _repeat(partial(upkeep.sweep, store), settings.orphan_seconds, until=stop)
    log.info(
        "Worker %s is ready, on %s, for %s", worker_id, heartbeat.device, store.engine.url.database
    )
    stop.wait()
    _drain(store, runner, heartbeat)


def _device(asked: str) -> str:
    if asked == "cpu":
        return asked
    from calibrant.training.devices import resolve_device

    return resolve_device(asked)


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
        _give_way()
        runner.run(job_id)

    DBOS.launch()
    DBOS.register_queue(queue.QUEUE, worker_concurrency=1, polling_interval_sec=0.1)


def _give_way() -> None:
    """Put predictions on this machine before fits. On Linux only this thread is slowed."""
    if os.name == "posix":
        os.nice(max(JOB_NICENESS - os.nice(0), 0))


def _drain(store: Store, runner: Runner, heartbeat: Heartbeat) -> None:
    """Let the current job finish if it is quick; otherwise queue it again, with no run used up."""
    log.info("Worker %s is stopping", runner.worker_id)
    DBOS.destroy(workflow_completion_timeout_sec=int(store.settings.drain_seconds))
    with suppress(UnavailableError):
        workers.hand_back(store, runner.worker_id)
        heartbeat.stop()
    log.info("Worker %s has stopped", runner.worker_id)
    store.close()
    os._exit(0)  # An unfinished job's thread would otherwise keep the process, and its GPU.


def _repeat(
    work: Callable[[], object], seconds: float, until: threading.Event | None = None
) -> None:
    def loop() -> None:
        while not (until and until.is_set()):
            try:
                work()
            except UnavailableError as error:
                log.debug("Background work is waiting: %s", error)
            except Exception:
                log.exception("Background work failed")
            time.sleep(seconds)

    threading.Thread(target=loop, daemon=True).start()
