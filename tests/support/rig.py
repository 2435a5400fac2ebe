"""Drive the job of `rigged.py`."""

from calibrant.services import audit, jobs, models
from calibrant.services.paging import Paging
from tests.support.server import eventually


def submit(server, model="pets", **request):
    row = models.register(server.store, model, ["cat", "dog"])
    return jobs.submit(server.store, row, "rigged", request).id


def halfway(server, gate, **request):
    """A job that is running, and will be until `gate` is touched."""
    job = submit(server, gate=str(gate), **request)
    eventually(lambda: server.job(job)["progress"] == 0.5)
    return job


def times_stored(server, job):
    entries = audit.trail(server.store, Paging(1000)).items
    return sum(entry.action == "rigged.store" and entry.detail["job"] == job for entry in entries)
