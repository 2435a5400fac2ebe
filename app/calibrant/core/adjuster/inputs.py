"""How logits, probabilities and features become the logits that steps work on."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.base import stored
from calibrant.core.arrays import Array, Vector, like, namespace, row_sum
from calibrant.core.outputs import MASKED_BELOW, Kind, Outputs, Task
from calibrant.errors import InputError


@stored("head")
@dataclass(frozen=True, slots=True)
class Head:
    """`features @ weight.T + bias`, after one ReLU layer if there is a `hidden` one."""

    weight: Vector
    bias: Vector
    hidden: "Head | None" = None

    @property
    def width(self) -> int:
        """The number of features that it reads."""
        return int((self.hidden or self).weight.shape[1])

    def apply(self, features: Array) -> Array:
        if self.hidden is not None:
            inner = self.hidden.apply(features)
            features = namespace(inner).maximum(inner, like(0.0, inner))
        logits = features @ like(self.weight, features).T
        logits += like(self.bias, features)
        return logits


DEFAULT_FLOOR = 1e-30
NEAREST_TO_ONE = 2.0**-25
"""Half the gap between 1 and the float32 below it."""
LARGEST_LOG_ODDS = 69.0
"""Those of `DEFAULT_FLOOR`."""


@stored("intake")
@dataclass(frozen=True, slots=True)
class InputTransform:
    """Probabilities are raised to `floor` before their logarithm; features go through `head`.

    A `retrained` head differs from the classifier's own, so the classifier's logits only mask.
    """

    floor: float = DEFAULT_FLOOR
    head: Head | None = None
    retrained: bool = False
    kind: Kind | None = None
    """The kind of outputs that the version was fitted on. Files from 0.1.0 do not record it."""
    task: Task = "multiclass"

    @property
    def needs(self) -> tuple[str, ...]:
        return ("features",) if self.retrained else ()

    def read(self, outputs: Outputs) -> tuple[Array, Array | None]:
        """Finite logits from float32 outputs, and which of them are masked, if any are."""
        if self.task == "multilabel":
            return self._log_odds(outputs), None
        if self.retrained or outputs.kind == "features":
            return self._through_head(outputs.features), mask_of(outputs)
        if (probabilities := outputs.probabilities) is not None:
            floored = probabilities.clip(self.floor, np.inf)  # With one bound, numpy is slower.
            return namespace(floored).log(floored, out=floored), None
        return _unmasked(outputs.logits, mask_of(outputs))

    def log_probabilities(self, probabilities: Array) -> Array:
        """The log-softmax of what `read` makes of `probabilities`."""
        floored = probabilities.clip(self.floor, np.inf)
        floored /= row_sum(floored)
        return namespace(floored).log(floored, out=floored)

    def _log_odds(self, outputs: Outputs) -> Array:
        """Each tag stands alone, so a masked one needs only to be very unlikely."""
        if (probabilities := outputs.probabilities) is not None:
            rest = (1 - probabilities).clip(max(self.floor, NEAREST_TO_ONE), 1)
            return namespace(rest).log(probabilities.clip(self.floor, 1) / rest)
        logits = self._through_head(outputs.features) if outputs.logits is None else outputs.logits
        return logits.clip(-LARGEST_LOG_ODDS, LARGEST_LOG_ODDS)

    def _through_head(self, features: Array | None) -> Array:
        if self.head is None:
            raise InputError(
                code="missing_head",
                cause="There are only features, and no head to turn them into logits.",
                remedy="Send logits, or store the model's head and fit again.",
            )
        if features is None:
            raise InputError(
                code="missing_features",
                cause="This version has a retrained head, so it predicts from features.",
                remedy=f"Send `features`, {self.head.width} a row.",
            )
        if (width := features.shape[1]) != self.head.width:
            raise InputError(
                code="wrong_width",
                cause=f"Each row has {width} features, but the head reads {self.head.width}.",
                remedy="Use a version that was fitted with the head that goes with these features.",
            )
        return self.head.apply(features)


def mask_of(outputs: Outputs) -> Array | None:
    logits = outputs.logits if outputs.may_mask else None
    return None if logits is None or logits.min() > MASKED_BELOW else logits <= MASKED_BELOW


def _unmasked(logits: Array, mask: Array | None) -> tuple[Array, Array | None]:
    """Stand the mean of the row's other logits in for masked ones, which leaves centring alone."""
    if mask is None:
        return logits, None
    xp = namespace(logits)
    mean = row_sum(xp.where(mask, 0.0, logits)) / row_sum(like(~mask, logits))
    return xp.where(mask, mean, logits), mask


def masked(scores: Array, mask: Array | None, value: float = -float("inf")) -> Array:
    """`scores` with `value` at the masked classes."""
    return scores if mask is None else namespace(scores).where(mask, value, scores)
