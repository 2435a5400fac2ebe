"""Waits at half way until the file `gate` exists, then does what `then` says."""

import os
import signal
import time
from pathlib import Path

from calibrant.errors import InputError
from calibrant.services import audit, models


def run(job):
    job.progress(0.5)
    while "gate" in job.request and not Path(job.request["gate"]).exists():
        if not job.request.get("deaf"):
            job.tick()
        time.sleep(0.02)
    match job.request.get("then"):
        case "die":
            os.kill(os.getpid(), signal.SIGKILL)
        case "exhaust memory":
            bytearray(2**60)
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
