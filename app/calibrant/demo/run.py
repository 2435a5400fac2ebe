"""Serve from a temporary folder while a thread takes the tour."""

import os
import signal
import tempfile
import threading
from pathlib import Path

from calibrant.client import Client
from calibrant.demo import tour
from calibrant.errors import ConflictError
from calibrant.processes import serve
from calibrant.settings import read_settings


def run(port: int | None, *, stay: bool) -> None:
    # These may name the user's own database, storage or server.
    for name in [name for name in os.environ if name.upper().startswith("CALIBRANT_")]:
        del os.environ[name]
    failures: list[Exception] = []

    def take_tour(url: str) -> None:
        try:
            with Client(url, progress=False) as client:
                tour.take(client, invite=stay)
        except Exception as error:
            failures.append(error)
        if failures or not stay:
            os.kill(os.getpid(), signal.SIGTERM)

    def listening(url: str) -> None:
        threading.Thread(target=take_tour, args=[url], daemon=True).start()

    def serve_on(port: int | None) -> None:
        with tempfile.TemporaryDirectory(prefix="calibrant-demo-") as folder:
            settings = read_settings(
                data_dir=Path(folder),
                port=port,
                log_level="warning",
                log_format="text",
                drain_seconds=1,
                traffic_window_seconds=tour.WINDOW_SECONDS,
            )
            serve(settings, listening=listening)

    try:
        serve_on(port)
    except ConflictError:
        if port is not None:
            raise
        serve_on(0)
    if failures:
        raise failures[0]
