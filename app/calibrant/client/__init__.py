"""The Python client. It speaks the public API, and imports neither torch nor the server."""

from calibrant.client.jobs import Job, JobError
from calibrant.client.model import Model
from calibrant.client.service import Client

__all__ = ["Client", "Job", "JobError", "Model"]
