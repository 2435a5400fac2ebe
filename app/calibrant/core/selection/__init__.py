"""Model selection: folds, `auto`, chains of methods, and promotion."""

from collections import ChainMap
from collections.abc import Mapping

from calibrant.core.methods import CALIBRATORS
from calibrant.core.methods.base import Method
from calibrant.core.selection.auto import AUTO, MIN_COST, MIN_LCA

METHODS: Mapping[str, Method] = ChainMap(
    {MIN_COST.name: MIN_COST, MIN_LCA.name: MIN_LCA}, CALIBRATORS, {AUTO.name: AUTO}
)
"""Every method that a request can name. A `ChainMap` lists its last mapping first."""
