"""A throwaway PostgreSQL on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support.server import eventually, free_port


def find_postgres():
    """The folder of the server's programs. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


class Postgres:
    def __init__(self, *, durable=False):
        self.programs = find_postgres()
        self.folder = Path(tempfile.mkdtemp(prefix="calibrant-postgres-"))
        self.port = free_port()
        self.durable = durable
        self.user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self.user:
            shutil.chown(self.folder, self.user)
        options = ["--auth=trust", "--username=calibrant", "--encoding=UTF8", "--no-locale"]
        assert self._spawn("initdb", "--no-sync", *options).wait() == 0
        self.start()

    def url(self, database="postgres"):
        return f"postgresql://calibrant@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        options = [
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            f"--port={self.port}",
        ]
        self.process = self._spawn("postgres", *options, f"--fsync={self.durable}")
        eventually(self._answers)

    def stop(self):
        """At once, as in a crash."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(60)

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def _spawn(self, program, *options):
        return subprocess.Popen(
            [self.programs / program, "-D", self.folder, *options],
            user=self.user,
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def _answers(self):
        assert self.process.poll() is None, "PostgreSQL did not start"
        with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
            return True
