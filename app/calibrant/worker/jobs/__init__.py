"""The kinds of job. `services.jobs.submit` queues one by its name in `JOBS`.

A job may be run again after a crash, so it stores nothing until it calls `job.succeed`.
"""

from collections.abc import Callable

from calibrant.worker.jobs import fit, latent_hierarchy, scores
from calibrant.worker.running import RunningJob

JOBS: dict[str, Callable[[RunningJob], None]] = {
    "fit": fit.run,
    "latent_hierarchy": latent_hierarchy.run,
    "scores": scores.run,
}
"""The names are stored with queued jobs, so they never change."""
