"""`calibrant worker`: one supervised worker."""

import secrets
import signal
import socket
import threading

from calibrant.logs import configure_logging
from calibrant.processes.children import Child
from calibrant.settings import Settings
from calibrant.storage.migrate import open_store


def work(settings: Settings) -> None:
    configure_logging(settings)
    open_store(settings).close()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    worker = start_worker(settings)
    stop.wait()
    worker.join()
    worker.raise_if_misconfigured()


def start_worker(settings: Settings) -> Child:
    worker_id = f"{socket.gethostname()}-{secrets.token_hex(4)}"
    return Child("worker", "calibrant.worker.main:work", settings, worker_id)
