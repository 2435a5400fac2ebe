"""Opinions of a sample's accuracy, each right under one story of what happened to the model."""

from dataclasses import dataclass, replace

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.shift import prior
from calibrant.core.shift.baseline import Baseline
from calibrant.core.shift.calibration import Calibration, matching_bias, reweighted
from calibrant.core.shift.leading import Leading
from calibrant.core.shift.sample import Sample

_GROWTH_A_ROW = 3


@dataclass(frozen=True, slots=True)
class Opinions:
    accuracies: dict[str, float]
    scale: float
    """The length of the logits over that of reference rows of the same classes."""
    spread: float
    """The same, about the sample's own mean."""
    calibration: Calibration
    """The reference's, corrected for `scale`."""
    mix: Vector
    """The class mix, if only that and the scale changed."""
    adapted: Vector
    """Probabilities under `mix`."""
    rebalanced: Vector
    """Probabilities if the mix is as it was, and the model has come to favour some classes."""
    realigned: Vector
    """Probabilities if the logits have only been moved and stretched."""


def opinions(sample: Sample, base: Baseline) -> Opinions:
    # Classes differ in the length of their logits, so scale and mix are found by turns.
    mix = base.mix
    for _ in range(2):
        scale = float(sample.lengths.mean() / (base.weights(mix) @ base.sample.lengths))
        calibration = replace(base.calibration, scale=base.calibration.scale / scale)
        rescaled = calibration.probabilities(sample.logits, sample.mask)
        likeliest = prior.em(Leading.of(rescaled), base.mix)
        mix = _within_reach(denoised(likeliest, len(sample), base), base)

    adapted, rebalanced = reweighted(rescaled, mix / base.mix), _rebalanced(rescaled, base)
    realigned, spread = _realigned(sample, base)
    stories = {
        "unchanged": base.calibration.probabilities(sample.logits, sample.mask),
        "adapted": adapted,
        "rebalanced": rebalanced,
        "realigned": realigned,
    }
    accuracies = {name: float(sample.chance_right(each).mean()) for name, each in stories.items()}
    return Opinions(accuracies, scale, spread, calibration, mix, adapted, rebalanced, realigned)


def denoised(mix: Vector, rows: int, base: Baseline) -> Vector:
    """EM's mix from `rows` rows, drawn towards the reference's as far as noise explains the gap."""
    confusion = max(float(base.correct.mean()), 0.3) ** -1.5
    middle = (mix + base.mix) / 2
    noise = middle * (1 - middle) * (confusion / rows + (confusion - 1) / len(base.sample))
    return np.asarray(mix + prior.noise_share(mix, base.mix, noise) * (base.mix - mix))


def _within_reach(mix: Vector, base: Baseline) -> Vector:
    """A class grows only as far as its reference rows can vouch for it.

    With a row or two a class, EM can pile everything on one, and a single row would then stand
    for the whole reference.
    """
    sizes = np.bincount(base.labels, minlength=len(mix))
    most = base.mix * (1 + _GROWTH_A_ROW * sizes)
    kept = np.minimum(mix, most)
    return np.asarray(kept + (1 - kept.sum()) * base.mix)


def _rebalanced(probabilities: Vector, base: Baseline) -> Vector:
    """Add the bias that undoes as much of the change in class shares as is not noise."""
    rows, shares = len(probabilities), probabilities.mean(axis=0, dtype=np.float64)
    noise = base.mix * (1 - base.mix) * (1 / rows + 1 / len(base.sample))
    wanted = base.mix + prior.noise_share(shares, base.mix, noise) * (shares - base.mix)
    return reweighted(probabilities, np.exp(matching_bias(probabilities, rows * wanted)))


def _realigned(sample: Sample, base: Baseline) -> tuple[Vector, float]:
    """Probabilities once the logits have the reference's mean and spread; and their ratio."""
    ratio = sample.spread / base.sample.spread
    scale = base.calibration.scale / ratio
    bias = base.calibration.bias + base.calibration.scale * base.sample.mean - scale * sample.mean
    return Calibration(scale, bias).probabilities(sample.logits, sample.mask), ratio
