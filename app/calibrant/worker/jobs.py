"""The kinds of job. `services.jobs.submit` queues one by its name in `JOBS`.

A job may be run again after a crash, so it stores nothing until it calls `job.succeed`.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from calibrant.core.request import FitRequest
from calibrant.core.selection.promotion import PromotionConditions
from calibrant.local import fit_on
from calibrant.services import datasets, fits, latent, models, scoring, versions
from calibrant.worker.runner import RunningJob


def run_fit(job: RunningJob) -> None:
    store, model, asked = job.store, job.model.name, dict(job.request)
    dataset, promote = datasets.get(store, model, asked.pop("dataset")), asked.pop("promote")
    conditions = PromotionConditions(**asked.pop("conditions", {}))
    request, train = FitRequest(**asked), None
    if "train" in request.params:
        train = datasets.open_dataset(store, model, request.params["train"], need_logits=False)
    data = replace(
        datasets.open_dataset(store, model, dataset.name), check_cancelled=job.check_cancelled
    )
    outcome = fit_on(
        job.device,
        data,
        models.load_spec(store, model),
        request,
        live=versions.load(store, model) if request.inherit else None,
        fastest=True,
        train=train,
        progress=job.progress,
    )
    fits.keep(
        store,
        job.model,
        dataset,
        outcome,
        promote=promote,
        conditions=conditions,
        job_id=job.id,
        succeed=job.succeed,
    )


def run_latent_hierarchy(job: RunningJob) -> None:
    latent.build(
        job.store, job.model, latent.LatentRequest(**job.request), job.check_cancelled, job.succeed
    )


def run_scores(job: RunningJob) -> None:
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


JOBS: dict[str, Callable[[RunningJob], None]] = {
    "fit": run_fit,
    "latent_hierarchy": run_latent_hierarchy,
    "scores": run_scores,
}
"""The names are stored with queued jobs, so they never change."""
