"""The accuracy, class mix and drift of unlabelled outputs, for datasets and live traffic alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from calibrant.core.arrays import Vector
from calibrant.core.data.dataset import LabelledData
from calibrant.core.metrics.intervals import Interval
from calibrant.core.outputs import Outputs
from calibrant.core.selection.diagnostics import at_chance
from calibrant.core.shift import prior
from calibrant.core.shift.census import Census, census_size
from calibrant.core.shift.clues import Clues, clues
from calibrant.core.shift.drift import Drift, drift, is_other
from calibrant.core.shift.headline import Judgement, changes, judge
from calibrant.core.shift.intervals import anchor, interval, sampling_error
from calibrant.core.shift.lessons import Lesson, taught
from calibrant.core.shift.opinions import Opinions, denoised, opinions
from calibrant.core.shift.reference import STRANGENESS_ROWS, Reference
from calibrant.core.shift.sample import Sample, positions, sample_size, some_rows

Teacher: TypeAlias = Callable[[], Sequence[Lesson]]
"""Called only when there is shift that the class mix does not explain."""


@dataclass(frozen=True, slots=True)
class Reading:
    """A sample of a target, and the headline's view of it."""

    sample: Sample
    opinions: Opinions
    clues: Clues
    judgement: Judgement

    @classmethod
    def of(cls, reference: Reference, outputs: Outputs, rows: Vector | None = None) -> "Reading":
        rows = np.arange(len(outputs)) if rows is None else rows
        rows = rows[some_rows(len(rows), sample_size(outputs, len(reference.adjuster.classes)))]
        sample = Sample.read(outputs, rows, reference.adjuster, reference.floor)
        opinion = opinions(sample, reference.baseline)
        found = clues(sample, reference.baseline, opinion)
        moved = changes(opinion.accuracies, reference.opinions)
        unexplained = max(abs(move.z) for move in found.moves.values())
        return cls(sample, opinion, found, judge(moved, found.values, len(sample), unexplained))


@dataclass(frozen=True, slots=True)
class Assessment:
    reading: Reading
    census: Census
    accuracy: Interval
    em: Vector
    real_share: float
    """How much of the change of mix in `em` is believed."""
    mix: Vector
    drift: Drift


def assess(reference: Reference, outputs: Outputs, teacher: Teacher = tuple) -> Assessment:
    """The target comes as outputs alone, so its labels cannot have a say."""
    base, reading = reference.baseline, Reading.of(reference, outputs)
    judgement, moves, real_share = reading.judgement, reading.clues.moves.values(), 1.0
    if is_other(moves):
        judgement, real_share = taught(judgement, teacher()), judgement.real_share
    centre = _start(reference) + judgement.change
    accuracy = interval(centre, judgement.doubt, len(reading.sample), len(base.sample))

    rows = some_rows(len(outputs), census_size(len(base.mix)))
    calibration = reading.opinions.calibration
    census = Census.take(
        outputs, rows, reference.adjuster, reference.temperature, calibration, reference.floor
    )
    assert census.calibrated is not None
    em = prior.em(census.calibrated, base.mix)
    mix = real_share * denoised(em, len(census), base) + (1 - real_share) * base.mix
    found = drift(
        reference.decided,
        census.decided,
        moves,
        distance=prior.distance(mix, base.mix),
        scale=reading.opinions.scale,
        strange_share=_strange_share(reference, reading.sample),
    )
    return Assessment(reading, census, accuracy, em, real_share, mix, found)


def lesson(reference: Reference, data: LabelledData) -> Lesson | None:
    """What labelled rows show of the headline's error; nothing unless they are shifted and harder.

    That rules out the training set, which looks easy and is easier still. Labels that have
    nothing to do with their rows teach nothing either.
    """
    known = data.known().sample(sample_size(data.outputs, data.classes))
    if at_chance(known):
        return None
    reading = Reading.of(reference, data.outputs, positions(known))
    if not is_other(reading.clues.moves.values()):
        return None
    accuracy, rows = float(np.mean(reading.sample.decided == known.labels)), len(known)
    noise = sampling_error(rows, len(reference.labels), accuracy)
    change = anchor(accuracy, rows) - _start(reference)
    if change > noise:
        return None
    return Lesson(reading.judgement, change - reading.judgement.change, noise)


def _start(reference: Reference) -> float:
    return anchor(reference.accuracy, len(reference.labels))


def _strange_share(reference: Reference, sample: Sample) -> float:
    rows, scale = some_rows(len(sample), STRANGENESS_ROWS), reference.strangeness.by_features
    features = None if sample.features is None else sample.features[rows]
    comparable = (
        scale is not None and features is not None and features.shape[1] == scale.bank.width
    )
    scores = reference.strangeness.scores(sample.logits[rows], features if comparable else None)
    return float(np.mean(scores > 0.95))
