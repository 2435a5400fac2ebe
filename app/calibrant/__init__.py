"""Calibrant makes a deployed classifier better without retraining it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from calibrant.client import Client
    from calibrant.local import load

__all__ = ["Client", "__version__", "load"]
__version__ = "0.1.0"

# Imported on first use, so that each process pays only for the part that it runs.
_HOMES = {"Client": "calibrant.client", "load": "calibrant.local"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
