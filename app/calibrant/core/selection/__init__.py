"""Model selection: folds, `auto`, chains of methods, and promotion."""

from calibrant.core.methods import CALIBRATORS
from calibrant.core.methods.base import Method
from calibrant.core.selection.auto import AUTO, MIN_COST, MIN_LCA

METHODS: dict[str, Method] = {
    method.name: method for method in (AUTO, *CALIBRATORS.values(), MIN_COST, MIN_LCA)
}
"""Every method that a request can name."""
