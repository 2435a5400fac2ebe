"""One pass over a dataset, keeping a few numbers of each row."""

from dataclasses import dataclass

import numpy as np

from calibrant.core.adjuster.adjuster import Adjuster
from calibrant.core.arrays import Vector, row_slices, softmax
from calibrant.core.outputs import Outputs
from calibrant.core.shift.calibration import Calibration
from calibrant.core.shift.leading import Leading
from calibrant.core.shift.sample import centred, chance_right, floats


def census_size(classes: int) -> int:
    """Past this many rows, more would move an estimate by far less than its error."""
    return min(100_000, max((1 << 26) // classes, 2000))


@dataclass(frozen=True, slots=True)
class Census:
    """`confidence` and `probabilities` are the version's, after a temperature."""

    decided: Vector
    confidence: Vector
    probabilities: Leading
    calibrated: Leading | None
    """The raw model's probabilities under a `Calibration`, if one was given."""

    @classmethod
    def take(
        cls,
        outputs: Outputs,
        rows: Vector,
        adjuster: Adjuster,
        temperature: float,
        calibration: Calibration | None = None,
        floor: float = 0.0,
    ) -> "Census":
        decided, confidence, scaled, calibrated = [], [], [], []
        for run in row_slices(len(rows), len(adjuster.classes)):
            scored = adjuster.score(floats(outputs, rows[run]))
            probabilities = softmax(scored.logits / np.float32(temperature))
            decided.append(scored.decided)
            confidence.append(chance_right(probabilities, scored.decided))
            scaled.append(Leading.of(probabilities))
            if calibration is not None:
                logits = centred(scored.raw, floor) if floor else scored.raw
                probabilities = calibration.probabilities(logits, scored.mask)
                calibrated.append(Leading.of(probabilities))
        return cls(
            np.concatenate(decided),
            np.concatenate(confidence),
            Leading.joined(scaled),
            Leading.joined(calibrated) if calibrated else None,
        )

    def __len__(self) -> int:
        return len(self.decided)
