"""`calibrant serve`: this process answers requests, and supervises the worker and more APIs."""

import gc
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Sequence

import uvicorn

from calibrant.errors import ConflictError, InputError
from calibrant.logs import configure_logging
from calibrant.processes.children import Child
from calibrant.processes.connections import GatheringProtocol
from calibrant.processes.work import start_worker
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
    if settings.workers > 1:
        # prometheus_client reads this when it is imported, here and in the children.
        (store.scratch / "metrics").mkdir()
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(store.scratch / "metrics")
    children = [
        Child("API process", f"{__name__}:answer", settings, listener)
        for _ in range(settings.workers - 1)
    ]
    try:
        if worker:
            children.append(start_worker(settings))
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{listener.getsockname()[1]}"
        log.info("Calibrant is at %s", url)
        listening(url)
        _answer(store, listener, children)
    finally:
        for child in children:
            child.join()
        store.close()
    for child in children:
        child.raise_if_misconfigured()


def answer(settings: Settings, listener: socket.socket) -> None:
    """The life of each API process after the first."""
    store = Store(settings)
    _answer(store, listener, ())
    store.close()


class _Server(uvicorn.Server):
    children: Sequence[Child] = ()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for child in self.children:
            child.stop()
        await super().shutdown(sockets)


def _answer(store: Store, listener: socket.socket, children: Sequence[Child]) -> None:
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
    if not (store.settings.is_local or any(keys.callers(store).values())):
        raise InputError(
            code="key_required",
            cause=f"Other machines can reach {store.settings.host}, and no key is set.",
            remedy="Set CALIBRANT_API_KEY to a long random string, or bind 127.0.0.1.",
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
