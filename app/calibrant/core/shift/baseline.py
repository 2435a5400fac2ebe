"""A sample of the labelled reference, with what is needed to compare other samples with it."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.adjuster.inputs import masked
from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.methods.temperature import fit_temperature
from calibrant.core.outputs import Outputs
from calibrant.core.shift.calibration import Calibration
from calibrant.core.shift.sample import Sample, positions, sample_size, some_rows
from calibrant.core.uncertainty.ood import NeighborIndex

NEIGHBOUR_ROWS = 2000
_FIRST_GUESS_NUMBERS = 1 << 20
_ROWS_A_CLASS_FOR_NEIGHBOURS = 5
"""With fewer, leaving a reference row out robs it of neighbours that a new row would have."""


@dataclass(frozen=True, slots=True)
class Neighbours:
    """Reference features, and how each row stands to its nearest other row."""

    bank: NeighborIndex
    labels: Vector
    distances: Vector
    agreements: Vector

    @classmethod
    def of(cls, sample: Sample, labels: Vector) -> "Neighbours | None":
        rows = some_rows(len(sample), NEIGHBOUR_ROWS)
        too_few = len(rows) < _ROWS_A_CLASS_FOR_NEIGHBOURS * sample.logits.shape[1]
        if sample.features is None or too_few:
            return None
        bank = NeighborIndex.of(sample.features[rows])
        nearest, distances = bank.nearest()
        return cls(bank, labels[rows], distances, labels[rows][nearest] == sample.decided[rows])


@dataclass(frozen=True, slots=True)
class Baseline:
    sample: Sample
    labels: Vector
    calibration: Calibration
    probabilities: Vector
    mix: Vector
    """The class mix that `probabilities` are calibrated for. No share is 0."""
    neighbours: Neighbours | None

    @classmethod
    def of(cls, data: LabelledData, adjuster: Adjuster, floor: float = 0.0) -> "Baseline":
        classes, drawn = data.classes, data.sample(sample_size(data.outputs, data.classes))
        sample, labels = Sample.read(data.outputs, positions(drawn), adjuster, floor), drawn.labels
        plain = LabelledData(Outputs(masked(sample.logits, sample.mask)), labels, classes)
        scale = 1 / fit_temperature(plain.sample(max(_FIRST_GUESS_NUMBERS // classes, 500)))
        calibration = Calibration.fit(sample.logits, sample.mask, labels, scale)
        probabilities = calibration.probabilities(sample.logits, sample.mask)
        mix = probabilities.sum(axis=0, dtype=np.float64) + 1e-3
        neighbours = Neighbours.of(sample, labels)
        return cls(sample, labels, calibration, probabilities, mix / mix.sum(), neighbours)

    def weights(self, mix: Vector, labels: Vector | None = None) -> Vector:
        """Weights, summing to 1, under which its rows, or those with `labels`, stand for `mix`."""
        odds = (mix / self.mix)[self.labels if labels is None else labels] + 1e-12
        return np.asarray(odds / odds.sum())

    @property
    def correct(self) -> Vector:
        return np.equal(self.sample.decided, self.labels)
