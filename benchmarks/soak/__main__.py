"""python -m benchmarks.soak [--minutes 10]. Needs PostgreSQL installed. Exits 1 on a miss."""

import argparse
import random
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from benchmarks.soak.fleet import Fleet
from benchmarks.soak.tenant import Tenant
from benchmarks.support.timing import print_table, seconds, verdict
from calibrant.services import maintenance
from tests.support.server import eventually

KILL_SECONDS, MEMORY_SECONDS, PREDICT_SECONDS, WORK_SECONDS = 20, 2, 0.05, 3
VICTIMS = ("replica", "worker", "worker's supervisor")
FLAT = 0.05


def run(fleet, tenants, minutes):
    """Returns the memory samples."""
    stop, memory = threading.Event(), []

    def every(pause, action):
        due = time.monotonic() + pause
        try:
            while not stop.wait(max(due - time.monotonic(), 0)):
                due = max(due + pause, time.monotonic())
                action()
        finally:
            stop.set()

    loops = [
        (KILL_SECONDS, lambda: fleet.kill(random.choice(VICTIMS))),
        (MEMORY_SECONDS, lambda: memory.append(fleet.memory())),
        *((PREDICT_SECONDS, tenant.predict) for tenant in tenants),
        *((WORK_SECONDS, tenant.work) for tenant in tenants),
    ]
    with ThreadPoolExecutor(len(loops)) as pool:
        running = [pool.submit(every, *loop) for loop in loops]
        try:
            stop.wait(60 * minutes)
        finally:
            stop.set()
    for each in running:
        each.result()
    return memory


def faults(fleet, tenants):
    """What must be 0, once the queue has had two minutes to empty."""
    with suppress(AssertionError):
        eventually(lambda: all(job["finished_at"] for job in fleet.items("/v1/jobs")), 120, 1)
    lost = stuck = surplus = 0
    for tenant in tenants:
        tenant.check()
        jobs = tenant.jobs()
        succeeded = sum(job["status"] == "succeeded" for job in jobs)
        lost += tenant.lost + len(tenant.gammas.keys() - {job["id"] for job in jobs})
        stuck += len(jobs) - succeeded
        versions = len(list(fleet.items(f"{tenant.path}/versions")))
        surplus += abs(versions - succeeded) + abs(len(jobs) - len(tenant.gammas))
    return {
        "acknowledged writes lost": lost,
        "wrong predictions": sum(tenant.wrong_predictions() for tenant in tenants),
        "jobs stuck or failed": stuck,
        "duplicate jobs or versions": surplus,
        "missing or damaged blobs": len(maintenance.damaged(fleet.replicas[0].store)),
    }


def report(fleet, tenants, memory):
    rows = [(name, count, 0, count == 0) for name, count in faults(fleet, tenants).items()]
    fifths = np.array([np.median(part, axis=0) for part in np.array_split(memory, 5)])
    for name, sizes in zip(("replica", "worker"), fifths.T, strict=True):
        found = ", ".join(f"{size:.0f}" for size in sizes)
        target = f"the last within +{FLAT:.0%} of the second"
        is_flat = sizes[-1] < sizes[1] * (1 + FLAT)
        rows.append((f"{name}'s median MB in each fifth", found, target, is_flat))
    print_table(["check", "found", "target", ""], [(*row[:3], verdict(row[3])) for row in rows])

    jobs = list(fleet.items("/v1/jobs"))
    latencies = [latency for tenant in tenants for latency in tenant.latencies]
    load = {
        "kills": ", ".join(f"{count} of a {victim}" for victim, count in fleet.kills.items()),
        "acknowledged writes": sum(tenant.writes for tenant in tenants),
        "fits": len(jobs),
        "fits that were run again after a kill": sum(job["runs"] > 1 for job in jobs),
        "predictions": len(latencies),
        "their median and p99, retries included": " and ".join(
            map(seconds, np.percentile(latencies, [50, 99]))
        ),
        "retries": ", ".join(f"{count} after {why}" for why, count in fleet.retries.items()),
    }
    print_table(["load", "amount"], load.items())
    return all(row[3] for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    minutes = parser.parse_args().minutes
    with tempfile.TemporaryDirectory() as folder, closing(Fleet(Path(folder))) as fleet:
        fleet.start()
        tenants = [Tenant(fleet, f"tenant-{number}") for number in range(2)]
        met = report(fleet, tenants, run(fleet, tenants, minutes))
    raise SystemExit(not met)


if __name__ == "__main__":
    main()
