"""How a sample differs from the reference beyond its class mix. This tells the stories apart.

The reference is first weighted to the sample's mix, so under label shift alone it matches.
"""

from dataclasses import dataclass

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.shift import prior
from calibrant.core.shift.baseline import NEIGHBOUR_ROWS, Baseline
from calibrant.core.shift.calibration import reweighted
from calibrant.core.shift.normal import probit
from calibrant.core.shift.opinions import Opinions
from calibrant.core.shift.sample import Sample, some_rows

_SLACK = 1.15
"""Standard errors are widened by this, because the mix and the calibration are estimates too."""
_TWINS = 0.3
"""Reference rows that were collected together lie closer to each other than new rows do."""


@dataclass(frozen=True, slots=True)
class Move:
    """The change in a row statistic's mean: in reference deviations, and in standard errors."""

    size: float = 0.0
    z: float = 0.0

    @classmethod
    def between(cls, before: Vector, weights: Vector, now: Vector, margin: float = 0) -> "Move":
        """A change of up to `margin` deviations is no evidence, however many rows show it."""
        mean, variance = _moments(before, weights)
        variance += 1e-6  # A statistic can be constant, as a row's shape is with two classes.
        error = np.sqrt(max(variance, now.var()) / len(now) + variance * (weights @ weights))
        change = now.mean() - mean
        excess = np.sign(change) * max(abs(change) - margin * np.sqrt(variance), 0)
        return cls(float(change / np.sqrt(variance)), float(excess / (_SLACK * error)))

    def only(self, sign: int) -> "Move":
        return self if sign * self.size > 0 else Move()


@dataclass(frozen=True, slots=True)
class Clues:
    values: dict[str, float]
    """Without units, and about 0 when nothing has changed."""
    moves: dict[str, Move]


def clues(sample: Sample, base: Baseline, opinion: Opinions) -> Clues:
    before, weights = base.sample, base.weights(opinion.mix)
    moves = {
        name: Move.between(before.shapes[name], weights, now) for name, now in sample.shapes.items()
    }
    expected = before.chance_right(reweighted(base.probabilities, opinion.mix / base.mix))
    moves["chance"] = Move.between(expected, weights, sample.chance_right(opinion.adapted))
    by_features = _feature_moves(sample, base, opinion.mix)
    moves |= by_features

    squares = weights @ before.lengths**2
    offset = sample.mean / opinion.scale - weights.astype(np.float32) @ before.logits
    offset_noise = (1 / len(sample) + weights @ weights) / 2
    variances = sample.shapes["length"].var(), _moments(before.shapes["length"], weights)[1]
    scale_free = [move.z**2 for name, move in moves.items() if name != "length"]
    values = {
        "scale": np.log(opinion.scale),
        "spread": np.log(opinion.spread),
        "length_spread": np.log((variances[0] + 1e-4) / (variances[1] + 1e-4)),
        "mix_distance": prior.distance(opinion.mix, base.mix),
        "offset": np.sqrt(max(offset @ offset / squares - offset_noise, 0)),
        "realigned_mix_distance": prior.distance(opinion.realigned.mean(axis=0), base.mix),
        "realigned_certainty": _certainty(opinion.realigned) - _certainty(base.probabilities),
        "rebalanced_certainty": _certainty(opinion.rebalanced) - _certainty(base.probabilities),
        **_classwise(sample, base, opinion, weights),
        **{name: moves[name].size for name in ("chance", "peak", "margin")},
        "evidence": np.log1p(max(scale_free)),
        "thinness": np.sqrt(len(base.mix) * (1 / len(sample) + 1 / len(before))),
        "has_features": bool(by_features),
        **{name: moves.get(name, Move()).size for name in ("distance", "agreement")},
    }
    return Clues({name: float(value) for name, value in values.items()}, moves)


def _feature_moves(sample: Sample, base: Baseline, mix: Vector) -> dict[str, Move]:
    """Distance to nearby reference rows, and whether the nearest one's label is the decision.

    Only a change for the worse counts: a target may well hold some of the reference's own rows.
    """
    near = base.neighbours
    if near is None or sample.features is None or sample.features.shape[1] != near.bank.width:
        return {}
    rows, weights = some_rows(len(sample), NEIGHBOUR_ROWS), base.weights(mix, near.labels)
    nearest, distances = near.bank.nearest(sample.features[rows])
    agreements = near.labels[nearest] == sample.decided[rows]
    return {
        "distance": Move.between(near.distances, weights, distances, _TWINS).only(+1),
        "agreement": Move.between(near.agreements, weights, agreements).only(-1),
    }


def _classwise(
    sample: Sample, base: Baseline, opinion: Opinions, weights: Vector
) -> dict[str, float]:
    """Whether rows given to the same class still have as high a top logit.

    `classwise` is how far that differs from class to class beyond noise. `favouritism` is whether
    it rose in the classes that gained rows, as it does when the model leans towards them.
    """
    size = int(max(sample.decided.max(), base.sample.decided.max())) + 1

    def by_class(rows: Sample, each: Vector, scale: float) -> tuple[Vector, Vector, float]:
        tops = rows.shapes["peak"] * rows.lengths / scale
        shares = np.bincount(rows.decided, each, size) + 1e-12
        means = np.bincount(rows.decided, each * tops, size) / shares
        within = float(each @ (tops - means[rows.decided]) ** 2)
        return means, shares**2 / (np.bincount(rows.decided, each**2, size) + 1e-12), within

    now, now_rows, _ = by_class(sample, np.full(len(sample), 1 / len(sample)), opinion.scale)
    then, then_rows, within = by_class(base.sample, weights, 1.0)
    precision = now_rows * then_rows / (now_rows + then_rows)
    shares = precision / precision.sum()
    change = (now - then) / np.sqrt(within + 1e-6 * np.mean(base.sample.lengths**2))
    change -= shares @ change
    noise = max(np.count_nonzero(precision > 0.1) - 1, 0) / precision.sum()
    gain = np.log((now_rows + 1) / (np.bincount(base.sample.decided, minlength=size) + 1))
    return {
        "classwise": np.sqrt(max(shares @ change**2 - noise, 0)),
        "favouritism": shares @ (change * (gain - shares @ gain)),
    }


def _certainty(probabilities: Vector) -> float:
    return float(probit(probabilities.max(axis=1).mean()))


def _moments(values: Vector, weights: Vector) -> tuple[float, float]:
    mean = float(weights @ values)
    return mean, float(weights @ (values - mean) ** 2)
