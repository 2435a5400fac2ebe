"""Two replicas and two workers on PostgreSQL. One of each is spared, to show its memory."""

import random
import time
from collections import Counter
from contextlib import suppress

import httpx
import psutil

from tests.support.postgres import Postgres
from tests.support.server import Command, Server, eventually

PATIENCE_SECONDS = 60


class Fleet:
    def __init__(self, folder):
        self.postgres = Postgres(durable=True)
        shared = {
            "database_url": self.postgres.new_database(),
            "storage_url": str(folder / "blobs"),
            "api_key": "soak",
        }
        self.replicas = [Server(folder / f"api-{n}", worker=False, **shared) for n in range(2)]
        self.workers = [
            Command(["worker"], folder / f"worker-{n}.log", shared | {"data_dir": folder / str(n)})
            for n in range(2)
        ]
        self.kills = Counter()
        self.retries = Counter()

    def start(self):
        for each in (*self.replicas, *self.workers):
            each.launch()
        for replica in self.replicas:
            replica.ready()
        eventually(lambda: all("is ready" in worker.log for worker in self.workers))

    def request(self, method, path, *, also=(), **options):
        """Try either replica until one answers, as a client behind a load balancer would."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            try:
                reply = random.choice(self.replicas).api.request(method, path, **options)
            except httpx.TransportError:
                self.retries["a lost connection"] += 1
                continue
            if reply.status_code not in (429, 503):
                assert reply.is_success or reply.status_code in also, (method, path, reply.text)
                return reply
            self.retries[reply.status_code] += 1
            time.sleep(0.1)
        raise TimeoutError(f"{method} {path}")

    def items(self, path):
        page = {"items": [], "next": None}
        while True:
            after = {"after": page["next"]} if page["next"] else {}
            page = self.request("GET", path, params={"limit": 1000, **after}).json()
            yield from page["items"]
            if page["next"] is None:
                return

    def kill(self, victim):
        """`kill -9`. A worker is first given a few seconds to pick up a job."""
        self.kills[victim] += 1
        if victim == "replica":
            self.replicas[1].kill()
            self.replicas[1].launch()
            return
        with suppress(AssertionError):
            eventually(lambda: self._listed(1).get("job"), seconds=10, pause=0.02)
        if victim == "worker":
            with suppress(psutil.NoSuchProcess):
                self._worker_process(1).kill()
        else:
            self.workers[1].kill()
            self.workers[1].launch()

    def memory(self):
        """The resident megabytes of the replica and the worker that are never killed."""
        spared = (self.replicas[0].process, self._worker_process(0))
        return [process.memory_info().rss / 1e6 for process in spared]

    def close(self):
        for each in (*self.replicas, *self.workers):
            if each.process:
                each.kill()
        self.postgres.close()

    def _worker_process(self, number):
        """The supervisor's other child is multiprocessing's resource tracker."""

        def find():
            children = self.workers[number].process.children()
            return [child for child in children if "--multiprocessing-fork" in child.cmdline()]

        return eventually(find)[0]

    def _listed(self, number):
        pids = {child.pid for child in self.workers[number].process.children()}
        return next((each for each in self.replicas[0].workers() if each["pid"] in pids), {})
