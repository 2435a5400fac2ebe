"""`calibrant`, with workers that know one more kind of job: one that misbehaves on request.

Child processes import this file again, as `__mp_main__`, which is how the workers learn of it.
"""

import os
import signal
import sys
import time
from pathlib import Path

RIGGED = {"program": (sys.executable, __file__), "device": "cpu"}


def run(job):
    """Waits at half way until the file `gate` exists, then does what `then` says."""
    from calibrant.errors import InputError
    from calibrant.services import audit, models

    job.progress(0.5)
    while "gate" in job.request and not Path(job.request["gate"]).exists():
        if not job.request.get("deaf"):
            job.check_cancelled()
        time.sleep(0.02)
    match job.request.get("then"):
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "exhaust memory":
            bytearray(2**60)
        case "break the GPU" if job.run == 1:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        case "refuse":
            raise InputError("unsuitable", "It does not suit.", "Send another.")
        case "crash":
            raise ZeroDivisionError("an inside detail")
    with (
        job.store.blobs.adding(b"made") as blob,
        models.editing(job.store, job.model) as (db, model),
    ):
        audit.record(db, "rigged.store", model.name, job=job.id)
        job.succeed(db, {"pid": os.getpid()}, blob)


if __name__ == "__mp_main__":
    from calibrant.worker.jobs import JOBS

    JOBS["rigged"] = run

if __name__ == "__main__":
    from calibrant.cli import main

    main()
