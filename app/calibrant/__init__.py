"""Calibrant makes a deployed classifier better without retraining it.

>>> version = calibrant.fit(logits=z, labels=y)
>>> version.predict(z_new).labels
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from calibrant.client import Client
    from calibrant.local import LocalVersion, fit, load

__all__ = ["Client", "LocalVersion", "__version__", "fit", "load"]
__version__ = "0.2.0"

# Imported on first use, so that each process pays only for the part that it runs.
_MODULES = {"Client": "client", "LocalVersion": "local", "fit": "local", "load": "local"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *_MODULES]
