"""Fit a version."""

from dataclasses import replace

from calibrant.core.fit import fit
from calibrant.core.request import FitRequest
from calibrant.core.selection.promotion import PromotionConditions
from calibrant.services import datasets, fits, models, versions
from calibrant.training.run import on_device
from calibrant.training.trainers import TRAINERS
from calibrant.worker.running import RunningJob


def run(job: RunningJob) -> None:
    store, model, asked = job.store, job.model.name, dict(job.request)
    dataset, promote = datasets.get(store, model, asked.pop("dataset")), asked.pop("promote")
    conditions = PromotionConditions(**asked.pop("conditions", {}))
    request, train = FitRequest(**asked), None
    if "train" in request.params:
        train = datasets.open_dataset(store, model, request.params["train"], need_logits=False)
    outcome = fit(
        on_device(
            replace(datasets.open_dataset(store, model, dataset.name), tick=job.tick), job.device
        ),
        models.load_spec(store, model),
        request,
        live=versions.load(store, model),
        trainers=TRAINERS,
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
