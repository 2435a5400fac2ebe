"""Model selection: folds, `auto`, chains of methods, and promotion."""

from collections import ChainMap
from collections.abc import Mapping

from calibrant.core.methods import CALIBRATORS, match_prior
from calibrant.core.methods.base import Method
from calibrant.core.selection.auto import AUTO, MIN_COST, MIN_LCA

METHODS: Mapping[str, Method] = ChainMap(
    {method.name: method for method in (MIN_COST, MIN_LCA, match_prior.METHOD)},
    CALIBRATORS,
    {AUTO.name: AUTO},
)
"""Every method that a request can name. A `ChainMap` lists its last mapping first."""
