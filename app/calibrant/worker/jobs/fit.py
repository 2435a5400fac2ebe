"""Fit a version."""

from dataclasses import replace

from calibrant.core.request import FitRequest
from calibrant.services import datasets, fits, models
from calibrant.training.run import fit_on_device
from calibrant.worker.running import RunningJob


def run(job: RunningJob) -> None:
    store, model, asked = job.store, job.model.name, dict(job.request)
    dataset, promote = datasets.get(store, model, asked.pop("dataset")), asked.pop("promote")
    asked.pop("conditions", None)
    request, train = FitRequest(**asked), None
    if "train" in request.params:
        train = datasets.open_dataset(store, model, request.params["train"], need_logits=False)
    outcome = fit_on_device(
        replace(datasets.open_dataset(store, model, dataset.name), tick=job.tick),
        models.load_spec(store, model),
        request,
        device=job.device,
        train=train,
        progress=job.progress,
    )
    fits.keep(
        store, job.model, dataset, outcome, promote=promote, job_id=job.id, succeed=job.succeed
    )
