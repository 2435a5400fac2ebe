"""Real `calibrant` processes on loopback, and what tests do with them."""

import os
import socket
import subprocess
import sys
import time
from contextlib import closing, suppress
from functools import cached_property
from http.client import HTTPConnection

import httpx
import psutil

from calibrant.settings import Settings
from calibrant.storage.store import Store

CALIBRANT = (sys.executable, "-m", "calibrant")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(condition, seconds=90, pause=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(pause)
    return value


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Command:
    """One `calibrant` command in the background. Settings travel as variables."""

    def __init__(self, arguments, log_path, settings, program=CALIBRANT):
        self.arguments = [*program, *arguments]
        self.program = program
        self.log_path = log_path
        self.settings = settings
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("CALIBRANT_")}
        self.environment = inherited | {
            f"CALIBRANT_{name.upper()}": str(value)
            for name, value in settings.items()
            if value is not None
        }
        self.process = None

    @property
    def log(self):
        return self.log_path.read_text()

    def launch(self):
        with self.log_path.open("a") as log:
            self.process = psutil.Popen(
                self.arguments, env=self.environment, stdout=log, stderr=subprocess.STDOUT
            )
        return self

    def stop(self):
        """SIGTERM, and the exit status."""
        if self.process.poll() is None:
            self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        """`kill -9` of the first process only. Returns when the others have followed it."""
        with suppress(psutil.NoSuchProcess):
            children = self.process.children(recursive=True)
            self.process.kill()
            self.process.wait()
            eventually(lambda: all(map(is_gone, children)))

    def run(self, *arguments):
        """Another command to its end, with the same settings."""
        command = [*CALIBRANT, *map(str, arguments)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True)


class Server(Command):
    """`calibrant serve`. `api` is an httpx client for it, which sends its key if it has one."""

    def __init__(self, folder, *, worker=True, program=CALIBRANT, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        settings = {"data_dir": folder / "data", "port": free_port(), **settings}
        arguments = ["serve"] if worker else ["serve", "--no-worker"]
        super().__init__(arguments, folder / "server.log", settings, program)
        self.data_dir = settings["data_dir"]
        self.added = []
        self.port = settings["port"]
        self.url = f"http://127.0.0.1:{self.port}"
        self.api = self.client(settings.get("api_key"))

    def client(self, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    @cached_property
    def store(self):
        """The server's own database and blobs, opened in the test's process."""
        return Store(Settings(**self.settings))

    def start(self):
        return self.launch().ready()

    def ready(self):
        def answers():
            assert self.process.poll() is None, self.log
            with suppress(httpx.TransportError):
                return self.api.get("/readyz").is_success

        eventually(answers)
        return self

    def job(self, job):
        """The job as it stands. Takes its id, its JSON, or the reply that started it."""
        if isinstance(job, httpx.Response):
            assert job.status_code == 202, job.text
            job = job.json()
        reply = self.api.get(f"/v1/jobs/{job['id'] if isinstance(job, dict) else job}")
        assert reply.status_code == 200, reply.text
        return reply.json()

    def wait(self, job, statuses=("succeeded", "failed", "cancelled")):
        """The job, once it has ended."""
        return eventually(lambda: (now := self.job(job))["status"] in statuses and now, 200)

    def workers(self):
        return self.api.get("/v1/workers").json()["items"]

    def add_worker(self):
        """`calibrant worker`, on this server's database."""
        log_path = self.log_path.with_name(f"worker-{len(self.added)}.log")
        self.added.append(Command(["worker"], log_path, self.settings, self.program).launch())
        return self.added[-1]

    def files(self):
        """The names of its blobs and temporary files."""
        found = [*self.data_dir.glob("blobs/*"), *self.data_dir.glob("scratch/*/**/*")]
        return {path.name for path in found if path.is_file()}

    def close(self):
        for command in (self, *self.added):
            if command.process:
                command.kill()
        self.api.close()
        if "store" in vars(self):
            self.store.close()


class HalfSent:
    """A request whose body stops half way, until `finish` sends the rest."""

    def __init__(self, server, method, path, content, headers):
        self.connection = HTTPConnection("127.0.0.1", server.port, timeout=60)
        self.connection.putrequest(method, path)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.connection.putheader(name, value)
        self.connection.endheaders(content[: len(content) // 2])
        self.rest = content[len(content) // 2 :]

    def finish(self):
        with closing(self.connection):
            self.connection.send(self.rest)
            return self.connection.getresponse().status
