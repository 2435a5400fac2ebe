"""Score a dataset."""

import tempfile
from pathlib import Path

from calibrant.services import models, scoring
from calibrant.worker.running import RunningJob


def run(job: RunningJob) -> None:
    store, request = job.store, scoring.Scoring(**job.request)
    with tempfile.TemporaryDirectory(dir=store.scratch) as folder:
        path = Path(folder, "scores")
        result = {
            "rows": scoring.write(store, job.model.name, request, path, job.progress),
            "version": request.version,
            "format": request.format,
            "bytes": path.stat().st_size,
            "download": f"/v1/jobs/{job.id}/download",
        }
        with store.blobs.adding(path) as blob, models.editing(store, job.model) as (db, _):
            job.succeed(db, result, blob)
