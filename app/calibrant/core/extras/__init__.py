"""Builders of a version's extras: one module for each name that `include` accepts."""

from importlib import import_module
from pkgutil import iter_modules

from calibrant.core.extras.base import Builder

BUILDERS: dict[str, Builder] = {
    module.NAME: module.build
    for module in (import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__))
    if hasattr(module, "NAME")
}
