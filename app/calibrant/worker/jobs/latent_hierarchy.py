"""Cluster a model's classes into a hierarchy."""

from calibrant.services import latent
from calibrant.worker.running import RunningJob


def run(job: RunningJob) -> None:
    latent.build(job.store, job.model, latent.LatentRequest(**job.request), job.tick, job.succeed)
