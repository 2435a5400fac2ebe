"""Soft labels from a hierarchy, and weight interpolation (Shi et al., 2024, arXiv 2407.16067)."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Literal, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.nn import functional

from calibrant.core.adjuster.base import Penalty
from calibrant.core.adjuster.hierarchy import (
    MOST_TABLED_CLASSES,
    Document,
    Hierarchy,
    hierarchy_from,
)
from calibrant.core.arrays import Vector
from calibrant.errors import InputError
from calibrant.training.tables import class_indices, square_table

M = TypeVar("M", bound=nn.Module)


class LcaSoftLabelLoss(nn.Module):
    """`weight` x cross-entropy, plus the mean over classes of a loss against 1 - MinMax(D^power).

    `hierarchy` is the service's reply, or a matrix of distances D[true, predicted]. `weight` and
    `power` are the paper's λ and T. `form` is cross-entropy, or binary cross-entropy.
    """

    def __init__(
        self,
        hierarchy: Hierarchy | Document | ArrayLike | Tensor,
        weight: float = 0.03,
        power: float = 25.0,
        form: Literal["ce", "bce"] = "ce",
    ) -> None:
        super().__init__()
        if form not in ("ce", "bce") or not (weight >= 0 and power > 0):
            cause = f"`form` is {form!r}, `weight` is {weight} and `power` is {power}."
            remedy = "Use 'ce' or 'bce', a weight of 0 or more and a power above 0."
            raise InputError("bad_param", cause, remedy)
        self.weight, self.power, self.form = weight, power, form
        self._distances: Penalty
        if isinstance(hierarchy, Mapping):
            hierarchy = hierarchy_from(hierarchy)
        if isinstance(hierarchy, Hierarchy):
            self._distances, self.classes = hierarchy, len(hierarchy.classes)
            self._range = 0.0, hierarchy.farthest
        else:
            self._distances = table = square_table(hierarchy)
            self.classes, self._range = table.shape[0], (table.matrix.min(), table.matrix.max())
        small = self.classes <= MOST_TABLED_CLASSES
        self._table = self._rows(np.arange(self.classes)) if small else None

    def _rows(self, true: Vector) -> Tensor:
        nearest, farthest = self._range
        distances = self._distances.between(true[:, None], np.arange(self.classes))
        if nearest == farthest:
            return torch.ones(distances.shape, device="cpu")
        # Dividing before the power is the same MinMax, and cannot overflow.
        scaled, least = (distances / farthest) ** self.power, (nearest / farthest) ** self.power
        return torch.from_numpy((1 - scaled) / (1 - least)).float()

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        true = class_indices(labels, logits, self.classes)
        soft = self._rows(true) if self._table is None else self._table[torch.from_numpy(true)]
        log_probabilities = functional.log_softmax(logits, dim=1)
        if self.form == "bce":
            alignment = functional.binary_cross_entropy_with_logits(logits, soft.to(logits))
        else:
            alignment = -(soft.to(logits) * log_probabilities).mean()
        return self.weight * functional.nll_loss(log_probabilities, labels) + alignment


def interpolate(plain: M, soft: M, share: float) -> M:
    """A copy of `plain` whose weights have moved `share` of the way to those of `soft`."""
    mixed, towards = deepcopy(plain), soft.state_dict()
    for name, values in mixed.state_dict().items():
        if values.is_floating_point():
            values.lerp_(towards[name], share)
    return mixed
