"""Model outputs for tests: seeded synthetic ones, and the shared real ones."""

from benchmarks.support.data import long_tailed, shared_facts, shared_split
from tests.support.needs import shared

__all__ = ["long_tailed", "real"]


def real(name, *splits):
    """The facts of a shared model, then each of its `splits`."""
    shared(name)
    return shared_facts(name), *(shared_split(name, split) for split in splits)
