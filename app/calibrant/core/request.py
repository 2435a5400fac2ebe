"""A fit as the caller asks for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from calibrant.core.mix import NamedMix
from calibrant.core.problem import Objective


@dataclass(frozen=True, slots=True)
class FitRequest:
    """Plain JSON values, so that a request can wait in a queue."""

    method: str = "auto"
    objective: Objective | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    prior: NamedMix | None = None
    coverage: float | None = None
    coverage_by: Literal["marginal", "class"] = "marginal"
    target_accuracy: float | None = None
