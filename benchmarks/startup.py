"""How soon each way in is ready, and what the API process holds when idle.

python -m benchmarks.startup
"""

import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.support.timing import print_table, seconds, verdict
from tests.support.server import CALIBRANT, Server, eventually

REPEATS = 5
SETTLING_SECONDS = 3


def run_time(*command):
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def start_server(folder):
    """Seconds from launch to a 200 from /readyz, idle megabytes, and whether torch is loaded."""
    with closing(Server(folder)) as server:
        start = time.perf_counter()
        server.start()
        ready = time.perf_counter() - start
        eventually(lambda: server.api.get("/v1/workers").json()["items"])
        time.sleep(SETTLING_SECONDS)
        has_torch = any("libtorch" in mapped.path for mapped in server.process.memory_maps())
        return ready, server.process.memory_info().rss / 1e6, has_torch


def timed(name, times, target):
    return name, seconds(median(times)), f"under {seconds(target)}", verdict(median(times) < target)


def rows():
    with tempfile.TemporaryDirectory() as parent:
        folders = [Path(parent, str(number)) for number in range(REPEATS)]
        first = [start_server(folder) for folder in folders]
        yield timed("`calibrant serve` is ready, on a new folder", [f[0] for f in first], 2)
        yield timed("the same, restarted", [start_server(folder)[0] for folder in folders], 2)
    memory, has_torch = max(f[1] for f in first), any(f[2] for f in first)
    yield "the idle API process", f"{memory:.0f} MB", "under 200 MB", verdict(memory < 200)
    yield "torch in the API process", "yes" if has_torch else "no", "no", verdict(not has_torch)
    commands = {
        "`calibrant --help`": (*CALIBRANT, "--help"),
        "`from calibrant import Client`": (sys.executable, "-c", "from calibrant import Client"),
    }
    for name, command in commands.items():
        yield timed(name, [run_time(*command) for _ in range(REPEATS)], 0.3)
    yield timed("the whole demo", [run_time(*CALIBRANT, "demo", "--no-stay", "--port", "0")], 60)


if __name__ == "__main__":
    print_table(("what", "measured", "target", ""), rows())
