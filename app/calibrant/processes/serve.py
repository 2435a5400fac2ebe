"""`calibrant serve`, which answers requests and supervises the others, and `calibrant worker`."""

import gc
import logging
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import uvicorn

from calibrant.errors import ConflictError, InputError
from calibrant.logs import configure_logging
from calibrant.processes.children import Child
from calibrant.processes.connections import GatheringProtocol
from calibrant.services import keys
from calibrant.settings import Settings
from calibrant.storage.migrate import open_store
from calibrant.storage.store import Store

log = logging.getLogger(__name__)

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
    open_store(settings).close()
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    worker = _start_worker(settings)
    stop.wait()
    worker.join()
    worker.raise_if_misconfigured()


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
