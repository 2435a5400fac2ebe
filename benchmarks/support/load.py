"""HTTP load from wrk, on loopback only."""

import json
import shutil
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import httpx

_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("body", "rb"):read("*a")
function done(summary, latency)
  local errors = summary.errors
  io.write(string.format("\\n[%d, %d, %d, %d]", summary.requests, summary.duration,
    latency:percentile(99), errors.status + errors.connect + errors.read + errors.write))
end
"""


@dataclass(frozen=True)
class Call:
    """A POST to a port on this machine."""

    port: int
    path: str
    body: bytes = field(repr=False)
    headers: dict

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}{self.path}"

    def once(self):
        options = {"headers": self.headers, "timeout": 120, "trust_env": False}
        return httpx.post(self.url, content=self.body, **options).raise_for_status()


@dataclass(frozen=True)
class Load:
    rate: float
    """Requests a second."""
    p99: float
    cpu: float
    """The server's processor time for each request."""


def load(call, server, seconds, connections=8):
    """Repeat `call` for `seconds`. `server` is the psutil process that answers it."""
    if not shutil.which("wrk"):
        raise SystemExit("This benchmark needs wrk: apt install wrk")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "body").write_bytes(call.body)
        Path(folder, "post.lua").write_text(_SCRIPT)
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", "-spost.lua"]
        command += [f"-H{name}: {value}" for name, value in call.headers.items()]
        before = _cpu_time(server)
        printed = subprocess.check_output([*command, call.url], cwd=folder, text=True)
        spent = _cpu_time(server) - before
    requests, duration, p99, failed = json.loads(printed.splitlines()[-1])
    if failed:
        raise RuntimeError(f"{failed} requests to {call.url} failed:\n{printed}")
    call.once()  # Waits for what is still queued, which would slow the next run.
    time.sleep(0.1)
    return Load(requests / duration * 1e6, p99 / 1e6, spent / max(requests, 1))


def _cpu_time(process):
    return sum(sum(each.cpu_times()[:2]) for each in (process, *process.children(recursive=True)))
