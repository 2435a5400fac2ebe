"""`calibrant serve` and `calibrant worker`: start the processes, and keep them running."""

import asyncio
import gc
import logging
import multiprocessing
import os
import secrets
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from calibrant.errors import CalibrantError, ConflictError, InputError
from calibrant.logs import configure_logging
from calibrant.services import keys
from calibrant.settings import Settings
from calibrant.storage.database import database_file, database_url
from calibrant.storage.migrate import no_database, open_store
from calibrant.storage.store import Store

log = logging.getLogger(__name__)

STEADY_SECONDS = 10
"""A child that dies sooner than this waits longer, each time, before it is restarted."""

SERVER_START_SECONDS = 30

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


_HELD_BYTES = 1 << 14


class GatheringProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Gathering(transport, self.loop)))


class _Gathering:
    """A transport that holds a little of what is written until the loop's next turn."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._held = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if len(self._held) + len(data) > _HELD_BYTES:
            self._flush()
            self._transport.write(data)
            return
        if not self._held:
            self._loop.call_soon(self._flush)
        self._held += data

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        held, self._held = self._held, b""
        if held and not self.is_closing():
            self._transport.write(held)


KEEP_ALIVE_SECONDS = 75
"""Longer than load balancers keep an idle connection, so they never write to a closed one."""


def serve(
    settings: Settings, *, worker: bool = True, listening: Callable[[str], None] = lambda url: None
) -> None:
    """Serve until SIGTERM or Ctrl-C, then drain. `listening` gets the URL once the port is ours."""
    configure_logging(settings)
    store = open_store(settings)
    _refuse_if_exposed(store)
    listener = _listen(settings.host, settings.port)
    store.keep_reserve()
    children = _start_api_processes(settings, listener)
    try:
        if worker:
            children.append(_start_worker(settings))
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{listener.getsockname()[1]}"
        log.info("Calibrant is at %s", url)
        listening(url)
        _run_api(store, listener, children)
    finally:
        for child in children:
            child.join()
        store.close()
    for child in children:
        child.raise_if_misconfigured()


def work(settings: Settings) -> None:
    """Supervise one worker until SIGTERM or Ctrl-C."""
    configure_logging(settings)
    _wait_for_sqlite(settings)
    open_store(settings).close()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    worker = _start_worker(settings)
    stop.wait()
    worker.join()
    worker.raise_if_misconfigured()


def _wait_for_sqlite(settings: Settings) -> None:
    """A folder is easily mistyped, so a worker never makes the file. Its server may be starting."""
    file = database_file(database_url(settings))
    if file is None or file.exists():
        return
    log.warning("Waiting up to %d s for a server to create %s", SERVER_START_SECONDS, file)
    for _ in range(SERVER_START_SECONDS):
        time.sleep(1)
        if file.exists():
            return
    raise no_database(file)


def _start_worker(settings: Settings) -> Child:
    worker_id = f"{socket.gethostname()}-{secrets.token_hex(4)}"
    return Child("worker", "calibrant.worker.main:work", settings, worker_id)


def _start_api_processes(settings: Settings, listener: socket.socket) -> list[Child]:
    """Those after the first, which is this one."""
    if settings.workers == 1:
        return []
    from calibrant.api import metrics

    counts = [metrics.shared_memory() for _ in range(settings.workers)]
    metrics.share_counts(counts, 0)
    return [
        Child("API process", f"{__name__}:api_process", settings, listener, counts, number)
        for number in range(1, settings.workers)
    ]


def api_process(settings: Settings, listener: socket.socket, counts: list[Any], own: int) -> None:
    """The life of each API process after the first."""
    from calibrant.api import metrics

    metrics.share_counts(counts, own)
    store = Store(settings)
    _run_api(store, listener, ())
    store.close()


class _Server(uvicorn.Server):
    children: Sequence[Child] = ()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for child in self.children:
            child.stop()
        await super().shutdown(sockets)


def _run_api(store: Store, listener: socket.socket, children: Sequence[Child]) -> None:
    # Imported late: the worker starts meanwhile, and its supervisor needs none of the API.
    from calibrant.api.app import create_app

    config = uvicorn.Config(
        create_app(store),
        http=GatheringProtocol,
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=int(store.settings.drain_seconds),
    )
    server = _Server(config)
    server.children = children
    # Uvicorn raises the signal again once it has drained, which must not end the process yet.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    gc.freeze()  # Or each full collection would pause requests to walk all that was imported.
    gc.enable()
    server.run([listener])


def _refuse_if_exposed(store: Store) -> None:
    settings = store.settings
    if settings.needs_key and not any(keys.callers(store).values()):
        address, instead = (
            (", ".join(settings.allowed_hosts), "unset CALIBRANT_ALLOWED_HOSTS")
            if settings.is_local
            else (settings.host, "bind 127.0.0.1")
        )
        raise InputError(
            code="key_required",
            cause=f"Other machines can reach {address}, and no key is set.",
            remedy=f"Set CALIBRANT_API_KEY to a long random string, or {instead}.",
        )


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConflictError(
            code="cannot_listen",
            cause=f"Cannot listen on {host}:{port}: {str(error.strerror).partition(' (')[0]}.",
            remedy="Stop whatever has the port, or choose another with --port.",
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Connections inherit these, so a caller that vanishes mid-upload gives up its place and file.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, KEEP_ALIVE_SECONDS)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
    return listener
