"""Fit jobs through a real server and worker. `benchmarks.fits` prints these beside the peers."""

import re
from pathlib import Path

from benchmarks.support.service import finished, running_server, upload
from benchmarks.support.timing import best_time


def job_times(spec, data, methods):
    """Seconds from POST to succeeded for each method, and the worker's peak memory in bytes."""
    with running_server() as server:
        model = {"classes": spec.classes, "counts": spec.counts.tolist()}
        server.api.put("/v1/models/bench", json=model).raise_for_status()
        upload(server.api, "bench", "val", data)

        def job(method):
            request = {"dataset": "val", "method": method}
            return lambda: finished(server, server.api.post("/v1/models/bench/fits", json=request))

        times = {name: best_time(job(name), repeats)[0] for name, repeats in methods.items()}
        [worker] = server.api.get("/v1/workers").json()["items"]
        status = Path(f"/proc/{worker['pid']}/status").read_text()
        return times, 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
