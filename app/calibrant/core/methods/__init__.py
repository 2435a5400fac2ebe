"""The methods, one a module. A module's `METHOD` enrols it in the API and the common tests."""

from importlib import import_module
from pkgutil import iter_modules

from calibrant.core.problem import Method

METHODS: dict[str, Method] = {
    module.METHOD.name: module.METHOD
    for module in (import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__))
    if hasattr(module, "METHOD")
}
