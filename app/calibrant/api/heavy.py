"""The earlier name of `admission.COMPUTE_LIMIT`."""

from calibrant.api.admission import COMPUTE_LIMIT

HEAVY = COMPUTE_LIMIT
