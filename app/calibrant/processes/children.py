"""Child processes that are restarted when they die, and that never outlive their parent."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from contextlib import suppress
from pkgutil import resolve_name

from calibrant.errors import CalibrantError, InputError
from calibrant.logs import configure_logging
from calibrant.settings import Settings

log = logging.getLogger(__name__)

STEADY_SECONDS = 10
"""A child that dies sooner than this waits longer, each time, before it is restarted."""

MISCONFIGURED = 78
"""The exit status of a child with a bad setting. On its first start, its parent stops too."""


class Child:
    """Runs `target`, given as `module:function` so that the parent need not import it."""

    def __init__(self, name: str, target: str, settings: Settings, *arguments: object) -> None:
        self._name = name
        self._arguments = (target, settings, *arguments)
        self._stop_timeout = settings.drain_seconds + 5
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._misconfigured = False
        self._process = self._start()
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)
        self._supervisor.start()

    def stop(self) -> None:
        """Ask it to finish its work, and not to come back."""
        with self._lock:
            if not self._stopping.is_set():
                self._stopping.set()
                self._process.terminate()

    def join(self) -> None:
        self.stop()
        self._supervisor.join(self._stop_timeout)
        self._process.kill()
        self._supervisor.join()

    def raise_if_misconfigured(self) -> None:
        if self._misconfigured:
            raise InputError("bad_setting", f"The {self._name} cannot start.", "The log says why.")

    def _start(self) -> multiprocessing.process.BaseProcess:
        process = multiprocessing.get_context("spawn").Process(target=_run, args=self._arguments)
        process.start()
        return process

    def _supervise(self) -> None:
        pause = 0.0
        while True:
            started = time.monotonic()
            self._process.join()
            # A GPU that fails later must not take the predictions of `serve` with it.
            if self._process.exitcode == MISCONFIGURED and not pause:
                self._misconfigured = True
                os.kill(os.getpid(), signal.SIGTERM)
                return
            steady = time.monotonic() - started > STEADY_SECONDS
            pause = 0.1 if steady else min(max(2 * pause, 0.1), STEADY_SECONDS)
            if self._stopping.wait(pause):
                return
            log.error(
                "The %s ended with status %s; restarting it", self._name, self._process.exitcode
            )
            with self._lock:
                if self._stopping.is_set():
                    return
                with suppress(OSError):  # With no memory to fork, try again after a longer pause.
                    self._process = self._start()


def _run(target: str, settings: Settings, *arguments: object) -> None:
    # Ctrl-C reaches the whole group; the parent decides what it means.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    configure_logging(settings)
    try:
        resolve_name(target)(settings, *arguments)
    except Exception as error:
        log.error("%s", error, exc_info=not isinstance(error, CalibrantError))
        os._exit(MISCONFIGURED if isinstance(error, InputError) else 1)


def _die_with_parent() -> None:
    """The parent holds one end of a pipe, which the kernel closes however the parent ends."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
